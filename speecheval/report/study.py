"""The runs of a report, each beside its baseline."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from speecheval.compare.comparison import Change, Comparison, compare, list_changes, settle_metric
from speecheval.compare.criteria import Criteria
from speecheval.compare.speedup import Retimer, batch_seconds
from speecheval.compare.systems import System, read_system, scored_row
from speecheval.measure.contention import is_contended
from speecheval.report.grid import build_grid
from speecheval.report.wording import numbered, points, speedup
from speecheval.results.run import Run
from speecheval.scoring.metrics import UNITS, Metric
from speecheval.scoring.outputs import error_interval, unit_differences


class Rate(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, eq=False)
class Entry:
    """`number` stands for the run in the table and the plots, and `label` names its system.

    `rate` is in its group's metric. A baseline has no `comparison`. With several test sets, any
    other run has its `unit_differences` from it. `row` is the run's, with new scores if the run
    had to be scored again.
    """

    number: int
    run: Run
    row: Mapping[str, Any]
    label: str
    batches: Sequence[Mapping[str, float]]
    rate: Rate
    wer: Rate
    comparison: Comparison | None
    differences: tuple[np.ndarray, int] | None = None

    @property
    def error(self) -> float | None:
        return self.rate.value

    @property
    def contended(self) -> bool:
        return is_contended(self.run.row["contention"])

    @cached_property
    def latencies_ms(self) -> Sequence[float | None]:
        """A batch's median latency, and its 95th percentile."""
        seconds = [batch_seconds(batch) for batch in self.batches]
        return (1000 * np.percentile(seconds, [50, 95])).tolist() if seconds else [None, None]


@dataclass(frozen=True)
class Group:
    """The runs of one test set, with the same data and normaliser. The baseline comes first."""

    title: str
    metric: Metric
    entries: Sequence[Entry]

    @property
    def baseline(self) -> Entry:
        return self.entries[0]

    @property
    def normalizer(self) -> str:
        """The label of the rules by which this group's error rates were scored."""
        return str(self.baseline.row["normalizer"])

    @property
    def is_partial(self) -> bool:
        """Tell whether a limit or a sample left out some of the test set."""
        row = self.baseline.run.row
        sizes = filter(None, (row["data_limit"], row["data_sample_size"]))
        return any(size <= row["utterances"] + (row["skipped"] or 0) for size in sizes)

    @property
    def comparisons(self) -> list[tuple[Entry, Comparison]]:
        return [(entry, entry.comparison) for entry in self.entries if entry.comparison]

    @cached_property
    def fastest(self) -> Entry | None:
        """The fastest run within the margin, the baseline too. No contended timing counts."""
        ranked = [(self.baseline, 1.0)] if self.is_timed else []
        for entry, found in self.comparisons:
            # In turns, a lead counts only if it is beyond the noise.
            leads = not found.speedup_reliable or (found.speedup_low or 0) > 1
            if found.verdict == "within" and not found.contended and leads:
                ranked.append((entry, found.speedup or 0))
        return max(ranked, key=lambda pair: pair[1])[0] if ranked else None

    @property
    def is_timed(self) -> bool:
        """Tell whether the baseline's speed is known, from its own run or from turns."""
        retimed = any(found.speedup_reliable for _, found in self.comparisons)
        return retimed or not self.baseline.contended

    def featured(self, most: int) -> list[Entry]:
        """Return the runs that matter most, in that order, where there is no room for all.

        They are the baseline, the fastest within the margin, the Pareto front from its ends
        inward, and then the most accurate.
        """
        front = pareto_front(self.entries)
        spread = (
            front[round(place)]
            for points in range(2, min(len(front), most) + 1)
            for place in np.linspace(len(front) - 1, 0, points)
        )
        by_error = sorted(self.entries, key=lambda entry: (entry.error is None, entry.error))
        ranked = [self.baseline, self.fastest or self.baseline, *front[-1:], *spread, *by_error]
        return list(dict.fromkeys(ranked))[:most]

    def read(self, entry: Entry) -> System:
        """Read a run's utterances again, as thousands of runs would not fit in memory."""
        return read_system(entry.run, self._runs) if entry.comparison else self._baseline

    def changes(self, entry: Entry) -> list[Change]:
        return list_changes(self._baseline, self.read(entry), self.metric)

    @cached_property
    def _baseline(self) -> System:
        return read_system(self.baseline.run, self._runs)

    @cached_property
    def _runs(self) -> list[Run]:
        return [entry.run for entry in self.entries]


@dataclass(frozen=True)
class Study:
    """`keys` are the settings that vary, and `system_keys` those that are not a test set's.

    `baseline` is a system's name. `failures` are the jobs whose last run failed, and `unrun` and
    `absent` the test sets and the models that have nothing but such jobs.
    """

    keys: Sequence[str]
    system_keys: Sequence[str]
    groups: Sequence[Group]
    baseline: str
    margin: float
    failures: Sequence[Run] = ()
    unrun: Sequence[str] = ()
    absent: Sequence[str] = ()

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for group in self.groups for entry in group.entries]

    def findings(self) -> list[str]:
        """Return, for each group, the sentence that names its fastest run within the margin."""
        return [
            (f"{group.title}: " if self.groups[1:] else "") + _finding(group, points(self.margin))
            for group in self.groups
        ]


def build_study(
    runs: Sequence[Run], baseline: Run | None, criteria: Criteria, retimer: Retimer | None = None
) -> Study:
    """The system of `baseline` serves every test set that it ran on.

    By default that is the first in fp32, PyTorch's if there is one. A test set that it lacks gets
    a baseline of its own by the same rule.
    """
    if baseline and all(run.id != baseline.id for run in runs):
        runs = [baseline, *runs]
    grid = build_grid(runs)
    coverage = Counter(grid.systems.values())

    def unfitness(run: Run) -> tuple[int, ...]:
        row = run.row
        lacking = row["precision"] != "fp32", row["runtime"] != "torch"
        return *lacking, -coverage[grid.systems[run.id]], is_contended(row["contention"])

    chosen = grid.systems[(baseline or min(runs, key=unfitness)).id]
    groups, numbers = [], count(1)
    for title, members in grid.sets.items():
        first = min(members, key=lambda run: (grid.systems[run.id] != chosen, unfitness(run)))
        old = read_system(first, members)
        settled = replace(criteria, metric=(metric := settle_metric(criteria, old, members)))
        entries = []
        for run in (first, *(run for run in members if run is not first)):
            system = old if run is first else read_system(run, members)
            found = None if run is first else compare(old, system, settled, retimer, listed=False)
            differences = None
            if found and len(grid.sets) > 1:
                pairs = [(each, system.outputs[each.transcript.id]) for each in old.labelled]
                differences = unit_differences(pairs, metric)
            row = scored_row(run, members)
            rates = {each: _rate(system, row, each) for each in {metric, "wer"}}
            entries.append(
                Entry(
                    number=next(numbers),
                    run=run,
                    row=row,
                    label=grid.systems[run.id],
                    batches=run.batches(),
                    rate=rates[metric],
                    wer=rates["wer"],
                    comparison=found,
                    differences=differences,
                )
            )
        groups.append(Group(title, metric, entries))
    return Study(grid.keys, grid.system_keys, groups, chosen, criteria.margin)


def _rate(system: System, row: Mapping[str, Any], metric: Any) -> Rate:
    """Take the row's interval, or make the same draw for a run that lacks it."""
    if row.get(f"{metric}_low") is not None:
        return Rate(row[metric], row[f"{metric}_low"], row[f"{metric}_high"])
    interval = error_interval(system.labelled, metric)
    return Rate(system.error(metric), *((interval.low, interval.high) if interval else ()))


def pareto_front(entries: Iterable[Entry]) -> list[Entry]:
    """Return, fastest first, the runs that no other matches in both speed and error.

    One that was timed on a busy machine is left out.
    """
    front: list[Entry] = []
    known = (e for e in entries if e.run.row["rtfx"] and e.error is not None and not e.contended)
    for entry in sorted(known, key=lambda e: (-e.run.row["rtfx"], e.error)):
        if not front or (entry.error or 0) < (front[-1].error or 0):
            front.append(entry)
    return front


def _finding(group: Group, margin: str) -> str:
    baseline, fastest, metric = group.baseline, group.fastest, group.metric.upper()
    if not group.entries[1:]:
        return f"Run {baseline.number} has no other run to be compared with."
    if baseline.rate.low is None:
        return "No run has a verdict, which takes references for two utterances or more."
    named = f"run {baseline.number} ({baseline.label})"
    if fastest is None:
        return (
            f"No run is named the fastest, since the baseline, {named}, was timed on a busy "
            "machine. Run it again, or use retime=true."
        )
    if not (found := fastest.comparison):
        return (
            f"No run is shown to be both faster than {named} and within {margin} of its "
            f"{metric}.{_doubts(group)}"
        )
    speed = ""
    if found.speedup:
        how = "in turns" if found.speedup_reliable else "in separate runs"
        speed = f", {speedup(found)} times as fast {how}"
    elsewhere = "" if found.same_machine else ", on another machine"
    return (
        f"The fastest run within {margin} of the {metric} of {named} is run {fastest.number} "
        f"({fastest.label}){speed}{elsewhere}.{_doubts(group)}"
    )


def _doubts(group: Group) -> str:
    """Say what kept runs from being ranked."""
    busy = [entry.number for entry, found in group.comparisons if found.contended]
    needed = [found.words_needed for _, found in group.comparisons if found.words_needed]
    text = f" Not ranked, for a busy machine: {numbered(busy)}." if busy else ""
    if needed:
        text += f" An inconclusive run needs about {min(needed):,} {UNITS[group.metric]}s or more."
    return text
