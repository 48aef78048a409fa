import numpy as np
import pytest
from scipy import stats

from speecheval.scoring.intervals.bootstrap import bootstrap

TRIALS = 400
# Three standard errors of a share of 95% in that many trials.
SLACK = 3 * (0.95 * 0.05 / TRIALS) ** 0.5


def corpus(random, speakers, each):
    """Return two systems' errors, the words and the speakers. The true WERs are 10% and 11%."""
    owner = np.repeat(np.arange(speakers), each)
    words = random.integers(5, 30, len(owner))
    errors = random.binomial(words, random.beta(4, 36, speakers)[owner])
    # The second system fixes a tenth of the errors, and adds 2% at a rate that varies by speaker.
    spoilt = random.binomial(words, random.beta(2, 98, speakers)[owner])
    return errors, errors - random.binomial(errors, 0.1) + spoilt, words, [f"s{n}" for n in owner]


def coverage(speakers, each, paired, by_speaker=True, trials=TRIALS):
    random, covered = np.random.default_rng(1), 0
    for _ in range(trials):
        old, new, words, names = corpus(random, speakers, each)
        values, truth = (new - old, 0.01) if paired else (old, 0.1)
        found = bootstrap(values, words, names if by_speaker else [None] * len(names))
        covered += found.low <= truth <= found.high
    return covered / trials


@pytest.mark.slow
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("speakers", [20, 40])
def test_intervals_cover_the_truth_when_errors_cluster_by_speaker(speakers, paired):
    assert coverage(speakers, 30, paired) == pytest.approx(0.95, abs=SLACK)


def test_resampling_utterances_would_not_cover_the_truth():
    assert coverage(20, 20, False, by_speaker=False, trials=30) < 0.8


def test_a_large_corpus_gets_scipys_percentile_interval():
    errors, _, words, _ = corpus(np.random.default_rng(0), 500, 1)
    theirs = stats.bootstrap(
        (errors, words),
        lambda e, w, axis: e.sum(axis) / w.sum(axis),
        paired=True,
        method="percentile",
        random_state=0,
    ).confidence_interval
    ours = bootstrap(errors, words, [None] * 500)
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=0.04 * (theirs.high - theirs.low))


def test_the_p_value_is_below_5_percent_when_the_interval_leaves_out_zero():
    random, sides = np.random.default_rng(0), set()
    for _ in range(30):
        old, new, words, names = corpus(random, 20, 3)
        found = bootstrap(new - old, words, names)
        if abs(found.p_value - 0.05) > 0.002:
            assert (found.p_value < 0.05) == (found.low > 0 or found.high < 0)
            sides.add(found.p_value < 0.05)
    assert sides == {False, True}


def test_the_interval_is_seeded_and_ignores_the_order_of_utterances():
    errors, _, words, names = corpus(np.random.default_rng(0), 25, 4)
    assert bootstrap(errors, words, names) == bootstrap(errors[::-1], words[::-1], names[::-1])


@pytest.mark.parametrize(
    ("names", "unit", "units"),
    [
        ([f"s{n % 20}" for n in range(40)], "speaker", 20),
        ([f"s{n % 19}" for n in range(40)], "utterance", 40),
        ([None, *(f"s{n}" for n in range(39))], "utterance", 40),
    ],
)
def test_speakers_are_resampled_if_there_are_twenty_or_more(names, unit, units):
    found = bootstrap(range(40), [50] * 40, names)
    assert (found.unit, found.units) == (unit, units)


def test_edges():
    assert bootstrap([1], [5], [None]) is None
    assert bootstrap([1, 2], [0, 0], [None] * 2) is None
    same = bootstrap([0] * 9, [5] * 9, [None] * 9)
    assert (same.low, same.high, same.p_value) == (0, 0, 1)
    assert np.isfinite(bootstrap([2, 0, 1], [0, 0, 4], [None] * 3).high)
