"""Seeded bootstrap confidence intervals for a ratio of sums, such as a WER."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 4000
SEED = 0
LEVEL = 0.95
MIN_SPEAKERS = 20
_MAX_CACHED_UNITS = 3000


@dataclass(frozen=True)
class Interval:
    """A confidence interval for a ratio of sums, such as a WER or a difference between WERs.

    `p_value` is two-sided, for the null hypothesis that the ratio is 0.
    """

    low: float
    high: float
    p_value: float
    unit: str  # What was resampled: "speaker" or "utterance".
    units: int  # How many speakers or utterances there are.


def bootstrap(
    errors: ArrayLike, words: ArrayLike, speakers: Sequence[str | None]
) -> Interval | None:
    """Return the bootstrap confidence interval of sum(errors) / sum(words).

    Each argument has one value per utterance. One speaker's errors are correlated, so whole
    speakers are resampled if there are enough speakers. The result is None if there are no words,
    or fewer than two utterances.
    """
    table, unit = np.column_stack([errors, words]).astype(float), "utterance"
    if has_enough_speakers(speakers):
        table, unit = sum_by_speaker(table, speakers), "speaker"
    units = len(table)
    if units < 2 or not table[:, 1].any():
        return None
    # Drawing a count for each distinct row is equivalent to drawing rows, and much faster.
    rows, repeats = np.unique(table, axis=0, return_counts=True)
    if len(rows) == units <= _MAX_CACHED_UNITS:
        sums = _draw_counts_of_distinct_rows(units) @ rows
    else:
        sums = np.concatenate([counts @ rows for counts in _draw_counts(repeats)])
    drawn_errors, drawn_words = sums[sums[:, 1] > 0].T
    return _expanded_percentiles(drawn_errors / drawn_words, unit, units)


def has_enough_speakers(speakers: Sequence[str | None]) -> bool:
    """Tell whether every utterance has a speaker, and there are enough speakers to resample."""
    return None not in speakers and len(set(speakers)) >= MIN_SPEAKERS


def sum_by_speaker(values: np.ndarray, speakers: Sequence[str | None]) -> np.ndarray:
    """Add up the values of each speaker's utterances: `[utterances, ...]` to `[speakers, ...]`."""
    speaker_index = np.unique(np.array(speakers), return_inverse=True)[1]
    return np.apply_along_axis(lambda column: np.bincount(speaker_index, column), 0, values)


def _draw_counts(repeats: np.ndarray) -> Iterator[np.ndarray]:
    """Yield bootstrap resamples. A resample is an array of how often each value was drawn.

    `repeats` is how often each distinct value occurs in the data. To save memory, the resamples
    are yielded 100 at a time, as `[100, len(repeats)]`.
    """
    random, units = np.random.default_rng(SEED), repeats.sum()
    return (random.multinomial(units, repeats / units, 100) for _ in range(RESAMPLES // 100))


@lru_cache(maxsize=2)
def _draw_counts_of_distinct_rows(units: int) -> np.ndarray:
    """Return how often each observation is drawn in each resample, as `[RESAMPLES, units]`.

    `units` is the number of observations. Use this for data with no repeats, such as timings.
    """
    return np.concatenate(list(_draw_counts(np.ones(units, int)))).astype(float)


def _expanded_percentiles(ratios: np.ndarray, unit: str, units: int) -> Interval:
    """Return the percentile interval, widened by Student's t to stay valid for small samples."""
    from scipy import special

    widening = sqrt(units / (units - 1))
    tail = special.ndtr(widening * special.stdtrit(units - 1, (1 - LEVEL) / 2))
    low, high = np.quantile(ratios, [tail, 1 - tail])
    beyond_zero = (min((ratios <= 0).sum(), (ratios >= 0).sum()) + 1) / (len(ratios) + 1)
    p_value = 2 * special.stdtr(units - 1, special.ndtri(beyond_zero) / widening)
    return Interval(float(low), float(high), min(1.0, float(p_value)), unit=unit, units=units)
