"""Where long audio is cut, given the times of its speech."""

from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeRules
from speecheval.batching.planner import build_plan
from speecheval.batching.segments import LONGEST_KEPT_PAUSE_S, Span, choose_segments
from speecheval.lengths import LengthRule

RATE = 1000


def plan(speech, duration_s, **padding):
    rules = ShapeRules(RATE, LengthRule(25, 10), LengthRule(1, 4))
    spans = [Span(*each) for each in speech]
    return build_plan(
        {"long": round(duration_s * RATE), "short": 900},
        Padding(**padding),
        1,
        rules,
        lambda wholes: dict.fromkeys(wholes, spans),
    )


def chunks_of(found, name="long"):
    chunks = (chunk for batch in found.batches for chunk in batch.chunks if chunk.id == name)
    return sorted(chunks, key=lambda chunk: chunk.start)


@pytest.mark.parametrize(
    ("speech", "duration_s", "segments"),
    [
        ([(10, 15), (30, 35)], 50, [(9.7, 15.3), (29.7, 35.3)]),
        ([(1, 5), (6.5, 9)], 10, [(0, 10)]),
        ([(0, 8), (8.2, 12), (13, 19), (19.4, 25)], 25, [(0, 12.7), (12.7, 25)]),
        ([(0, 25), (25.2, 40)], 40, [(0, 25.1), (25.1, 40)]),
        ([(0, 50), (51, 55)], 55, [(0, 50.7), (50.7, 55)]),
        ([(0, 15), (15, 28)], 28, [(0, 28)]),
        ([], 90, [(0, 90)]),
    ],
    ids=["long pauses", "short pauses", "longest", "late", "too late", "no pause", "no speech"],
)
def test_the_segments_of_some_recordings(speech, duration_s, segments):
    found = choose_segments([Span(*each) for each in speech], duration_s, longest_s=30)
    assert found == [pytest.approx(each) for each in segments]


@given(
    st.lists(st.tuples(st.floats(0.1, 6), st.floats(0.1, 45)), min_size=1, max_size=20),
    st.sampled_from([2, 9.5, 30]),
)
def test_chunks_cover_all_speech_and_overlap_only_inside_a_segment(pauses_and_speech, chunk_s):
    edges = list(accumulate(seconds for pair in pauses_and_speech for seconds in pair))
    speech = list(zip(edges[::2], edges[1::2], strict=True))
    chunks = chunks_of(plan(speech, edges[-1] + 3, max_seconds=chunk_s, chunk_seconds=chunk_s))
    assert all(chunk.samples <= chunk_s * RATE for chunk in chunks)
    assert {chunk.parts for chunk in chunks} == {len(chunks)}
    assert chunks[0].start <= edges[0] * RATE
    assert chunks[-1].end >= edges[-1] * RATE
    for left, right in pairwise(chunks):
        if left.segment == right.segment:
            assert right.start < left.end
            continue
        pause = next(
            Span(before[1], after[0])
            for before, after in pairwise(speech)
            if before[1] * RATE <= left.end <= right.start <= after[0] * RATE
        )
        assert left.end == right.start or pause.duration_s > LONGEST_KEPT_PAUSE_S


def test_only_audio_over_the_limit_is_cut_and_the_plan_names_the_method():
    speech = [(5, 10), (50, 55)]
    found = plan(speech, 60)
    assert (found.overflow, found.chunked) == ("vad", {"long"})
    assert [chunk.is_part for chunk in chunks_of(found, "short")] == [False]
    assert plan(speech, 60, max_seconds=60).overflow is None
    chunked = plan(speech, 60, overflow="chunk")
    assert chunked.overflow == "chunk"
    assert [chunk.start for chunk in chunks_of(chunked)] == [0, 26_000, 52_000]


def test_the_detectors_time_is_shared_by_the_segments_alone():
    found = plan([(5.3, 10.7), (30.3, 47.7)], 60).with_segment_time(2.0)
    assert sorted(batch.segment_s for batch in found.batches) == pytest.approx([0, 0.5, 1.5])
