"""Checks a candidate against the gates: the pass/fail criteria that decide the exit status."""

from typing import TYPE_CHECKING, Literal

from speecheval.compare.criteria import Criteria
from speecheval.compare.systems import System
from speecheval.console import log
from speecheval.errors import RequestError

if TYPE_CHECKING:
    from speecheval.compare.comparison import Comparison

Verdict = Literal["within", "worse", "inconclusive"]


def verdict(low: float | None, high: float | None, margin: float) -> Verdict:
    """Judge `[low, high]`, the interval of the candidate's error rate minus the baseline's.

    Return `within` if `high <= margin`, `worse` if `low > margin`, and otherwise `inconclusive`.
    """
    if low is None or high is None:
        return "inconclusive"
    if high <= margin:
        return "within"
    return "worse" if low > margin else "inconclusive"


def require_checkable(
    criteria: Criteria, baseline: System, candidate: System, *, retimed: bool
) -> None:
    """Raise an error if a criterion needs references or timings that these systems lack."""
    if criteria.max_error is not None and not baseline.labelled:
        raise RequestError("max_error needs references. Give ref=FILE, or use max_disagreement.")
    untimed = [system.name for system in (baseline, candidate) if system.run is None]
    if untimed and (retimed or criteria.min_speedup):
        key = "retime" if retimed else "min_speedup"
        raise RequestError(f"{key} needs two runs, and {untimed[0]} has only transcripts.")
    if criteria.min_speedup and not retimed:
        log.warning(
            "min_speedup is checked on separate runs, and the machine's own speed may have changed "
            "between them. Add retime=true for interleaved timing."
        )


def failed_gates(found: "Comparison", criteria: Criteria) -> list[str]:
    """Return the names of the criteria that the candidate fails, such as `min_speedup`.

    A criterion also fails if the figure that it needs could not be measured.
    """
    failed = []
    mostly_unlabelled = found.unlabelled > found.utterances / 2
    if mostly_unlabelled and criteria.max_disagreement is not None:
        # With few references the verdict is often inconclusive, so `max_disagreement` decides.
        meets_margin = found.verdict != "worse"
    else:
        meets_margin = found.verdict == "within"
    if not meets_margin:
        failed.append("margin")
    if _exceeds(found.candidate_error, criteria.max_error):
        failed.append("max_error")
    if criteria.min_speedup:
        ratio = found.speedup_low if found.speedup_reliable else found.speedup
        if found.contended or ratio is None or ratio < criteria.min_speedup:
            failed.append("min_speedup")
    # The interval's upper end is always above zero, so a limit of zero means identical transcripts.
    meets_zero_limit = criteria.max_disagreement == 0 and found.changed_normalized == 0
    if _exceeds(found.disagreement_high, criteria.max_disagreement) and not meets_zero_limit:
        failed.append("max_disagreement")
    return failed


def _exceeds(value: float | None, limit: float | None) -> bool:
    return limit is not None and (value is None or value > limit)
