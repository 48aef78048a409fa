"""Decides whether a difference in error is within the margin."""

from typing import Literal

Verdict = Literal["within", "worse", "inconclusive"]


def verdict(low: float | None, high: float | None, margin: float) -> Verdict:
    """Judge the interval of a difference in error, candidate minus baseline."""
    if low is None or high is None:
        return "inconclusive"
    if high <= margin:
        return "within"
    return "worse" if low > margin else "inconclusive"
