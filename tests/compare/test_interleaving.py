"""Interleaved timing, on simulated times."""

import numpy as np
import pytest

from speecheval.compare.interleaving import Timing, speed_ratio, time_round


def step(baseline_s, candidate_s, contention=0):
    return [Timing(baseline_s, contention), Timing(candidate_s, 0)]


def simulate(random, ratio, busy=0.3, rounds=4, process_bias=0.015):
    """Each process has a bias, the host drifts, and other work slows the baseline in some steps."""
    sizes, timed = random.uniform(0.05, 0.5, 20), []
    for _ in range(rounds):
        seconds = sizes[:, None] * [ratio, 1] * random.lognormal(0, process_bias, 2)
        seconds *= random.uniform(1, 1.55, (20, 1)) * random.lognormal(0, 0.03, (20, 2))
        lost = 0.6 * (random.random(20) < busy)
        seconds[:, 0] /= 1 - lost
        timed.append([step(*pair, share) for pair, share in zip(seconds, lost, strict=True)])
    return speed_ratio(timed)


@pytest.mark.parametrize("ratio", [1, 1 / 1.1, 3])
def test_the_interval_covers_the_truth_and_resolves_ten_percent(ratio):
    random = np.random.default_rng(0)
    found = [simulate(random, ratio) for _ in range(300)]
    assert np.mean([each.low <= ratio <= each.high for each in found]) > 0.92
    assert np.mean([each.high < 1.1 * ratio for each in found]) > 0.9
    assert not any(each.contended for each in found)


def test_the_interval_of_a_single_round_covers_the_truth():
    random = np.random.default_rng(0)
    found = [simulate(random, 2, rounds=1, process_bias=0) for _ in range(300)]
    assert np.mean([each.low <= 2 <= each.high for each in found]) > 0.92


@pytest.mark.parametrize("rounds", [1, 4])
def test_a_machine_that_is_always_busy_is_reported(rounds):
    assert simulate(np.random.default_rng(0), 1, busy=1, rounds=rounds).contended


@pytest.mark.parametrize("contention", [0, 0.5])
def test_a_single_step_has_no_interval(contention):
    found = speed_ratio([[step(3, 1, contention)]])
    assert (found.ratio, found.low, found.high) == (pytest.approx(3), None, None)
    assert found.contended == bool(contention)


def test_long_steps_weigh_more():
    steps = [step(0.01, 0.01)] * 9 + [step(2, 1)] * 3
    assert speed_ratio([steps, steps]).ratio == pytest.approx(2)


def test_any_two_of_several_candidates_can_be_compared():
    steps = [[Timing(1, 0.9), Timing(2, 0), Timing(8, 0)]] * 4
    found = speed_ratio([steps], baseline=2, candidate=1)
    assert (found.ratio, found.contended) == (pytest.approx(4), False)


def recording_candidate(name, calls, contentions=()):
    contentions = iter(contentions)

    def candidate(seconds):
        calls.append(f"{name}{seconds}")
        return Timing(seconds * (2 if name == "b" else 1), next(contentions, 0))

    return candidate


@pytest.mark.parametrize(("number", "order"), [(0, "a1 b1 b2 a2"), (1, "b1 a1 a2 b2")])
def test_the_order_alternates_and_stop_ends_the_round(number, order):
    calls = []
    candidates = [recording_candidate(name, calls) for name in "ab"]
    steps = time_round(candidates, [1, 2, 3], round_number=number, stop=lambda s: len(s) == 2)
    assert calls == order.split()
    assert steps == [step(1, 2), step(2, 4)]


def test_a_disturbed_step_is_repeated_and_its_quietest_attempt_is_kept():
    calls = []
    candidates = [
        recording_candidate("a", calls, contentions=[0.5, 0, 0.2, 0.3]),
        recording_candidate("b", calls),
    ]
    assert time_round(candidates, [1, 2]) == [step(1, 2, 0.2), step(2, 4)]
    assert calls[4:] == ["b1", "a1", "a1", "b1"]
