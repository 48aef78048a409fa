"""Averages over test sets, and which of many differences are significant."""

from collections.abc import Hashable, Mapping, Sequence
from math import erfc, hypot
from statistics import fmean
from typing import TypeVar

import numpy as np

from speecheval.report.study import Rate
from speecheval.scoring.bootstrap import LEVEL

K = TypeVar("K", bound=Hashable)
ALPHA = round(1 - LEVEL, 9)
_MOST_EXACT, _GRID = 1000, 10_000


def plain_average(rates: Sequence[Rate]) -> Rate:
    """Return the mean of independent rates, or nothing if any is missing.

    Each end of its interval adds up in squares the rates' own distances to that end, which is the
    method of variance estimates recovery (Zou and Donner, 2008).
    """
    values = [rate.value for rate in rates if rate.value is not None]
    if not rates or len(values) < len(rates):
        return Rate(None)
    mean = fmean(values)
    ends = [(r.low, r.high) for r in rates if r.low is not None and r.high is not None]
    if len(ends) < len(rates):
        return Rate(mean)
    below, above = (
        hypot(*(end[side] - value for value, end in zip(values, ends, strict=True))) / len(rates)
        for side in (0, 1)
    )
    return Rate(mean, mean - below, mean + above)


def permutation_p_value(differences: np.ndarray) -> float:
    """Return the two-sided chance of a sum as far from zero, were each sign a coin's toss.

    It is exact over all the signs, with sizes that are not small whole numbers rounded to a grid.
    Beyond a thousand differences the normal distribution is as good.
    """
    if not (differences := differences[differences != 0]).size:
        return 1.0
    if len(differences) > _MOST_EXACT:
        return erfc(abs(differences.sum()) / np.sqrt(2 * np.square(differences).sum()))
    total = np.abs(differences).sum()
    if total > _GRID or (differences % 1).any():
        differences = differences * _GRID / total
    steps = np.rint(differences).astype(int)
    chances = np.zeros(np.abs(steps).sum() + 1)  # Of each sum of the sizes whose sign is plus.
    chances[0] = 1
    for size in np.abs(steps[steps != 0]):
        chances[size:] += chances[:-size].copy()
        chances /= 2
    smaller = min(steps[steps > 0].sum(), -steps[steps < 0].sum())
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def holm(p_values: Mapping[K, float]) -> dict[K, float]:
    """Adjust p-values, so that the chance of any false mark among them is at most the level."""
    adjusted, floor = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[key] = floor = min(1.0, max(floor, (len(p_values) - rank) * p_values[key]))
    return adjusted
