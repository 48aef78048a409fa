"""latencies.npz is `scripts/benchmarks/bench.py drift` on two cores shared with other busy jobs."""

from pathlib import Path

import numpy as np
import pytest

from speecheval.measure.drift import find_drift, find_growth

RECORDED_S = np.load(Path(__file__).with_name("latencies.npz"))["microseconds"] / 1e6


def rising(seconds, by):
    return seconds * np.linspace(1, 1 + by, len(seconds))


def calm(count=300):
    return 0.01 * np.random.default_rng(0).lognormal(0, 0.01, count)


def test_quiet_on_the_noise_of_a_shared_machine():
    verdicts = [find_drift(series).verdict for series in RECORDED_S]
    assert len(verdicts) == 20
    assert verdicts.count("rising") + verdicts.count("falling") <= 1


def test_finds_a_rise_of_a_tenth_in_that_noise():
    drifts = [find_drift(rising(series, 0.1)) for series in RECORDED_S]
    found = [each.change for each in drifts if each.verdict == "rising"]
    # In the other five the machine itself sped up, or changed too often to tell.
    assert len(found) >= 15
    assert {each.verdict for each in drifts} <= {"rising", "unclear"}
    assert all(find_drift(rising(series, 0.3)).verdict == "rising" for series in RECORDED_S)
    assert np.median(found) == pytest.approx(0.1, abs=0.015)


def test_a_stall_is_named_and_is_no_trend():
    seconds = calm()
    seconds[290] = 2.0
    drift = find_drift(seconds)
    assert (drift.verdict, drift.stalls, drift.column) == ("steady", [290], 0.0)


def test_a_blip_of_microseconds_is_no_stall():
    seconds = calm() / 1000
    seconds[100] *= 10
    assert find_drift(seconds).stalls == []


def test_a_slow_spell_is_no_trend_and_a_lasting_step_is():
    spell, step, late = calm(), calm(), calm()
    spell[200:250] *= 1.5
    step[150:] *= 1.5
    late[270:] *= 2
    assert not find_drift(spell).column
    assert find_drift(step).verdict == "rising"
    assert find_drift(late).verdict == "unclear"


@pytest.mark.parametrize(("by", "verdict"), [(0.1, "rising"), (1, "rising"), (-0.3, "falling")])
def test_the_column_is_the_change_over_the_run(by, verdict):
    drift = find_drift(rising(calm(), by))
    assert (drift.verdict, drift.column) == (verdict, pytest.approx(by, rel=0.15))


def test_a_short_run_gets_no_verdict():
    drift = find_drift(rising(calm(29), 1))
    assert (drift.verdict, drift.column) == ("too short", None)


@pytest.mark.parametrize("choices", [(100, 700, 3000), range(100, 3000)], ids=["few", "many"])
def test_allows_for_size(choices):
    frames = np.random.default_rng(1).choice(choices, 300)
    seconds = calm() * (0.2 + frames / 1000 + (frames / 2000) ** 2)
    assert find_drift(seconds, frames).verdict == "steady"
    assert find_drift(rising(seconds, 0.1), frames).column == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("repeats", [1, 30])
def test_sizes_in_order_are_not_taken_for_a_trend(repeats):
    frames = np.repeat(np.linspace(100, 3000, 300 // repeats), repeats)
    drift = find_drift(calm() * frames, frames)
    assert (drift.verdict, drift.column) == ("unclear", None)


def test_passes_over_the_same_ordered_sizes_show_a_trend():
    frames = np.tile(np.linspace(3000, 100, 100), 3)
    assert find_drift(calm() * frames, frames).verdict == "steady"
    assert find_drift(rising(calm() * frames, 0.1), frames).column == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    ("megabytes", "verdict"),
    [
        (np.arange(600) * 0.01, "leaking"),
        (np.arange(600) // 50 * 4, "leaking"),
        (np.minimum(np.arange(600), 200), "grew"),
        (np.arange(600) // 400 * 100, "grew"),
        (np.arange(600) * 0.001, "steady"),
        (np.zeros(600), "steady"),
        (np.arange(20) * 10, "too short"),
    ],
)
def test_tells_a_leak_from_an_allocator_that_has_enough(megabytes, verdict):
    transient = np.random.default_rng(0).choice([0, 30], len(megabytes))
    assert find_growth(500 + megabytes + transient).verdict == verdict
