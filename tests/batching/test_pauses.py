"""A transducer's long audio is cut where the speaker stops."""

import numpy as np
import pytest

from speecheval.batching.padding import Padding
from speecheval.batching.pauses import find_pause
from speecheval.batching.plan import ShapeRules, build_plan
from speecheval.lengths import LengthRule

RATE = 1000


def speech(seconds, *pauses):
    waveform = np.random.default_rng(0).normal(size=seconds * RATE)
    for start, end in pauses:
        waveform[int(start * RATE) : int(end * RATE)] *= 0.01
    return waveform


@pytest.mark.parametrize(
    ("pauses", "middle"), [([], None), ([(3, 3.1)], None), ([(2, 2.4), (5, 6), (8, 8.5)], 5500)]
)
def test_the_longest_pause_is_found(pauses, middle):
    assert find_pause(speech(10, *pauses), RATE) == middle


def test_a_chunk_ends_at_a_pause_and_overlaps_only_where_there_is_none():
    waveform = speech(90, (2, 4), (19.5, 20.5), (69.5, 70.5))
    plan = build_plan(
        {"a": len(waveform)}, Padding(), 1, ShapeRules(RATE, LengthRule(), LengthRule()),
        lambda chunk: find_pause(waveform[chunk.start : chunk.start + chunk.samples], RATE),
    )  # fmt: skip
    chunks = sorted((c for batch in plan.batches for c in batch.chunks), key=lambda c: c.start)
    spans = [(c.start / RATE, (c.start + c.samples) / RATE) for c in chunks]
    assert spans == [(0, 20), (20, 50), (46, 70), (70, 90)]
    assert {chunk.parts for chunk in chunks} == {4}
