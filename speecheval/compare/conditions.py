"""Decides when a candidate may be compared with a baseline under another condition.

A run's condition is its perturbation, and the name that the user gave to its test set. Clean and
noisy runs have the same data, so that one can be the other's baseline. But a gate on the noisy set
must never be passed by the candidate's clean run.
"""

from collections.abc import Sequence

from speecheval.compare.grid import given_name
from speecheval.compare.systems import why_not_comparable
from speecheval.results.run import Run
from speecheval.results.selectors import selector_keys


def asks_for_other_condition(selector: str, baseline: Run, candidate: Run) -> bool:
    """Tell whether `selector` chooses a test set or a perturbation that is not the baseline's."""
    keys = selector_keys(selector)
    if any(key.endswith("test_set") for key in keys) and not _have_same_name(baseline, candidate):
        return True
    names_perturbation = any(key.startswith("perturb") for key in keys)
    return names_perturbation and baseline.row["perturbation"] != candidate.row["perturbation"]


def has_better_match(baseline: Run, candidate: Run, attempts: Sequence[Run]) -> bool:
    """Tell whether two runs have different conditions, although their systems share a condition.

    They share one if either system has an attempt under the other run's condition.
    """
    if _has_same_condition(baseline, candidate) or _is_same_system(baseline, candidate):
        return False
    return any(
        _is_same_system(attempt, run) and is_on_test_set_of(attempt, other)
        for run, other in ((baseline, candidate), (candidate, baseline))
        for attempt in attempts
    )


def is_on_test_set_of(attempt: Run, other: Run) -> bool:
    """Tell whether two attempts were meant for the same data, under the same condition."""
    if not _has_same_condition(attempt, other):
        return False
    if attempt.request.test_set == other.request.test_set:
        return True
    return attempt.ok and other.ok and not why_not_comparable(attempt, other)


def is_same_model(first: Run, second: Run) -> bool:
    return all(first.column(key) == second.column(key) for key in ("label", "model_path"))


def _has_same_condition(first: Run, second: Run) -> bool:
    is_perturbed_alike = first.row["perturbation"] == second.row["perturbation"]
    return is_perturbed_alike and _have_same_name(first, second)


def _have_same_name(first: Run, second: Run) -> bool:
    """Compare the names of two runs' test sets. A test set without a name matches any name."""
    return len({given_name(first), given_name(second)} - {None}) < 2


def _is_same_system(first: Run, second: Run) -> bool:
    """Compare two attempts' models and settings. Of a failed attempt, only the model is known."""
    if not (first.ok and second.ok):
        return is_same_model(first, second)
    a, b = first.request, second.request
    return (a.system, a.platform) == (b.system, b.platform)
