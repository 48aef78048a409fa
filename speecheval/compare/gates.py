"""The verdict on a candidate's error rate, and the checks that its gates can be applied."""

from typing import Literal

from speecheval.compare.criteria import Criteria
from speecheval.compare.speedup import why_no_speedup
from speecheval.compare.systems import System
from speecheval.console import log
from speecheval.errors import RequestError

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
    runs = [system.run for system in (baseline, candidate) if system.run]
    if criteria.min_speedup and (reason := why_no_speedup(*runs)):
        raise RequestError(
            f"min_speedup cannot be checked for {candidate.name} against {baseline.name}, because "
            f"{reason}. Leave out min_speedup, or choose other runs."
        )
    if criteria.min_speedup and not retimed:
        log.warning(
            "min_speedup is checked on separate runs, and the machine's own speed may have changed "
            "between them. Add retime=true for interleaved timing."
        )
