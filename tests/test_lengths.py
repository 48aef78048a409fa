"""Length rules against real convolutions."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speecheval.errors import RequestError
from speecheval.lengths import LengthRule, measure_rule

LAYERS = st.lists(
    st.tuples(st.integers(1, 9), st.integers(1, 4), st.booleans()), min_size=1, max_size=3
)


def convolved(layers, length):
    signal = torch.zeros(1, 1, length)
    for size, stride, padded in layers:
        signal = torch.conv1d(signal, torch.zeros(1, 1, size), None, stride, padded * (size // 2))
    return signal.shape[2]


@given(LAYERS, st.integers(200, 2000))
def test_a_stack_of_convolutions_is_one_rule_which_can_be_measured(layers, length):
    rule = LengthRule()
    for size, stride, padded in layers:
        rule = rule.then(LengthRule(size - 2 * padded * (size // 2), stride))
    assert rule(length) == convolved(layers, length)
    assert measure_rule(lambda n: convolved(layers, n), start=300) == rule


@given(st.integers(1, 400), st.integers(1, 320), st.integers(1, 50))
def test_shortest_and_longest_are_the_ends_of_a_frame(span, stride, frames):
    rule = LengthRule(span, stride)
    ends = rule.shortest(frames), rule.longest(frames)
    found = [rule(n) for n in (ends[0] - 1, *ends, ends[1] + 1)]
    assert found == [frames - 1, frames, frames, frames + 1]


@pytest.mark.parametrize(
    ("count_frames", "message"),
    [(lambda n: 1, "does not grow"), (lambda n: int(n / 2.5), "no fixed stride")],
)
def test_other_lengths_are_refused(count_frames, message):
    with pytest.raises(RequestError, match=message):
        measure_rule(count_frames, start=100)
