"""The batched search against the plain loop that defines it, and the joining of chunks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.spec import SearchRules
from speecheval.architectures.transducer.seams import join_at_seams
from speecheval.architectures.transducer.search import (
    LabelLooping,
    read_found,
    score_along,
)
from speecheval.architectures.vocabulary import Vocabulary

VOCABULARY = Vocabulary(("▁a", "▁b", "c", "▁no", "<blk>"), 4)
BLANK = VOCABULARY.blank


class Table:
    """A frame holds the logits, and the predictor adds a row that depends on all tokens so far."""

    def __init__(self, rows, batch_size):
        self.rows, self.batch_size, self.calls = rows, batch_size, [0, 0]

    def reset(self):
        self.state = torch.zeros(self.batch_size).long()

    def logits(self, frames):
        self.calls[0] += 1
        return frames + self.rows[self.state]

    def advance(self, tokens):
        self.calls[1] += 1
        self.state = (3 * self.state + tokens + 1) % len(self.rows)


def one_at_a_time(rows, frames, rules):
    steps, found, time, on_frame = Table(rows, 1), [], 0, 0
    steps.reset()
    while time < len(frames):
        logits = steps.logits(frames[time][None])[0]
        token = int(logits[: BLANK + 1].argmax())
        jump = rules.durations[logits[BLANK + 1 :].argmax()] if rules.durations else 0
        if token in (BLANK, rules.like_blank):
            jump = max(jump, 1)
        else:
            score = float(logits[: BLANK + 1].log_softmax(0)[token])
            found.append(
                (token, time, jump if rules.durations else 1, pytest.approx(score, abs=1e-5))
            )
            steps.advance(torch.tensor([token]))
            on_frame += 1
            jump = jump or int(on_frame == rules.max_symbols)
        time, on_frame = time + jump, 0 if jump else on_frame
    return found


def search(rows, frames, lengths, rules, batch_size):
    steps = Table(rows, batch_size)
    networks = SimpleNamespace(
        steps=lambda size: steps, rules=rules, vocabulary=VOCABULARY, capture=None
    )
    found = LabelLooping(networks, batch_size, frames)(frames, lengths)
    return [
        read_found(*each, VOCABULARY) for each in zip(found.numpy(), lengths, strict=True)
    ], steps


RULES = st.builds(
    SearchRules,
    st.sampled_from([(), (0, 1, 2), (0, 1, 4), (1, 2)]),
    st.sampled_from([1, 2, 10]),
    st.sampled_from([None, 2]),
)


@given(
    RULES,
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.integers(0, 2),
    st.integers(0, 999),
)
def test_each_row_gets_what_it_would_alone(rules, lengths, spare_rows, seed):
    random, width = torch.Generator().manual_seed(seed), BLANK + 1 + len(rules.durations)
    rows = torch.randn((7, width), generator=random)
    rows[:, BLANK] += 1
    frames = torch.randn((len(lengths), max(lengths), width), generator=random)
    for row, length in zip(frames, lengths, strict=True):
        row[length:] = torch.nan
    found, steps = search(rows, frames, lengths, rules, len(lengths) + spare_rows)
    for own, row, length in zip(found, frames, lengths, strict=True):
        columns = list(zip(own.tokens, own.frames, own.durations, own.scores, strict=True))
        assert columns == one_at_a_time(rows, row[:length], rules)
    assert steps.calls[1] <= max(len(own.tokens) for own in found)
    scored = score_along(steps, frames, found, VOCABULARY)
    for own, scores in zip(found, scored, strict=True):
        assert scores.shape == (own.length, BLANK + 1)
        firsts = [own.frames.index(frame) for frame in set(own.frames)]
        along = [scores[own.frames[i], own.tokens[i]] for i in firsts]
        np.testing.assert_allclose(along, [own.scores[i] for i in firsts], atol=1e-5)


@pytest.mark.parametrize("durations", [(), (0, 1)])
@pytest.mark.parametrize(("favourite", "tokens"), [(0, 50), (BLANK, 0)])
def test_a_stuck_model_ends(durations, favourite, tokens):
    frames = torch.zeros((1, 5, BLANK + 1 + len(durations)))
    frames[..., favourite] = 1
    (found,), _ = search(frames[0] * 0, frames, [5], SearchRules(durations), 1)
    assert found.frames == [index // 10 for index in range(tokens)]


@pytest.mark.parametrize("column", [0, BLANK, BLANK + 1])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_row_that_is_not_finite_is_told_from_its_batch_mates(column, value):
    frames = torch.zeros((2, 3, BLANK + 3))
    frames[1, 1, column] = value
    (good, bad), _ = search(frames[0] * 0, frames, [3, 3], SearchRules((1, 1)), 2)
    assert (good.text, bad) == ("a a a", None)


def chunk(placed, start, length):
    own = [(token, frame - start) for token, frame in placed if start <= frame < start + length]
    tokens, frames = [[each[i] for each in own] for i in (0, 1)]
    return Hypothesis("", tokens, frames, [1] * len(own), [-0.5] * len(own), length)


def joined(left, right):
    """The chunks hold the frames 0 to 100 and 60 to 160."""
    return join_at_seams([chunk(left, 0, 100), chunk(right, 60, 100)], [0, 60], VOCABULARY, 0.08)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(3, 9), st.integers(-1, 1)), max_size=17))
def test_no_token_is_lost_or_doubled_where_chunks_place_it_a_frame_apart(steps):
    frames = np.cumsum([gap for _, gap, _ in steps]).tolist()
    left = [(token, frame) for (token, _, _), frame in zip(steps, frames, strict=True)]
    right = [(token, frame + drift) for (token, _, drift), frame in zip(steps, frames, strict=True)]
    found = joined(left, right)
    assert (found.tokens, found.length) == ([token for token, _ in left], 160)
    assert all(abs(a - b) <= 1 for a, b in zip(found.frames, frames, strict=True))


@pytest.mark.parametrize(
    ("left", "right", "text"),
    [
        ([(3, 77), (3, 80), (3, 83)], [(3, 78), (3, 81), (3, 84)], "no no no"),
        ([(0, 79)], [(1, 81)], "a"),
        ([(0, 70), (1, 78), (3, 92)], [(0, 70), (1, 83), (3, 92)], "a b no"),
        ([(0, 62), (1, 99)], [(2, 60), (0, 98), (2, 101)], "a ac"),
        ([(0, 50)], [(1, 120)], "a b"),
        ([], [(0, 75), (1, 80), (0, 85)], "a b a"),
        ([(0, 75), (1, 80), (0, 85)], [], "a b a"),
        ([(0, 70), (1, 82), (0, 95)], [(0, 70), (0, 95)], "a b a"),
        ([(0, 70), (0, 95)], [(0, 70), (1, 82), (0, 95)], "a b a"),
    ],
    ids=[
        "repeats",
        "one-word-two-ways",
        "late",
        "cut-words",
        "silence",
        "left-deaf",
        "right-deaf",
        "right-skips",
        "left-skips",
    ],
)
def test_seams(left, right, text):
    assert joined(left, right).text == text


@pytest.mark.parametrize("lead", [[], [0], [1]], ids=["nothing", "a space", "an English word"])
@pytest.mark.parametrize("character", [[2], [3, 4, 5]], ids=["whole", "in bytes"])
def test_a_script_without_spaces_loses_nothing_at_a_seam(lead, character):
    vocabulary = Vocabulary(("▁", "▁OK", "中", "<0xE6>", "<0x96>", "<0x87>", "<blk>"), 6)
    spoken = [(token, frame) for frame in range(5, 160, 5) for token in character]
    parts = [chunk([*((t, start) for t in lead), *spoken], start, 100) for start in (0, 60)]
    text = join_at_seams(parts, [0, 60], vocabulary, 0.08).text
    assert text.replace("OK", "") == vocabulary.detokenize(character) * 31


def test_chunks_that_meet_at_a_pause_keep_the_words_on_both_sides():
    parts = [chunk([(0, 59)], 0, 61), chunk([(1, 60)], 60, 100)]
    assert join_at_seams(parts, [0, 60], VOCABULARY, 0.08).text == "a b"
