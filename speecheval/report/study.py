"""The runs of a report, each beside its baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from speecheval.report.comparison import Comparison, batch_seconds, compare
from speecheval.report.settings import format_setting, label, varying
from speecheval.report.wording import points
from speecheval.results.run import Run


@dataclass(frozen=True)
class Entry:
    """`number` is the run's name in the table and the plots. A baseline has no `comparison`."""

    number: int
    run: Run
    label: str
    batches: Sequence[Mapping[str, float]]
    comparison: Comparison | None

    def latency_ms(self, percentile: int) -> float | None:
        seconds = [batch_seconds(batch) for batch in self.batches]
        return 1000 * float(np.percentile(seconds, percentile)) if seconds else None


@dataclass(frozen=True)
class Group:
    """Runs that can be compared: the same data and normaliser. The baseline comes first."""

    title: str
    entries: Sequence[Entry]

    @property
    def baseline(self) -> Entry:
        return self.entries[0]

    @property
    def fastest(self) -> Entry:
        """The fastest run that is within the margin, which the baseline always is."""
        within = [e for e in self.entries if not e.comparison or e.comparison.verdict == "within"]
        return max(within, key=lambda entry: entry.run.row["rtfx"] or 0)


@dataclass(frozen=True)
class Study:
    """`keys` are the settings that vary."""

    keys: Sequence[str]
    groups: Sequence[Group]
    margin: float

    @property
    def entries(self) -> list[Entry]:
        return [entry for group in self.groups for entry in group.entries]

    def findings(self) -> list[str]:
        """Return, for each group, the sentence that names its fastest run within the margin."""
        return [
            (f"{group.title}: " if self.groups[1:] else "") + _finding(group, points(self.margin))
            for group in self.groups
        ]


def build_study(runs: Sequence[Run], baseline: Run | None, margin: float) -> Study:
    """`baseline` serves the runs that it can. Others get their first fp32 run, PyTorch's if any."""
    runs = [baseline, *(run for run in runs if run.id != baseline.id)] if baseline else runs
    keys = varying(runs)
    comparable = defaultdict(list)
    for run in runs:
        comparable[run.row["data_hash"], run.row["normalizer"]].append(run)
    groups: list[Group] = []
    count = 0
    for members in comparable.values():
        first = members[0] if members[0] is baseline else min(members, key=_unlike_a_reference)
        ordered = [first, *(run for run in members if run is not first)]
        entries = [
            Entry(
                number, run, label(run, keys), run.batches(),
                None if run is first else compare(first, run, margin),
            )
            for number, run in enumerate(ordered, count + 1)
        ]  # fmt: skip
        count += len(entries)
        about = [key for key in keys if key.startswith(("data", "normalizer"))]
        shared = [key for key in about if len({format_setting(run, key) for run in members}) == 1]
        groups.append(Group(label(first, ["data", "data_split", *shared]), entries))
    return Study(keys, groups, margin)


def _unlike_a_reference(run: Run) -> tuple[bool, bool]:
    return run.row["precision"] != "fp32", run.row["runtime"] != "torch"


def _finding(group: Group, margin: str) -> str:
    baseline, fastest = group.baseline, group.fastest
    if not group.entries[1:]:
        return f"Run {baseline.number} has no other run to be compared with."
    if baseline.run.row["wer_low"] is None:
        return "No run has a verdict, which takes references for two utterances or more."
    named = f"run {baseline.number} ({baseline.label})"
    if not (comparison := fastest.comparison):
        return f"No run is both faster than {named} and within {margin} of its WER."
    speed = f", {comparison.speedup:.2f} times as fast" if comparison.speedup else ""
    elsewhere = "" if comparison.same_machine else ", on another machine"
    return (
        f"The fastest run within {margin} of the WER of {named} is run {fastest.number} "
        f"({fastest.label}){speed}{elsewhere}."
    )
