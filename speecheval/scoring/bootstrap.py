"""Seeded bootstrap intervals for a ratio of sums, such as a WER or the difference of two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt

import numpy as np

RESAMPLES = 4000
SEED = 0
LEVEL = 0.95
FEWEST_SPEAKERS = 20
_MOST_KEPT = 3000


@dataclass(frozen=True)
class Interval:
    """`unit` is what was drawn, `speaker` or `utterance`. `p_value` is two-sided, against zero."""

    low: float
    high: float
    p_value: float
    unit: str
    units: int


def bootstrap(
    errors: Sequence[float], words: Sequence[float], speakers: Sequence[str | None]
) -> Interval | None:
    """Bound sum(errors) / sum(words). With under two units or no words there is no interval.

    A speaker's errors go together, so whole speakers are drawn where there are enough.
    """
    table = np.column_stack([errors, words]).astype(float)
    unit = "utterance"
    if None not in speakers and len(set(speakers)) >= FEWEST_SPEAKERS:
        unit, owner = "speaker", np.unique(np.array(speakers), return_inverse=True)[1]
        table = np.column_stack([np.bincount(owner, column) for column in table.T])
    units = len(table)
    if units < 2 or not table[:, 1].any():
        return None
    # Drawing how often each distinct row comes up is the same as drawing rows, and far quicker.
    rows, repeats = np.unique(table, axis=0, return_counts=True)
    if len(rows) == units <= _MOST_KEPT:
        sums = _draws_of_distinct(units) @ rows
    else:
        sums = np.concatenate([counts @ rows for counts in _draws(repeats)])
    ratios = sums[sums[:, 1] > 0, 0] / sums[sums[:, 1] > 0, 1]
    return Interval(*_expanded_percentiles(ratios, units), unit, units)


def _draws(repeats: np.ndarray) -> Iterator[np.ndarray]:
    random, units = np.random.default_rng(SEED), repeats.sum()
    return (random.multinomial(units, repeats / units, 100) for _ in range(RESAMPLES // 100))


@lru_cache(maxsize=2)
def _draws_of_distinct(units: int) -> np.ndarray:
    """Batches' times are all distinct, and a report draws as many for each of its runs."""
    return np.concatenate(list(_draws(np.ones(units, int)))).astype(float)


def _expanded_percentiles(ratios: np.ndarray, units: int) -> tuple[float, float, float]:
    """Plain percentiles are too narrow for a few dozen units; these widen as Student's t does."""
    from scipy import special

    widening = sqrt(units / (units - 1))
    tail = special.ndtr(widening * special.stdtrit(units - 1, (1 - LEVEL) / 2))
    low, high = np.quantile(ratios, [tail, 1 - tail])
    beyond_zero = (min((ratios <= 0).sum(), (ratios >= 0).sum()) + 1) / (len(ratios) + 1)
    p_value = 2 * special.stdtr(units - 1, special.ndtri(beyond_zero) / widening)
    return float(low), float(high), min(1.0, float(p_value))
