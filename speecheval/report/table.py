"""The report's table, and the same figures as a tidy CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.report.settings import format_setting, format_value
from speecheval.report.study import Entry, Group, Study
from speecheval.report.wording import (
    bounded,
    disagreement,
    error_difference,
    percent,
    points,
    speedup,
)
from speecheval.results.caveats import BUSY, accuracy_mark, mark_notes, speed_mark
from speecheval.results.csv_file import csv_text
from speecheval.results.failures import describe_failed
from speecheval.results.selectors import setting

OTHER_MACHINE = "\u2020"
SEPARATE = "Speed-ups are from separate runs"
_COMPARED_IN_METRIC = (
    "error_diff", "error_diff_low", "error_diff_high", "better", "words_needed",
    "changed_normalized", "disagreement", "disagreement_low", "disagreement_high", "speedup_over",
    "speedup_reliable",
)  # fmt: skip
_COMPARED = (
    "baseline", "wer_diff", "wer_diff_low", "wer_diff_high", "p_value", "changed", "speedup",
    "speedup_low", "speedup_high", "same_machine",
)  # fmt: skip


@dataclass(frozen=True)
class Cell:
    """`order` is the number that the page sorts by, in a column of figures."""

    text: str
    order: float | None = None


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    bold: bool = False


@dataclass(frozen=True)
class Table:
    """`figures` tells which columns hold numbers. Rows come in blocks, with a rule between."""

    headings: Sequence[str]
    figures: Sequence[bool]
    blocks: Sequence[Sequence[Row]]
    notes: Sequence[str] = ()

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block]


def build_table(study: Study) -> Table:
    metrics = list(dict.fromkeys(group.metric.upper() for group in study.groups))
    name = "/".join(metrics)
    found = [each for group in study.groups for _, each in group.comparisons]
    disagrees = any(each.unlabelled for each in found)
    figures = [f"{name} %", "RTFx", "p50 ms", "p95 ms", "speed-up", f"\u0394{name}"]
    figures += ["disagreement %"] * disagrees
    counts = [
        all(isinstance(setting(e.run, key), int | float | None) for e in study.entries)
        for key in study.keys
    ]
    notes = [
        *study.findings(),
        *(f"No result: {describe_failed(run)}" for run in study.failures),
        f"{name} and \u0394{name}, the difference from the baseline in points, have 95% intervals. "
        f"The margin is {points(study.margin)}. p50 and p95 are the latency of a batch.",
    ]
    if any(each.speedup_over == "turns" for each in found):
        notes += ["Speed-ups were timed in turns, and have 95% intervals. RTFx is each run's own."]
    elif found:
        notes += [f"{SEPARATE}, between which the machine's own speed may have changed."]
    if not all(each.same_machine for each in found):
        notes += [f"{OTHER_MACHINE} Timed on another machine than its baseline."]
    busy_turns = [{"contention": 1.0}] * any(each.contended for each in found)
    notes += mark_notes([*(entry.run.row for entry in study.entries), *busy_turns])
    return Table(
        ["run", *study.keys, *figures, "verdict"],
        [True, *counts, *[True] * len(figures), False],
        [
            [
                _row(entry, group, study.keys, disagrees, bool(metrics[1:]))
                for entry in group.entries
            ]
            for group in study.groups
        ],
        notes,
    )


def _row(
    entry: Entry, group: Group, keys: Sequence[str], disagrees: bool, names_metric: bool
) -> Row:
    row, against = entry.run.row, entry.comparison
    speeds = [row["rtfx"], entry.latency_ms(50), entry.latency_ms(95)]
    compared = [Cell("", 1), Cell("", 0), *[Cell("", 0)] * disagrees, Cell("baseline")]
    if against:
        marks = f" {OTHER_MACHINE}" * (not against.same_machine) + f" {BUSY}" * against.contended
        compared = [
            Cell(speedup(against) + marks, against.speedup),
            Cell(error_difference(against), against.error_diff),
            *[Cell(disagreement(against), against.disagreement)] * disagrees,
            Cell(against.verdict + ", better" * against.better),
        ]
    error = f"{group.metric.upper()} " * names_metric + percent(entry.error, *entry.bounds)
    cells = [
        Cell(str(entry.number), entry.number),
        *(Cell(format_setting(entry.run, key), _number(setting(entry.run, key))) for key in keys),
        Cell(error + accuracy_mark(row), entry.error),
        *(Cell(bounded(value, None, None, ",.1f") + speed_mark(row), value) for value in speeds),
        *compared,
    ]
    return Row(cells, bold=entry is group.fastest and against is not None)


def plain_table(records: Sequence[Mapping[str, Any]]) -> Table:
    """Make a table of records whose keys are its headings."""
    headings = list(dict.fromkeys(key for record in records for key in record))
    values = [[record.get(key) for key in headings] for record in records]
    figures = [
        all(value is None or _number(value) is not None for value in column)
        for column in zip(*values, strict=True)
    ]
    rows = [
        Row([Cell(str(v) if _number(v) else format_value(v), _number(v)) for v in row])
        for row in values
    ]
    return Table(headings, figures, [rows])


def _number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None


def tidy_csv(study: Study) -> str:
    """One run to a row and one value to a column, unrounded, with rates as fractions."""
    records = [
        {
            "run": entry.number,
            "run_id": entry.run.id,
            **{key: _as_stored(entry, key) for key in study.keys},
            **entry.wer_columns,
            "rtfx": entry.run.row["rtfx"],
            **{f"latency_p{p}_ms": entry.latency_ms(p) for p in (50, 95)},
            **{key: getattr(entry.comparison, key, None) for key in _COMPARED},
            "verdict": entry.comparison.verdict if entry.comparison else "baseline",
            "fastest_within": entry is group.fastest,
            "metric": group.metric,
            **dict(
                zip(("error", "error_low", "error_high"), (entry.error, *entry.bounds), strict=True)
            ),
            **{key: getattr(entry.comparison, key, None) for key in _COMPARED_IN_METRIC},
            **{key: entry.run.row[key] for key in ("contention", "padding_safe")},
        }
        for group in study.groups
        for entry in group.entries
    ]
    return csv_text(records, list(records[0]))


def _as_stored(entry: Entry, key: str) -> Any:
    value = setting(entry.run, key)
    return value if isinstance(value, int | float) else format_value(value)
