"""The paper's main table: systems in rows, test sets in columns, an average and a speed."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from speecheval.console import counted
from speecheval.io.csv_text import csv_text
from speecheval.report.cells import MISSING, SIGNIFICANT, Cell, Row, Table, with_placement_mark
from speecheval.report.grid import given_name
from speecheval.report.significance import ALPHA, holm, permutation_p_value, plain_average
from speecheval.report.study import Entry, Group, Rate, Study
from speecheval.report.table import pick_columns
from speecheval.report.wording import joined, percent, scored_units
from speecheval.results.caveats import accuracy_mark, mark_notes, speed_mark
from speecheval.results.failures import describe_failed
from speecheval.results.settings import format_setting

AVERAGE, _RTFX = "average", "rtfx"


def set_names(study: Study) -> list[str]:
    """Return the test sets that get a column, with those on which nothing ran."""
    left_out = {title for titles in _left_out(study).values() for title in titles}
    return [*(group.title for group in study.groups if group.title not in left_out), *study.unrun]


def left_out_notes(study: Study) -> list[str]:
    found = _left_out(study).items()
    return [f"Left out, {why}: {'; '.join(titles)}." for why, titles in found if titles]


def _left_out(study: Study) -> dict[str, list[str]]:
    """An average must count each test set once: whole if it ran so, or else its largest part."""

    def origin(group: Group) -> tuple[Any, ...]:
        run = next((e.run for e in group.entries if given_name(e.run)), group.baseline.run)
        place = run.row["data_hash" if run.row["data"] == "memory" else "data_path"]
        name = given_name(run) or (run.row["test_set"], place)
        return name, format_setting(run, "normalizer"), run.row["data_group_by"]

    def rank(group: Group) -> tuple[float, str]:
        size = group.baseline.run.row["utterances"] if group.is_partial else inf
        return size, max(entry.run.row["started_at"] for entry in group.entries)

    scored = [group for group in study.groups if group.baseline.error is not None]
    kept = {origin(group): group.title for group in sorted(scored, key=rank)}.values()
    return {
        "for a larger or newer run of the same set": [
            g.title for g in scored if g.title not in kept
        ],
        "with no references": [g.title for g in study.groups if g.baseline.error is None],
    }


def _share_data(groups: Collection[Group]) -> bool:
    """Tell whether two test sets have the same audio, as one corpus has grouped and ungrouped."""
    rows = [group.baseline.run.row for group in groups]
    groupings = defaultdict(set)
    for row in rows:
        groupings[row["data"], row["data_path"], row["data_split"]].add(row["data_group_by"])
    is_regrouped = any(len(columns) > 1 for columns in groupings.values())
    return is_regrouped or len({row["data_hash"] for row in rows}) < len(rows)


@dataclass(frozen=True)
class BySet:
    """`chosen` names the columns. The average is over the sets among them, or else over all."""

    study: Study
    chosen: Sequence[str] = ()

    @cached_property
    def sets(self) -> list[str]:
        every = set_names(self.study)
        return [name for name in self.chosen if name in every] or every

    @cached_property
    def _groups(self) -> dict[str, Group]:
        return {group.title: group for group in self.study.groups if group.title in self.sets}

    @cached_property
    def systems(self) -> dict[str, dict[str, Entry]]:
        """Each system's run on each set. The baseline comes first."""
        found: dict[str, dict[str, Entry]] = defaultdict(dict)
        for title, group in self._groups.items():
            for entry in group.entries:
                found[entry.label][title] = entry
        found |= {name: {} for name in self.study.absent if found and name not in found}
        return dict(sorted(found.items(), key=lambda item: item[0] != self.study.baseline))

    def rate(self, system: str, column: str) -> Rate:
        if column == AVERAGE:
            return plain_average([self.rate(system, name) for name in self.sets])
        entry = self.systems[system].get(column)
        return entry.rate if entry else Rate(None)

    def rtfx(self, system: str) -> float | None:
        """All the sets' audio over all their time."""
        rows = [entry.run.row for entry in self.systems[system].values()]
        if len(rows) < len(self.sets) or not all(row["rtf"] for row in rows):
            return None
        return sum(r["audio_s"] for r in rows) / sum(r["audio_s"] * r["rtf"] for r in rows)

    @cached_property
    def p_values(self) -> dict[tuple[str, str], float]:
        """Of each cell that can be compared with the baseline's, adjusted for their number."""
        found, served = {}, self.systems.get(self.study.baseline, {})
        for system, entries in self.systems.items():
            shares = []
            for title, entry in entries.items():
                if entry.differences and title in served:
                    added, length = entry.differences
                    found[system, title] = permutation_p_value(added)
                    shares.append(added / length)
            if len(shares) == len(self.sets) > 1:
                found[system, AVERAGE] = permutation_p_value(np.concatenate(shares))
        return holm(found)

    def table(self) -> Table:
        names = [name for name in self.chosen if name != "name"] or [*self.sets, AVERAGE, _RTFX]
        metrics = {title: group.metric.upper() for title, group in self._groups.items()}
        is_mixed = len(set(metrics.values())) > 1
        headings, figures, columns = ["name"], [False], [[Cell(name) for name in self.systems]]
        for name in names:
            if name in (*self.sets, AVERAGE, _RTFX):
                metric = f" ({metrics[name]})" if is_mixed and name in metrics else ""
                heading, is_figure = "RTFx" if name == _RTFX else name + metric, True
                cells = self._speeds() if name == _RTFX else self._errors(name)
            else:
                (column,) = pick_columns(self.study, [name], [*set_names(self.study), AVERAGE])
                heading, is_figure = column.heading, column.is_figure
                found = (
                    [column.cell(entry, self._groups[title]) for title, entry in entries.items()]
                    for entries in self.systems.values()
                )
                cells = [
                    Cell(joined(c.text for c in own), own[0].order if own else None)
                    for own in found
                ]
            headings, figures, columns = (
                [*headings, heading],
                [*figures, is_figure],
                [*columns, cells],
            )
        rows = [
            Row(with_placement_mark(cells, [entry.run.row for entry in entries.values()]))
            for cells, entries in zip(
                zip(*columns, strict=True), self.systems.values(), strict=True
            )
        ]
        notes = [
            f"{joined(metrics.values(), 'or')} in per cent, with the best in bold. The average is "
            f"the plain mean over {joined(self.sets)}, with its 95% interval. RTFx is their audio "
            "over their time.",
            *(f"No result: {describe_failed(run)}" for run in self.study.failures),
        ]
        return Table(headings, figures, [rows], notes, self._footnotes(rows))

    def _errors(self, column: str) -> list[Cell]:
        rates = {system: self.rate(system, column) for system in self.systems}
        known = [rate.value for rate in rates.values() if rate.value is not None]
        # Figures that print alike are all bold.
        best = percent(min(known), None, None) if known[1:] else None
        cells = []
        for system, (value, low, high) in rates.items():
            if value is None:
                cells.append(Cell(MISSING))
                continue
            entries = self.systems[system]
            rows = [e.run.row for title, e in entries.items() if column in (title, AVERAGE)]
            figure = percent(value, None, None)
            text = figure + SIGNIFICANT * (self.p_values.get((system, column), 1) < ALPHA)
            text += percent(value, low, high).removeprefix(figure) * (column == AVERAGE)
            cells.append(Cell(text + accuracy_mark(*rows), value, figure == best))
        return cells

    def _speeds(self) -> list[Cell]:
        speeds = {system: self.rtfx(system) for system in self.systems}
        marks = {
            system: max((speed_mark(entry.run.row) for entry in entries.values()), default="")
            for system, entries in self.systems.items()
        }
        quiet = [speed for system, speed in speeds.items() if speed and not marks[system]]
        best = max(quiet) if quiet[1:] and self._is_one_machine else None
        return [
            Cell(f"{speed:,.1f}{marks[system]}", speed, speed == best) if speed else Cell(MISSING)
            for system, speed in speeds.items()
        ]

    @cached_property
    def _is_one_machine(self) -> bool:
        entries = (entry for group in self._groups.values() for entry in group.entries)
        machines = {(m["host"], m["cpu"]) for m in (e.run.record["machine"] for e in entries)}
        return len(machines) == 1

    def _footnotes(self, rows: Sequence[Row]) -> list[str]:
        baseline, groups, notes = self.study.baseline, self._groups, []
        if self.p_values:
            notes += [
                f"{SIGNIFICANT} Differs from {baseline} at p < {ALPHA:g} in a paired permutation "
                f"test, with Holm's correction for {counted(len(self.p_values), 'comparison')}."
            ]
        if any(cell.text == MISSING for row in rows for cell in row.cells):
            notes += [f"{MISSING} No result. A row that lacks a test set has no average or RTFx."]
        lacking = [title for title in groups if title not in self.systems.get(baseline, ())]
        if lacking and len(self.systems) > 1:
            notes += [f"{baseline} did not run on {joined(lacking)}, so nothing is marked there."]
        for title, group in groups.items():
            row = group.baseline.run.row
            if group.is_partial:
                part = "a sample of" if row["data_sample_size"] else "the first"
                notes += [f"{title}: {part} {scored_units(row)}."]
        notes += left_out_notes(self.study)
        normalizers = defaultdict(list)
        for title, group in groups.items():
            normalizers[group.normalizer].append(title)
        if len(normalizers) > 1:
            uses = (f"{name} for {joined(titles)}" for name, titles in normalizers.items())
            notes += [f"Normalisers: {'; '.join(uses)}."]
        if _share_data(groups.values()):
            notes += ["Some columns share their data, so the average's interval is too narrow."]
        if not self._is_one_machine:
            notes += ["The runs were timed on different machines."]
        return notes + mark_notes(e.run.row for g in groups.values() for e in g.entries)

    def csv(self) -> str:
        """Rates are fractions, and a missing one is empty."""
        records = []
        for system, entries in self.systems.items():
            rates = {name: self.rate(system, name) for name in (*self.sets, AVERAGE)}
            record: dict[str, Any] = {"name": system}
            record |= {name: rate.value for name, rate in rates.items()}
            details: dict[str, Any] = {_RTFX: self.rtfx(system)}
            details |= {"is_baseline": system == self.study.baseline}
            for entry in entries.values():
                details |= {key: format_setting(entry.run, key) for key in self.study.system_keys}
            for name, rate in rates.items():
                figures = rate.low, rate.high, self.p_values.get((system, name))
                ends = (f"{name}_{end}" for end in ("low", "high", "p_value"))
                details |= dict(zip(ends, figures, strict=True))
            runs = [entry.run.row for entry in entries.values()]
            details["ran_elsewhere"] = joined(row["ran_elsewhere"] for row in runs)
            missed_s = [
                row["missed_speech_s"] for row in runs if row["missed_speech_s"] is not None
            ]
            details["missed_speech_s"] = sum(missed_s) if missed_s else None
            records.append(record | {k: v for k, v in details.items() if k not in record})
        return csv_text(records, list(records[0]))
