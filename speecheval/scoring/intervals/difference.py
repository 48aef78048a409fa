"""A confidence interval for the difference of two error rates, valid even if few utterances differ.

If two systems agree on every test utterance, a plain bootstrap claims a difference of exactly zero.
This method gives each unit (an utterance or a speaker) a random exponential weight. Each bound also
allows for one hypothetical unit that the test set missed. On that unit, the systems are assumed to
differ by the largest number of errors observed on any unit, and by at least `unseen` errors.

For rare differences this gives the gamma interval of Fay and Feuer (1997). For frequent differences
it approaches the plain bootstrap interval.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from math import ceil, log, sqrt

import numpy as np
from numpy.typing import ArrayLike

from speecheval.scoring.intervals.bootstrap import (
    LEVEL,
    RESAMPLES,
    SEED,
    Interval,
    has_enough_speakers,
    sum_by_speaker,
)

TAIL = (1 - LEVEL) / 2
LEAST_TAIL = 1 / RESAMPLES  # The smallest probability that the resamples can resolve.
# An unseen speaker is assumed to have this many times the errors of an unseen utterance.
_SPEAKER_FACTOR = 2
# Evenly spaced quantiles, not random draws, so that identical systems get a noise-free bound.
_UNSEEN_WEIGHTS = -np.log((np.arange(RESAMPLES) + 0.5) / RESAMPLES)
_MAX_CACHED_UNITS = 512


def difference_interval(
    added: ArrayLike,
    words: ArrayLike,
    speakers: Sequence[str | None],
    unseen: float,
    tail: float = TAIL,
) -> Interval | None:
    """Return the confidence interval of a candidate's error rate minus a baseline's.

    - `added` is the candidate's errors minus the baseline's, for each utterance.
    - `words` is each utterance's reference length.
    - `unseen` is the minimum difference in errors to assume for an utterance outside the test set.
    - `tail` is the probability beyond each bound, such as 0.025 for a 95% interval.

    If speakers are known, utterances and speakers are resampled separately, and the result covers
    both intervals. Return None if there are no words, or fewer than two utterances.
    """
    table = np.column_stack([added, words]).astype(float)
    if len(table) < 2 or not table[:, 1].any():
        return None
    by_utterance = _interval(table, "utterance", unseen=unseen, tail=tail)
    if None in speakers or len(set(speakers)) < 2:
        return by_utterance
    table = sum_by_speaker(table, speakers)
    by_speaker = _interval(table, "speaker", unseen=_SPEAKER_FACTOR * unseen, tail=tail)
    speakers_decide = has_enough_speakers(speakers) or by_speaker.high > by_utterance.high
    return replace(
        by_speaker if speakers_decide else by_utterance,
        low=min(by_utterance.low, by_speaker.low),
        high=max(by_utterance.high, by_speaker.high),
        p_value=max(by_utterance.p_value, by_speaker.p_value),
    )


def words_needed(
    difference: float, interval: Interval | None, margin: float, words: int, unseen: float
) -> int | None:
    """Estimate the test set size, in words, needed to tell if a WER difference exceeds `margin`.

    At that size the confidence interval would exclude `margin`, if `difference` stayed the same.
    Return None if `difference` equals `margin`.
    """
    if difference == margin:
        return None
    half_width = -log(TAIL) * unseen / words
    if interval:
        if interval.unit == "speaker":
            unseen *= _SPEAKER_FACTOR
        half_width = (
            interval.high - difference if difference < margin else difference - interval.low
        )
    # The unseen unit's part of the width falls as 1/words, and the sampling part as 1/sqrt(words).
    unseen_part = min(half_width, -log(TAIL) * unseen / words)
    sampling, gap = sqrt(half_width**2 - unseen_part**2), abs(margin - difference)
    factor = (sampling**2 + sqrt(sampling**4 + 4 * (unseen_part * gap) ** 2)) / (2 * gap**2)
    step = 10 ** max(0, len(str(ceil(words * factor))) - 2)  # Round up to two significant digits.
    return ceil(words * factor / step) * step


def _interval(table: np.ndarray, unit: str, *, unseen: float, tail: float) -> Interval:
    """Compute the confidence interval of the difference between two error rates.

    `table` has one row per utterance or speaker. Its columns are the candidate's errors minus the
    baseline's, and the reference length.
    """
    from scipy import special

    (total, words), units = table.sum(0), len(table)
    drawn_errors, drawn_words = _weighted_sums(table)
    # Widen by Student's t, since the variance may be estimated from few units.
    widening = (
        special.stdtrit(units - 1, tail) / special.ndtri(tail) * sqrt((units + 1) / (units - 1))
    )
    drawn = total / words + widening * (drawn_errors / drawn_words - total / words)
    extra = _UNSEEN_WEIGHTS / words
    upper = drawn + extra * max(unseen, table[:, 0].max())
    lower = drawn - extra * max(unseen, -table[:, 0].min())
    beyond_zero = (min((lower <= 0).sum(), (upper >= 0).sum()) + 1) / (RESAMPLES + 1)
    rank = int(tail * RESAMPLES + 1e-9)  # How many resamples lie beyond each bound.
    low, high = np.partition(lower, rank)[rank], np.partition(upper, -1 - rank)[-1 - rank]
    return Interval(
        float(low), float(high), min(1.0, 2 * float(beyond_zero)), unit=unit, units=units
    )


def _weighted_sums(table: np.ndarray) -> np.ndarray:
    """Resample a two-column table by giving each row a random, exponentially distributed weight.

    Return each column's weighted sum in every resample, as `[2, RESAMPLES]`.
    """
    agrees = table[:, 0] == 0
    differing = table[~agrees]
    if len(differing) <= _MAX_CACHED_UNITS:
        in_order = differing[np.lexsort(differing.T)].astype(np.float32)
        sums = (in_order.T @ _exponential_weights()[: len(differing)]).astype(float)
    else:
        # Equal rows share one draw, as a sum of exponential weights has a gamma distribution.
        rows, repeats = np.unique(differing, axis=0, return_counts=True)
        weights = np.random.default_rng(SEED).standard_gamma(repeats, (RESAMPLES, len(rows)))
        sums = (weights @ rows).T
    # Units with no difference contribute only their words, so they too share one draw.
    if agrees.any():
        sums[1] += table[agrees, 1].mean() * _summed_weights(int(agrees.sum()))
    return np.asarray(sums)


@cache
def _exponential_weights() -> np.ndarray:
    """Draw random resampling weights, and cache them, as a report may compare thousands of runs."""
    return np.random.default_rng([SEED, 1]).standard_exponential(
        (_MAX_CACHED_UNITS, RESAMPLES), np.float32
    )


@lru_cache(maxsize=256)
def _summed_weights(units: int) -> np.ndarray:
    return np.random.default_rng([SEED, 2]).standard_gamma(units, RESAMPLES)
