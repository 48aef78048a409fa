"""The speed-up from turns, on made-up times."""

import numpy as np
import pytest

from speecheval.compare.speedup import Turn, speedup_of_turns


def simulate(random, ratio, busy=0.3):
    """Each process has a bias, the host drifts, and a load hits one side of some turns."""
    sizes, rounds = random.uniform(0.05, 0.5, 20), []
    for _ in range(4):
        seconds = sizes[:, None] * [ratio, 1] * random.lognormal(0, 0.015, 2)
        seconds *= random.uniform(1, 1.55, (20, 1)) * random.lognormal(0, 0.03, (20, 2))
        lost = 0.6 * (random.random(20) < busy)
        seconds[:, 0] /= 1 - lost
        rounds.append([Turn(*pair, share) for pair, share in zip(seconds, lost, strict=True)])
    return speedup_of_turns(rounds)


@pytest.mark.parametrize("ratio", [1, 1 / 1.1, 3])
def test_the_interval_covers_the_truth_and_tells_a_tenth(ratio):
    random = np.random.default_rng(0)
    found = [simulate(random, ratio) for _ in range(300)]
    assert np.mean([each.low <= ratio <= each.high for each in found]) > 0.92
    assert np.mean([each.high < 1.1 * ratio for each in found]) > 0.9
    assert all(each.reliable for each in found)


def test_a_load_that_never_goes_leaves_it_unreliable():
    found = simulate(np.random.default_rng(0), 1, busy=1)
    assert (found.contended, found.reliable) == (True, False)


def test_long_turns_weigh_more():
    turns = [Turn(0.01, 0.01, 0)] * 9 + [Turn(2, 1, 0)] * 3
    assert speedup_of_turns([turns, turns]).ratio == pytest.approx(2)
