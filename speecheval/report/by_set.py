"""The table by test set, which has a row for each system and a column for each test set.

Further columns give each system's average error rate and its RTFx. A test set has a column for each
of its perturbations, and no figure is pooled over different perturbations.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from speecheval.compare.significance import ALPHA, holm
from speecheval.compare.speedup import why_no_speedup
from speecheval.console import counted
from speecheval.errors import RequestError
from speecheval.io.csv_text import csv_text
from speecheval.report.averages import (
    AVERAGE,
    average_columns,
    by_perturbation,
    left_out_notes,
    plain_average,
    set_names,
    share_audio,
)
from speecheval.report.cells import (
    MISSING,
    SIGNIFICANT,
    ReportCell,
    ReportRow,
    Table,
    notes_of_shown_marks,
    with_placement_mark,
)
from speecheval.report.study import Entry, Group, Rate, Study
from speecheval.report.table import SPEED_COLUMNS, pick_columns, scenario_notes
from speecheval.results.caveats import BUSY, FAILED_REQUESTS, accuracy_mark, mark_notes
from speecheval.results.failures import describe_failed
from speecheval.results.formatting import describe_skipped, joined, percent, scored_units
from speecheval.results.scenarios import is_load_test
from speecheval.results.schema import Row
from speecheval.results.settings import format_setting
from speecheval.scoring.intervals.difference import average_p_value

_RTFX = "rtfx"


@dataclass(frozen=True)
class BySet:
    """The table by test set.

    `chosen` lists the columns to show. If some of these columns are test sets, the average error
    rate covers only those test sets.
    """

    study: Study
    chosen: Sequence[str] = ()

    @cached_property
    def sets(self) -> list[str]:
        titles = set_names(self.study)
        return [name for name in self.chosen if name in titles] or titles

    @cached_property
    def averages(self) -> dict[str, list[str]]:
        return average_columns(self.study, self.sets)

    @cached_property
    def columns(self) -> list[str]:
        """The names of the columns that the table shows after each system's name."""
        chosen = [name for name in self.chosen if name != "name"]
        has_rtfx = not all(is_load_test(entry.row) for entry in self.study.entries)
        return chosen or [*self.sets, *self.averages, *([_RTFX] if has_rtfx else [])]

    @cached_property
    def systems(self) -> dict[str, dict[str, Entry]]:
        """Each system's runs, by test set. The baseline system comes first."""
        systems: dict[str, dict[str, Entry]] = defaultdict(dict)
        for title, group in self._groups.items():
            for entry in group.entries:
                systems[entry.label][title] = entry
        if systems:
            for name in self.study.failed_models:
                systems.setdefault(name, {})
        return dict(sorted(systems.items(), key=lambda item: item[0] != self.study.baseline))

    @cached_property
    def p_values(self) -> dict[tuple[str, str], float]:
        """The Holm-adjusted p-value of each difference from the baseline, by system and column."""
        p_values = {}
        baseline_sets = self.systems.get(self.study.baseline, {})
        for system, entries in self.systems.items():
            tested = {}
            for title, entry in entries.items():
                p_value = entry.comparison.error_p_value if entry.comparison else None
                if p_value is not None and title in baseline_sets:
                    p_values[system, title] = p_value
                    if entry.units:
                        tested[title] = entry.units
            for column, titles in self.averages.items():
                if len(titles) > 1 and tested.keys() >= set(titles):
                    p_values[system, column] = average_p_value([tested[title] for title in titles])
        return holm(p_values)

    def rate(self, system: str, column: str) -> Rate:
        if column in self.averages:
            return plain_average([self.rate(system, title) for title in self.averages[column]])
        entry = self.systems[system].get(column)
        return entry.rate if entry else Rate(None)

    def rtfx(self, system: str) -> float | None:
        """Return a system's RTFx over `_timed_sets`: total audio duration over total time.

        Return None if the system has no timing on one of the test sets.
        """
        rows = self._rows(system, self._timed_sets)
        times_s = [row["audio_s"] * row["rtf"] for row in rows if row["rtf"]]
        if len(times_s) < len(self._timed_sets):
            return None
        return sum(row["audio_s"] for row in rows) / sum(times_s)

    def table(self) -> Table:
        if AVERAGE in self.columns and AVERAGE not in self.averages:
            raise RequestError(
                f"columns={AVERAGE} needs test sets with the same perturbation, because results "
                f"under different perturbations are not averaged. The sets are {joined(self.sets)}."
            )
        headings, numeric, columns = zip(*map(self._column, self.columns), strict=True)
        rows = [
            ReportRow(with_placement_mark([ReportCell(system), *cells], self._rows(system)))
            for system, *cells in zip(self.systems, *columns, strict=True)
        ]
        failures = [f"No result: {describe_failed(run)}" for run in self.study.failures]
        return Table(
            headings=["name", *headings],
            numeric=[False, *numeric],
            blocks=[rows],
            notes=[self._legend(), *failures],
            footnotes=self._footnotes(rows),
        )

    def csv(self) -> str:
        return csv_text(map(self._csv_row, self.systems), optional=["failed_requests"])

    @cached_property
    def _groups(self) -> dict[str, Group]:
        return {group.title: group for group in self.study.groups if group.title in self.sets}

    @cached_property
    def _shown_averages(self) -> dict[str, list[str]]:
        return {name: titles for name, titles in self.averages.items() if name in self.columns}

    @cached_property
    def _metrics(self) -> dict[str, str]:
        return {title: group.metric.upper() for title, group in self._groups.items()}

    @cached_property
    def _is_one_machine(self) -> bool:
        machines = [run.record["machine"] for group in self._groups.values() for run in group.runs]
        return len({(machine["host"], machine["cpu"]) for machine in machines}) == 1

    @cached_property
    def _timed_sets(self) -> list[str]:
        """The test sets that count in the RTFx: the clean ones, or the first perturbation's."""
        return next(iter(by_perturbation(self.study, self.sets).values()))

    @cached_property
    def _only_test_set(self) -> str | None:
        """The test set's title, if the columns are one test set under several perturbations."""
        names = {group.material.test_set for group in self._groups.values()}
        return names.pop() if len(names) == 1 and len(self._groups) == len(self.sets) > 1 else None

    def _rows(self, system: str, titles: Collection[str] = ()) -> list[Row]:
        """Return a system's rows on these test sets, or by default on all."""
        entries = self.systems[system]
        return [entries[title].row for title in titles or entries if title in entries]

    def _legend(self) -> str:
        where = f" on {self._only_test_set}" if self._only_test_set else ""
        text = f"{joined(self._metrics.values(), 'or')}{where} in per cent, with the best in bold."
        for column, titles in self._shown_averages.items():
            sets = joined(titles)
            text += f" The {column} is the unweighted mean over {sets}, with its 95% interval."
        if _RTFX not in self.columns:
            return text
        audio = "their audio"
        if self._timed_sets != self.sets:
            perturbation = next(iter(by_perturbation(self.study, self.sets)))
            audio = f"the audio with {perturbation}" if perturbation else "the clean audio"
        return f"{text} RTFx is the total duration of {audio} divided by the total processing time."

    def _column(self, name: str) -> tuple[str, bool, list[ReportCell]]:
        """Return a column's heading, whether it is numeric, and its cell for each system."""
        if name == _RTFX:
            return "RTFx", True, self._speed_cells()
        if name in (*self.sets, *self.averages):
            heading = name
            if self._only_test_set:
                heading = self._groups[name].material.perturbation or "clean"
            if name in self._metrics and len(set(self._metrics.values())) > 1:
                heading += f" ({self._metrics[name]})"
            return heading, True, self._error_cells(name)
        (column,) = pick_columns(self.study, [name], [*set_names(self.study), AVERAGE])
        merged = []
        for entries in self.systems.values():
            cells = [column.cell(entry, self._groups[title]) for title, entry in entries.items()]
            order = cells[0].order if cells else None
            merged.append(ReportCell(joined(cell.text or None for cell in cells), order))
        return column.heading, column.numeric, merged

    def _error_cells(self, column: str) -> list[ReportCell]:
        rates = {system: self.rate(system, column) for system in self.systems}
        values = [rate.value for rate in rates.values() if rate.value is not None]
        # The best rate is compared as text, so all the rates that print the same are bold.
        best = percent(min(values)) if len(values) > 1 else None
        cells = []
        for system, rate in rates.items():
            if rate.value is None:
                cells.append(ReportCell(MISSING))
                continue
            text = number = percent(rate.value)
            if self.p_values.get((system, column), 1) < ALPHA:
                text += SIGNIFICANT
            if column in self.averages:
                rows = self._rows(system, self.averages[column])
                text += percent(*rate).removeprefix(number) + accuracy_mark(*rows)
            else:
                text += accuracy_mark(self.systems[system][column].row)
            cells.append(ReportCell(text, rate.value, bold=number == best))
        return cells

    def _speed_cells(self) -> list[ReportCell]:
        speeds = {system: self.rtfx(system) for system in self.systems}
        busy = {
            system
            for system, entries in self.systems.items()
            if any(entry.contended for entry in entries.values())
        }
        failing = {
            system
            for system, entries in self.systems.items()
            if any(entry.row["failed_requests"] for entry in entries.values())
        }
        ranked = {s: speed for s, speed in speeds.items() if speed and s not in busy | failing}
        runs = [entry.run for system in ranked for entry in self.systems[system].values()]
        is_comparable = self._is_one_machine and not any(why_no_speedup(runs[0], r) for r in runs)
        best = max(ranked.values()) if len(ranked) > 1 and is_comparable else None
        cells = []
        for system, speed in speeds.items():
            if speed:
                mark = f" {BUSY}" if system in busy else ""
                mark += f" {FAILED_REQUESTS}" if system in failing else ""
                cells.append(ReportCell(f"{speed:,.1f}{mark}", speed, bold=speed == best))
            else:
                cells.append(
                    ReportCell("" if any(map(is_load_test, self._rows(system))) else MISSING)
                )
        return cells

    def _footnotes(self, rows: Sequence[ReportRow]) -> list[str]:
        baseline, groups = self.study.baseline, self._groups
        notes = []
        if self.p_values:
            notes.append(
                f"{SIGNIFICANT} Differs from {baseline} at p < {ALPHA:g} in a paired bootstrap "
                f"test, with Holm's correction for {counted(len(self.p_values), 'comparison')}."
            )
        if any(cell.text == MISSING for row in rows for cell in row.cells):
            totals = {"average": self._shown_averages, "RTFx": _RTFX in self.columns}
            shown = joined((name for name, is_shown in totals.items() if is_shown), "or")
            effect = f" A row that lacks a test set has no {shown}." if shown else ""
            notes.append(f"{MISSING} No result.{effect}")
        untested = [title for title in groups if title not in self.systems.get(baseline, ())]
        if untested and len(self.systems) > 1:
            notes.append(
                f"{baseline} did not run on {joined(untested)}, so no difference is tested there."
            )
        titles_by_normalizer = defaultdict(list)
        for title, group in groups.items():
            titles_by_normalizer[group.normalizer].append(title)
            if group.is_partial:
                part = "a sample of" if group.baseline.row["data_sample_size"] else "the first"
                size = scored_units(group.baseline.row)
                if (note := f"{group.material.test_set}: {part} {size}.") not in notes:
                    notes.append(note)
            if group.baseline.row["skipped"]:
                notes.append(f"{title}: {describe_skipped(group.baseline.row)}.")
        notes += left_out_notes(self.study) + self.study.scope_notes()
        if len(titles_by_normalizer) > 1:
            uses = (f"{name} for {joined(titles)}" for name, titles in titles_by_normalizer.items())
            notes.append(f"Normalisers: {'; '.join(uses)}.")
        averaged = [
            [group for title, group in groups.items() if title in titles]
            for titles in self._shown_averages.values()
        ]
        if any(map(share_audio, averaged)):
            notes.append("Some columns share their data, so the average's interval is too narrow.")
        if not self._is_one_machine and not SPEED_COLUMNS.isdisjoint(self.columns):
            notes.append("The runs were timed on different machines.")
        measured = [entry.row for each in groups.values() for entry in each.entries]
        notes += scenario_notes(measured, self.columns)
        return notes + notes_of_shown_marks(mark_notes(measured), rows)

    def _csv_row(self, system: str) -> dict[str, Any]:
        rates = {column: self.rate(system, column) for column in (*self.sets, *self.averages)}
        main = {"name": system, **{column: rate.value for column, rate in rates.items()}}
        details: dict[str, Any] = {
            _RTFX: self.rtfx(system),
            "is_baseline": system == self.study.baseline,
        }
        for entry in self.systems[system].values():
            details |= {key: format_setting(entry.run, key) for key in self.study.system_keys}
        for column, rate in rates.items():
            details[f"{column}_low"] = rate.low
            details[f"{column}_high"] = rate.high
            details[f"{column}_p_value"] = self.p_values.get((system, column))
        rows = self._rows(system)
        timed = self._rows(system, self._timed_sets)
        missed_s = [row["missed_speech_s"] for row in timed if row["missed_speech_s"] is not None]
        details["ran_elsewhere"] = joined(row["ran_elsewhere"] for row in rows)
        details["missed_speech_s"] = sum(missed_s) if missed_s else None
        failed = [row["failed_requests"] for row in rows if row["failed_requests"] is not None]
        details["failed_requests"] = sum(failed) if failed else None
        # If a test set is named like a column in `details`, the test set's error rate is kept.
        return main | {key: value for key, value in details.items() if key not in main}
