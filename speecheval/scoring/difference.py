"""An interval for the difference of two error rates that holds when differences are few or none.

A plain bootstrap can only redraw the differences that it saw, so with none it is sure of zero.
Here each unit gets an exponential weight instead, and each bound also counts one unit that was not
seen: as adverse as the worst that was, and at least `unseen` errors. For rare differences that is
the gamma interval of Fay and Feuer (1997), and for many it tends to the bootstrap's.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from math import ceil, log, sqrt

import numpy as np
from numpy.typing import ArrayLike

from speecheval.scoring.bootstrap import FEWEST_SPEAKERS, LEVEL, RESAMPLES, SEED, Interval

TAIL = (1 - LEVEL) / 2
# The draws resolve no smaller chance than this.
LEAST_TAIL = 1 / RESAMPLES
# A speaker who is harmed at all is seldom harmed just once.
_PER_SPEAKER = 2
# Evenly spaced quantiles of the exponential leave no noise in the bound for no differences.
_UNSEEN_WEIGHTS = -np.log((np.arange(RESAMPLES) + 0.5) / RESAMPLES)
_MOST_KEPT = 512


def difference_interval(
    added: ArrayLike,
    words: ArrayLike,
    speakers: Sequence[str | None],
    unseen: float,
    tail: float = TAIL,
) -> Interval | None:
    """Bound sum(added) / sum(words). With under two utterances or no words there is no interval.

    Where speakers are known, it holds both the interval over utterances and that over speakers.
    `tail` is the chance left beyond each end.
    """
    table = np.column_stack([added, words]).astype(float)
    if len(table) < 2 or not table[:, 1].any():
        return None
    low, high, p_value = _bounds(table, unseen, tail)
    if None in speakers or len(set(speakers)) < 2:
        return Interval(low, high, p_value, "utterance", len(table))
    owner = np.unique(np.array(speakers), return_inverse=True)[1]
    by_speaker = np.column_stack([np.bincount(owner, column) for column in table.T])
    other = _bounds(by_speaker, _PER_SPEAKER * unseen, tail)
    decides = len(by_speaker) >= FEWEST_SPEAKERS or other[1] > high
    unit = ("speaker", len(by_speaker)) if decides else ("utterance", len(table))
    return Interval(min(low, other[0]), max(high, other[1]), max(p_value, other[2]), *unit)


def words_needed(
    difference: float, interval: Interval | None, margin: float, words: int, unseen: float
) -> int | None:
    """Estimate how many words would settle a verdict, if the difference stayed as it is."""
    if difference == margin:
        return None
    reach = -log(TAIL) * unseen / words
    if interval:
        unseen *= _PER_SPEAKER if interval.unit == "speaker" else 1
        reach = interval.high - difference if difference < margin else difference - interval.low
    # The unseen unit's part of the interval shrinks with the words, and the rest with their root.
    fixed = min(reach, -log(TAIL) * unseen / words)
    sampling, room = sqrt(reach**2 - fixed**2), abs(margin - difference)
    factor = (sampling**2 + sqrt(sampling**4 + 4 * (fixed * room) ** 2)) / (2 * room**2)
    step = 10 ** max(0, len(str(ceil(words * factor))) - 2)
    return ceil(words * factor / step) * step


def _bounds(table: np.ndarray, unseen: float, tail: float) -> tuple[float, float, float]:
    """Return the interval's ends over these units, and the two-sided p-value against zero."""
    from scipy import special

    (total, words), units = table.sum(0), len(table)
    errors, weighed = _weighted_sums(table)
    # As Student's t does, this allows for a spread that was judged from few units.
    widening = (
        special.stdtrit(units - 1, tail) / special.ndtri(tail) * sqrt((units + 1) / (units - 1))
    )
    drawn = total / words + widening * (errors / weighed - total / words)
    extra = _UNSEEN_WEIGHTS / words
    upper = drawn + extra * max(unseen, table[:, 0].max())
    lower = drawn - extra * max(unseen, -table[:, 0].min())
    beyond_zero = (min((lower <= 0).sum(), (upper >= 0).sum()) + 1) / (RESAMPLES + 1)
    rank = int(tail * RESAMPLES + 1e-9)  # The first draw beyond a tail, counted from its end.
    low, high = np.partition(lower, rank)[rank], np.partition(upper, ~rank)[~rank]
    return float(low), float(high), min(1.0, 2 * float(beyond_zero))


def _weighted_sums(table: np.ndarray) -> np.ndarray:
    """Return `[2, RESAMPLES]`: both columns' sums, with an exponential weight for each unit."""
    agrees = table[:, 0] == 0
    differing = table[~agrees]
    if len(differing) <= _MOST_KEPT:
        in_order = differing[np.lexsort(differing.T)].astype(np.float32)
        sums = (in_order.T @ _exponential_weights()[: len(differing)]).astype(float)
    else:
        # The weights of equal rows add up to one gamma variable.
        rows, repeats = np.unique(differing, axis=0, return_counts=True)
        weights = np.random.default_rng(SEED).standard_gamma(repeats, (RESAMPLES, len(rows)))
        sums = (weights @ rows).T
    # Units that agree add nothing but their words, so they are weighed as one.
    if agrees.any():
        sums[1] += table[agrees, 1].mean() * _summed_weights(int(agrees.sum()))
    return np.asarray(sums)


@cache
def _exponential_weights() -> np.ndarray:
    """Drawn once, as a report may compare thousands of runs."""
    return np.random.default_rng([SEED, 1]).standard_exponential(
        (_MOST_KEPT, RESAMPLES), np.float32
    )


@lru_cache(maxsize=256)
def _summed_weights(units: int) -> np.ndarray:
    return np.random.default_rng([SEED, 2]).standard_gamma(units, RESAMPLES)
