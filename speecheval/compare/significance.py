"""Tests which of many differences are significant, for the stars in a report's tables."""

from collections.abc import Hashable, Mapping
from math import erfc
from typing import TypeVar

import numpy as np

from speecheval.scoring.intervals.bootstrap import LEVEL

ALPHA = round(1 - LEVEL, 9)
_MOST_EXACT = 1000
_GRID = 10_000
_Key = TypeVar("_Key", bound=Hashable)


def permutation_p_value(differences: np.ndarray) -> float:
    """Return the two-sided p-value of a paired sign-flip permutation test.

    With up to 1,000 non-zero differences, the test is exact, except that large or fractional
    differences are rounded first. With more than 1,000, it uses the normal approximation.
    """
    differences = differences[differences != 0]
    if not differences.size:
        return 1.0
    if len(differences) > _MOST_EXACT:
        return erfc(abs(differences.sum()) / np.sqrt(2 * np.square(differences).sum()))
    total = np.abs(differences).sum()
    if total > _GRID or (differences % 1).any():
        differences = differences * _GRID / total
    steps = np.rint(differences).astype(int)
    # probabilities[n] is the probability that the differences given a plus sign sum to n.
    probabilities = np.zeros(np.abs(steps).sum() + 1)
    probabilities[0] = 1
    for size in np.abs(steps[steps != 0]):
        probabilities[size:] += probabilities[:-size].copy()
        probabilities /= 2
    smaller = min(steps[steps > 0].sum(), -steps[steps < 0].sum())
    return min(1.0, 2 * float(probabilities[: smaller + 1].sum()))


def holm(p_values: Mapping[_Key, float]) -> dict[_Key, float]:
    """Adjust p-values for multiple comparisons by the Holm-Bonferroni method."""
    adjusted, floor = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        floor = min(1.0, max(floor, (len(p_values) - rank) * p_values[key]))
        adjusted[key] = floor
    return adjusted
