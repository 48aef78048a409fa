"""The interval of a difference, against exact results and in simulations."""

import runpy

import numpy as np
import pytest
from scipy import stats

from speecheval.scoring.intervals.bootstrap import bootstrap
from speecheval.scoring.intervals.difference import difference_interval
from tests.support.cli import ROOT

SIMULATION = runpy.run_path(str(ROOT / "scripts/benchmarks/verdicts.py"))


@pytest.mark.parametrize("events", [0, 1, 4, 30])
def test_for_rare_single_errors_the_upper_end_is_the_exact_poisson_bound(events):
    added = [1] * events + [0] * (5000 - events)
    found = difference_interval(added, [10] * 5000, [None] * 5000, unseen=1)
    assert found.high * 50_000 == pytest.approx(stats.chi2.ppf(0.975, 2 * events + 2) / 2, rel=0.05)


def test_for_many_differences_it_is_the_plain_bootstraps():
    added, rest = np.random.default_rng(0).integers(-3, 5, 20_000), ([20] * 20_000, [None] * 20_000)
    ours, plain = difference_interval(added, *rest, unseen=5), bootstrap(added, *rest)
    assert ours.high - ours.low == pytest.approx(plain.high - plain.low, rel=0.07)


def test_harm_to_one_speaker_widens_it():
    added, words = [2] * 30 + [0] * 270, [20] * 300
    apart = difference_interval(added, words, [None] * 300, 5)
    together = difference_interval(added, words, [n // 30 for n in range(300)], 5)
    assert together.low < 0 < apart.low < apart.high < together.high / 2


@pytest.mark.parametrize(("size", "margin"), [(188, 0.002), (1000, 0.02), (20_000, 0.002)])
@pytest.mark.parametrize("scenario", SIMULATION["SCENARIOS"])
def test_a_candidate_beyond_the_margin_seldom_passes(scenario, size, margin):
    assert SIMULATION["passing_share"](SIMULATION["SCENARIOS"][scenario], size, margin, 100) <= 0.05
