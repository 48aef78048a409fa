import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speecheval.architectures.ctc.search import join_chunks
from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeBounds, ShapeRules
from speecheval.batching.planner import build_plan
from speecheval.batching.splitting import split
from speecheval.errors import RequestError, UnsupportedError
from speecheval.lengths import LengthRule

RATE = 16000
WAVEFORM = ShapeRules(RATE, LengthRule(), LengthRule(400, 320))
MEL = ShapeRules(RATE, LengthRule(160, 160), LengthRule(1, 8))
GEOMETRIES = st.sampled_from([WAVEFORM, MEL])
DURATIONS = st.lists(st.floats(0, 130), max_size=25)


def plan(durations_s, batch_size=1, shape_rules=WAVEFORM, **padding):
    lengths = {f"u{i}": round(seconds * RATE) for i, seconds in enumerate(durations_s)}
    return build_plan(lengths, Padding(**padding), batch_size, shape_rules)


def shapes(found):
    return sorted((batch.size, batch.frames / RATE) for batch in found.batches)


def static(rows, frames):
    return ShapeRules(RATE, MEL.to_input, MEL.to_output, [ShapeBounds(rows, rows, frames, frames)])


@pytest.mark.parametrize(
    ("padding", "wanted"),
    [
        ({}, [(1, 1), (2, 3), (2, 25)]),
        ({"name": "bucket"}, [(1, 4), (2, 4), (2, 40)]),
        ({"name": "fixed", "seconds": 30}, [(1, 30), (2, 30), (2, 30)]),
    ],
)
def test_batches_hold_neighbours_in_length(padding, wanted):
    assert shapes(plan([3, 25, 1, 9, 2], 2, **padding)) == wanted


@given(
    DURATIONS,
    st.integers(1, 5),
    GEOMETRIES,
    st.sampled_from(["longest", "bucket", "fixed"]),
    st.none() | st.floats(1, 100),
)
def test_all_audio_is_planned_once_within_its_limits(
    durations_s, size, shape_rules, name, budget_s
):
    settings = {"name": name, "seconds": 12, "batch_seconds": budget_s}
    found = plan(durations_s, size, shape_rules, **settings)
    assert found == plan(durations_s, size, shape_rules, **settings)
    rule = shape_rules.to_input.then(shape_rules.to_output)
    chunks = {}
    for batch in found.batches:
        assert 1 <= len(batch.chunks) == batch.size <= size
        assert batch.size * batch.frames <= found.batches[0].size * found.batches[0].frames
        assert (
            budget_s is None
            or batch.size == 1
            or batch.size * batch.frames <= shape_rules.frames(budget_s)
        )
        for chunk in batch.chunks:
            assert shape_rules.to_input(chunk.samples) <= batch.frames
            chunks.setdefault(chunk.id, []).append(chunk)
    for index, seconds in enumerate(durations_s):
        own, samples = chunks.get(f"u{index}", []), round(seconds * RATE)
        assert bool(own) == bool(rule(samples))
        assert all(chunk.parts == len(own) for chunk in own)
        assert not own or max(chunk.start + chunk.samples for chunk in own) == samples
        assert (len(own) > 1) == (f"u{index}" in found.chunked)


@given(
    st.sampled_from([(400, 320), (160, 1280), (1, 640), (512, 160), (900, 80)]),
    st.integers(1000, 9000),
    st.integers(0, 9000),
    st.integers(1, 40_000),
)
def test_chunks_join_into_exactly_the_frames_of_the_whole(numbers, window, overlap, beyond):
    rule, samples = LengthRule(*numbers), window + beyond
    chunks = split("u", samples, chunk_samples=window, overlap=overlap, rule=rule)
    assert all(chunk.start % rule.stride == 0 and chunk.samples <= window for chunk in chunks)
    starts = [chunk.start // rule.stride for chunk in chunks]
    hyps = [start + np.arange(rule(p.samples)) for start, p in zip(starts, chunks, strict=True)]
    assert join_chunks(hyps, starts).tolist() == list(range(rule(samples)))
    # Windows that agree nowhere still give each frame once.
    apart = [10 * each + index % 10 for index, each in enumerate(hyps)]
    assert (join_chunks(apart, starts) // 10).tolist() == list(range(rule(samples)))


def test_the_work_for_a_recording_grows_with_its_length():
    fed_s = [sum(rows * s for rows, s in shapes(plan([seconds]))) for seconds in (600, 6000)]
    assert fed_s == [600 + 22 * 4, 6000 + 230 * 4]


def test_long_audio_is_chunked_refused_or_cut_and_counted():
    assert plan([600, 40]).chunked == {"u0"}
    with pytest.raises(RequestError, match=r"limit of 40 s:\n  u0: 600\.00 s\nUse"):
        plan([600, 40], overflow="error")
    cut = plan([600, 5], overflow="cut")
    assert (cut.cut, cut.chunked, shapes(cut)) == ({"u0": 40}, set(), [(1, 5), (1, 40)])


def test_a_static_shape_is_filled_and_sets_the_chunk():
    found = plan([25, 3], 2, static(4, 1000))
    assert {(batch.size, batch.frames) for batch in found.batches} == {(4, 1000)}
    assert (found.padding, found.padding_seconds, found.chunked) == ("fixed", 10, {"u0"})
    with pytest.raises(UnsupportedError, match="at most 4"):
        plan([1], 5, static(4, 1000))
    with pytest.raises(UnsupportedError, match="at most 1000"):
        plan([1], 1, static(4, 1000), name="fixed", seconds=11)


@pytest.mark.parametrize(
    ("padding", "wanted"),
    [
        ({}, [(1, 30), (2, 10), (4, 1), (4, 5)]),
        ({"name": "bucket"}, [(1, 16), (1, 16), (1, 40), (2, 4), (2, 8), (4, 4)]),
    ],
)
def test_a_budget_counts_padded_seconds_and_always_takes_one(padding, wanted):
    durations_s = [30, 10, 10, 5, 5, 1, 1, 1, 1, 1, 1]
    found = shapes(plan(durations_s, 4, batch_seconds=20, **padding))
    assert found == wanted


def test_a_budget_that_can_do_nothing_is_pointed_out(caplog):
    plan([1], batch_seconds=20)
    assert "Raise batch_size" in caplog.text


def test_buckets_run_together_and_other_batches_in_no_order_of_length():
    durations_s = np.linspace(1, 39, 200)
    frames = [batch.frames for batch in plan(durations_s, name="bucket").batches]
    assert frames == sorted(frames, reverse=True)
    frames = [batch.frames for batch in plan(durations_s).batches]
    assert abs(np.corrcoef(frames, range(200))[0, 1]) < 0.2


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "fixed"},
        {"max_seconds": 0},
        {"batch_seconds": -1},
        {"buckets": (4, 0)},
        {"overlap_seconds": -1},
        {"chunk_seconds": 0.001},
        {"chunk_seconds": float("nan")},
    ],
)
def test_a_setting_that_makes_no_sense_is_named(settings):
    with pytest.raises(RequestError, match=r"padding\."):
        plan([100], **settings)
