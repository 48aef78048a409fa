"""The data behind a report: its runs, grouped by test set and compared with a baseline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speecheval.compare.comparison import Change, Comparison, list_changes
from speecheval.compare.grid import Material
from speecheval.compare.speakers import Speakers
from speecheval.compare.systems import System, read_system
from speecheval.measure.contention import is_contended
from speecheval.results.run import Run
from speecheval.results.scenarios import is_offline, is_streaming
from speecheval.results.schema import Row
from speecheval.scoring.intervals.bootstrap import Interval
from speecheval.scoring.intervals.scope import limited_scope
from speecheval.scoring.intervals.units import Units
from speecheval.scoring.metrics import Metric
from speecheval.scoring.scored_utterances import error_interval


class Rate(NamedTuple):
    """An error rate and its 95% interval."""

    value: float | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, eq=False)
class Entry:
    """One run in a report."""

    number: int  # Identifies the run in the table and the plots.
    run: Run
    row: Row  # The run's row, with today's intervals, and new scores if it had to be scored again.
    label: str  # The name of the run's system.
    rate: Rate  # In the metric of the run's test set.
    wer: Rate
    comparison: Comparison | None  # None for the baseline.
    # The baseline's and this run's errors in each resampled unit. Only an average over test sets
    # needs them, so they are None if there is one test set.
    units: Units | None = None

    @property
    def error(self) -> float | None:
        return self.rate.value

    @property
    def contended(self) -> bool:
        return is_contended(self.row["contention"])

    @cached_property
    def latencies_ms(self) -> Sequence[float | None]:
        """The median and the 95th percentile of the batches' latencies. A stream has no batches."""
        seconds = [] if is_streaming(self.row) else self.run.batch_latencies_s()
        return (1000 * np.percentile(seconds, [50, 95])).tolist() if seconds else [None, None]


@dataclass(frozen=True)
class Group:
    """The runs that share their data, perturbation and normaliser. The baseline is first."""

    material: Material
    metric: Metric
    entries: Sequence[Entry]
    speakers: Speakers | None = None  # Replaces the runs' own speakers, if those differ.

    @property
    def title(self) -> str:
        return self.material.title

    @property
    def baseline(self) -> Entry:
        return self.entries[0]

    @cached_property
    def runs(self) -> list[Run]:
        return [entry.run for entry in self.entries]

    @property
    def newest_run(self) -> Run:
        return max(self.runs, key=lambda run: run.row["started_at"])

    @property
    def normalizer(self) -> str:
        return self.baseline.row["normalizer"]

    @property
    def is_partial(self) -> bool:
        """Whether only part of the test set was evaluated, because of a size limit or sampling."""
        row = self.baseline.row
        sizes = filter(None, (row["data_limit"], row["data_sample_size"]))
        return any(size <= row["utterances"] + row["skipped"] for size in sizes)

    @cached_property
    def interval(self) -> Interval | None:
        """The interval of the baseline's error rate. All the runs are resampled as it is."""
        return error_interval(self._baseline_system.labelled, self.metric)

    @property
    def limited_scope(self) -> str | None:
        """Whom the results hold for, if that is only the speakers or recordings in the test set."""
        return limited_scope(self.interval.unit, self.interval.speakers) if self.interval else None

    @property
    def comparisons(self) -> list[tuple[Entry, Comparison]]:
        return [(entry, entry.comparison) for entry in self.entries if entry.comparison]

    def verdict(self, entry: Entry) -> str | None:
        """Return a run's verdict, or `baseline`. A run that is alone on its test set has none."""
        if entry.comparison:
            return entry.comparison.verdict
        return "baseline" if len(self.entries) > 1 else None

    @property
    def ranks_speed(self) -> bool:
        """Whether the baseline was timed, in a scenario that allows a ratio with another run."""
        if self.baseline.row["reuse_encoder"]:
            return False
        if not self.comparisons:
            return is_offline(self.baseline.row)
        return any(not comparison.no_speedup_reason for _, comparison in self.comparisons)

    @cached_property
    def fastest(self) -> Entry | None:
        """The fastest run whose error rate exceeds the baseline's by at most the `margin=` setting.

        The baseline itself may be the fastest. Timings from a busy machine do not count.
        """
        if not self.ranks_speed:
            return None
        speedups = {}
        is_retimed = any(comparison.speedup_reliable for _, comparison in self.comparisons)
        if is_retimed or not self.baseline.contended:
            speedups[self.baseline] = 1.0
        for entry, comparison in self.comparisons:
            if comparison.can_rank_as_fastest:
                speedups[entry] = comparison.speedup or 0
        return max(speedups, key=lambda entry: speedups[entry], default=None)

    def featured(self, most: int) -> list[Entry]:
        """Choose up to `most` runs for a plot or a page that cannot show every run.

        The baseline comes first, and then `self.fastest`. Next come runs spread along the
        speed-accuracy Pareto front, starting with its two ends. The most accurate runs fill the
        rest.
        """
        front = pareto_front(self.entries)
        spread = [
            front[round(place)]
            for count in range(2, min(len(front), most) + 1)
            for place in np.linspace(len(front) - 1, 0, count)
        ]
        by_error = sorted(self.entries, key=lambda entry: (entry.error is None, entry.error))
        ranked = [self.baseline, self.fastest or self.baseline, *front[-1:], *spread, *by_error]
        return list(dict.fromkeys(ranked))[:most]

    def read(self, entry: Entry) -> System:
        """Read a run's scored transcripts.

        Only the baseline's are cached, because a report may have thousands of runs.
        """
        if entry.comparison:
            return read_among(entry.run, self.runs, self.speakers)
        return self._baseline_system

    def changes(self, entry: Entry) -> list[Change]:
        return list_changes(self._baseline_system, self.read(entry), self.metric)

    @cached_property
    def _baseline_system(self) -> System:
        return read_among(self.baseline.run, self.runs, self.speakers)


@dataclass(frozen=True)
class Study:
    """All the runs in a report, in one group for each test set and perturbation."""

    keys: Sequence[str]  # The settings in which the runs differ.
    system_keys: Sequence[str]  # Those of `keys` that belong to a system, not to a test set.
    groups: Sequence[Group]
    baseline: str  # The name of the baseline system.
    margin: float
    failures: Sequence[Run] = ()  # The failed runs that are the latest of their job.
    failed_sets: Sequence[str] = ()  # The test sets on which every run failed.
    failed_models: Sequence[str] = ()  # The models whose every run failed.

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for group in self.groups for entry in group.entries]

    @cached_property
    def test_sets(self) -> list[Group]:
        """A group for each test set, with its runs under all perturbations."""
        merged: dict[str, Group] = {}
        for group in self.groups:
            name = group.material.test_set
            earlier = merged[name].entries if name in merged else []
            merged[name] = replace(
                group, material=Material(name), entries=[*earlier, *group.entries]
            )
        return list(merged.values())

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [entry.comparison for entry in self.entries if entry.comparison]

    @property
    def is_retimed(self) -> bool:
        return any(comparison.speedup_over == "turns" for comparison in self.comparisons)

    def scope_notes(self) -> list[str]:
        """Return a note for each test set whose results do not extend to other speakers."""
        notes = []
        for group in self.test_sets:
            if group.limited_scope:
                where = f" on {group.title}" if len(self.test_sets) > 1 else ""
                notes.append(f"The intervals{where} hold only for {group.limited_scope}.")
        return notes


def read_among(run: Run, among: Sequence[Run], speakers: Speakers | None) -> System:
    """Read a run's transcripts, scored as the runs in `among` are, and with their `speakers`."""
    system = read_system(run, among)
    return system.with_speakers(speakers) if speakers else system


def stored_rate(row: Row, metric: Metric) -> Rate:
    return {
        "wer": Rate(row["wer"], row["wer_low"], row["wer_high"]),
        "cer": Rate(row["cer"], row["cer_low"], row["cer_high"]),
        "mer": Rate(row["mer"], row["mer_low"], row["mer_high"]),
    }[metric]


def pareto_front(entries: Iterable[Entry]) -> list[Entry]:
    """Return the runs on the Pareto front of RTFx and error rate, fastest first.

    Runs that had failed requests, or were timed on a busy machine, are left out. So are streaming
    runs, whose speed depends on their chunks.
    """
    measured = [
        (entry.row["rtfx"], entry.error, entry)
        for entry in entries
        if entry.row["rtfx"] and entry.error is not None
        if not (entry.contended or entry.row["failed_requests"] or is_streaming(entry.row))
    ]
    front, lowest_error = [], np.inf
    for _, error, entry in sorted(measured, key=lambda point: (-point[0], point[1])):
        if error < lowest_error:
            front.append(entry)
            lowest_error = error
    return front
