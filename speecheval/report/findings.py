"""The sentences that conclude a report: which run is the fastest that is accurate enough."""

from collections import defaultdict

from speecheval.compare.wording import speedup
from speecheval.report.study import Group, Study
from speecheval.results.formatting import joined, numbered, points
from speecheval.scoring.metrics import UNITS

_MOST_SIZES = 3


def findings(study: Study) -> list[str]:
    """Return each test set's conclusion."""
    if len(study.groups) == 1:
        return [_finding(study.groups[0], study.margin)]
    compared = [group for group in study.groups if group.comparisons]
    return [f"{group.title}: {_finding(group, study.margin)}" for group in compared]


def _finding(group: Group, margin: float) -> str:
    baseline, fastest, metric = group.baseline, group.fastest, group.metric.upper()
    if len(group.entries) == 1:
        return f"There is no other run to compare with run {baseline.number}."
    if baseline.rate.low is None:
        return (
            "No run has a verdict, because that needs references for at least two utterances, or "
            "for one long recording."
        )
    baseline_name = f"run {baseline.number} ({baseline.label})"
    if not group.ranks_speed:
        verdicts = f"Against {baseline_name}, at a margin of {points(margin)}: {_verdicts(group)}."
        return verdicts + _size_needed(group)
    if fastest is None:
        return (
            f"No run is named the fastest, because the baseline, {baseline_name}, was timed on a "
            "busy machine. Run the baseline again, or use retime=true."
        )
    comparison = fastest.comparison
    if comparison is None:
        return (
            f"No run is shown to be both faster than {baseline_name} and within {points(margin)} "
            f"of its {metric}.{_unranked(group)}"
        )
    text = (
        f"The fastest run within {points(margin)} of the {metric} of {baseline_name} is "
        f"run {fastest.number} ({fastest.label})"
    )
    if comparison.speedup:
        how = "with interleaved timing" if comparison.speedup_reliable else "in separate runs"
        text += f", {speedup(comparison)} times as fast {how}"
    if not comparison.same_machine:
        text += ", on another machine"
    return f"{text}.{_unranked(group)}"


def _verdicts(group: Group) -> str:
    """List the runs by verdict, as in `runs 2 and 3 are within; run 4 is worse`."""
    numbers = defaultdict(list)
    for entry, comparison in group.comparisons:
        numbers[comparison.verdict].append(entry.number)
    return "; ".join(
        f"{numbered(some)} {'are' if len(some) > 1 else 'is'} {verdict}"
        for verdict, some in numbers.items()
    )


def _unranked(group: Group) -> str:
    """Return notes on the runs that could not be ranked by speed, to append to a conclusion.

    A run cannot be ranked if its scenario allows no speed-up, if it was timed on a busy machine, or
    if its accuracy comparison with the baseline was inconclusive. Each note starts with a space.
    """
    numbers = defaultdict(list)
    for entry, comparison in group.comparisons:
        if comparison.no_speedup_reason or comparison.contended:
            numbers[comparison.no_speedup_reason or "the machine was busy"].append(entry.number)
    text = "".join(
        f" Not ranked, because {why}: {numbered(some)}." for why, some in numbers.items()
    )
    return text + _size_needed(group)


def _size_needed(group: Group) -> str:
    """Say how large a test set would decide the inconclusive runs, after a space."""
    runs_by_size = defaultdict(list)
    for entry, comparison in group.comparisons:
        if comparison.words_needed:
            runs_by_size[comparison.words_needed].append(entry.number)
    if not runs_by_size:
        return ""
    unit = UNITS[group.metric]
    sizes = [
        f"{size:,} {unit}s for {numbered(runs_by_size[size])}" for size in sorted(runs_by_size)
    ]
    if len(sizes) > _MOST_SIZES:
        sizes[_MOST_SIZES:] = ["more for the other inconclusive runs"]
    return f" To give a verdict, the test set needs about {joined(sizes)}."
