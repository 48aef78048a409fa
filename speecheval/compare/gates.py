"""Checks a candidate against the margin and the other gates, which decide the exit status."""

from speecheval.compare.criteria import Criteria
from speecheval.compare.speedup import Speedup
from speecheval.compare.systems import System
from speecheval.compare.verdicts import Verdict
from speecheval.console import log
from speecheval.errors import RequestError


def require_checkable(
    criteria: Criteria, baseline: System, candidate: System, *, retimed: bool
) -> None:
    """Refuse a gate that needs references or timings which these systems lack."""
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


def failed_gates(
    criteria: Criteria,
    *,
    verdict: Verdict,
    candidate_error: float | None,
    speedup: Speedup,
    disagreement_high: float | None,
    same_transcripts: bool,
    mostly_unlabelled: bool,
) -> list[str]:
    """Return the keys of the gates that the candidate fails. A missing figure fails its gate."""
    failed = []
    if mostly_unlabelled and criteria.max_disagreement is not None:
        # So few references cannot settle a verdict, so the gate on disagreement replaces it.
        meets_margin = verdict != "worse"
    else:
        meets_margin = verdict == "within"
    if not meets_margin:
        failed.append("margin")
    if _exceeds(candidate_error, criteria.max_error):
        failed.append("max_error")
    if criteria.min_speedup:
        ratio = speedup.low if speedup.reliable else speedup.ratio
        if speedup.contended or ratio is None or ratio < criteria.min_speedup:
            failed.append("min_speedup")
    # The interval never reaches down to zero, so a limit of zero asks for the same transcripts.
    meets_zero_limit = criteria.max_disagreement == 0 and same_transcripts
    if _exceeds(disagreement_high, criteria.max_disagreement) and not meets_zero_limit:
        failed.append("max_disagreement")
    return failed


def _exceeds(value: float | None, limit: float | None) -> bool:
    return limit is not None and (value is None or value > limit)
