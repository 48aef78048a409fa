"""The runs of a report, each beside its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from speecheval.measure.contention import is_contended
from speecheval.report.comparison import Comparison, compare, settle_metric
from speecheval.report.criteria import Criteria
from speecheval.report.settings import format_setting, label, varying
from speecheval.report.speedup import Retimer, batch_seconds
from speecheval.report.systems import System, read_system, why_not_comparable
from speecheval.report.wording import points, speedup
from speecheval.results.run import Run
from speecheval.scoring.bootstrap import Interval, bootstrap
from speecheval.scoring.metrics import UNITS, Metric


@dataclass(frozen=True)
class Entry:
    """`number` is the run's name in the table and the plots. A baseline has no `comparison`.

    `error` and `interval` are in its group's metric.
    """

    number: int
    run: Run
    label: str
    batches: Sequence[Mapping[str, float]]
    error: float | None
    interval: Interval | None
    comparison: Comparison | None
    wer_columns: Mapping[str, float | None]

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        return (self.interval.low, self.interval.high) if self.interval else (None, None)

    @property
    def contended(self) -> bool:
        return is_contended(self.run.row["contention"])

    def latency_ms(self, percentile: int) -> float | None:
        seconds = [batch_seconds(batch) for batch in self.batches]
        return 1000 * float(np.percentile(seconds, percentile)) if seconds else None


@dataclass(frozen=True)
class Group:
    """Runs that can be compared: the same data and normaliser. The baseline comes first."""

    title: str
    metric: Metric
    entries: Sequence[Entry]

    @property
    def baseline(self) -> Entry:
        return self.entries[0]

    @property
    def comparisons(self) -> list[tuple[Entry, Comparison]]:
        return [(entry, entry.comparison) for entry in self.entries if entry.comparison]

    @property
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


@dataclass(frozen=True)
class Study:
    """`keys` are the settings that vary. `failures` are the jobs whose last run failed."""

    keys: Sequence[str]
    groups: Sequence[Group]
    margin: float
    failures: Sequence[Run] = ()

    @property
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
    """`baseline` serves the runs that it can. Others get their first fp32 run, PyTorch's if any."""
    runs = [baseline, *(run for run in runs if run.id != baseline.id)] if baseline else runs
    keys = varying(runs)
    groups: list[Group] = []
    count = 0
    for members in _comparable_sets(runs):
        first = members[0] if members[0] is baseline else min(members, key=_unlike_a_reference)
        old = read_system(first, members)
        metric, entries = settle_metric(criteria, old, members), []
        for run in (first, *(run for run in members if run is not first)):
            count += 1
            system = old if run is first else read_system(run, members)
            found = (
                None
                if run is first
                else compare(old, system, replace(criteria, metric=metric), retimer)
            )
            accuracy = system.error(metric), _interval(system, metric)
            bounds = accuracy[1] if metric == "wer" else _interval(system, "wer")
            ends = (bounds.low, bounds.high) if bounds else (None, None)
            in_words = {"wer": system.error("wer"), "wer_low": ends[0], "wer_high": ends[1]}
            entries.append(
                Entry(count, run, label(run, keys), run.batches(), *accuracy, found, in_words)
            )
        about = [key for key in keys if key.startswith(("data", "normalizer"))]
        shared = [key for key in about if len({format_setting(run, key) for run in members}) == 1]
        groups.append(Group(label(first, ["data", "data_split", *shared]), metric, entries))
    return Study(keys, groups, criteria.margin)


def _comparable_sets(runs: Sequence[Run]) -> list[list[Run]]:
    sets: list[list[Run]] = []
    for run in runs:
        fitting = (
            each for each in sets if not all(why_not_comparable(run, other) for other in each)
        )
        if (members := next(fitting, None)) is None:
            sets.append(members := [])
        members.append(run)
    return sets


def _interval(system: System, metric: Metric) -> Interval | None:
    """The same draw as the row's, which a run of another metric or an earlier release lacks."""
    tallies = [each.tally(metric) for each in system.labelled]
    speakers = [each.transcript.speaker for each in system.labelled]
    return bootstrap([each[0] for each in tallies], [each[1] for each in tallies], speakers)


def _unlike_a_reference(run: Run) -> tuple[bool, ...]:
    row = run.row
    return row["precision"] != "fp32", row["runtime"] != "torch", is_contended(row["contention"])


def _finding(group: Group, margin: str) -> str:
    baseline, fastest, metric = group.baseline, group.fastest, group.metric.upper()
    if not group.entries[1:]:
        return f"Run {baseline.number} has no other run to be compared with."
    if baseline.interval is None:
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
    busy = [str(entry.number) for entry, found in group.comparisons if found.contended]
    needed = [found.words_needed for _, found in group.comparisons if found.words_needed]
    text = f" Not ranked, for a busy machine: run{'s' * bool(busy[1:])} {', '.join(busy)}." * bool(
        busy
    )
    if needed:
        text += f" An inconclusive run needs about {min(needed):,} {UNITS[group.metric]}s or more."
    return text
