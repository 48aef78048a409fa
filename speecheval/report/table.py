"""The report's table, and its rendering in Markdown, LaTeX and CSV."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from speecheval.report.settings import format_setting, format_value
from speecheval.report.study import Entry, Group, Study
from speecheval.report.wording import bounded, percent, points, speedup, wer_difference
from speecheval.results.csv_file import csv_text
from speecheval.results.store import setting

_OTHER_MACHINE = "\u2020"
_COMPARED = (
    "baseline", "wer_diff", "wer_diff_low", "wer_diff_high", "p_value", "changed", "speedup",
    "speedup_low", "speedup_high", "same_machine",
)  # fmt: skip
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, LaTeX would take [ or * for an argument.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
        "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}", "\u0394": r"$\Delta$", _OTHER_MACHINE: r"\dag{}",
    }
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
    figures = ["WER %", "RTFx", "p50 ms", "p95 ms", "speed-up", "\u0394WER"]
    counts = [
        all(isinstance(setting(e.run, key), int | float | None) for e in study.entries)
        for key in study.keys
    ]
    notes = [
        *study.findings(),
        "WER and \u0394WER, the difference from the baseline in points, have 95% intervals. The "
        f"margin is {points(study.margin)}. p50 and p95 are the latency of a batch.",
    ]
    if any(entry.comparison and not entry.comparison.same_machine for entry in study.entries):
        notes += [f"{_OTHER_MACHINE} Timed on another machine than its baseline."]
    return Table(
        ["run", *study.keys, *figures, "verdict"],
        [True, *counts, *[True] * len(figures), False],
        [[_row(entry, group, study.keys) for entry in group.entries] for group in study.groups],
        notes,
    )


def _row(entry: Entry, group: Group, keys: Sequence[str]) -> Row:
    row, against = entry.run.row, entry.comparison
    speeds = [row["rtfx"], entry.latency_ms(50), entry.latency_ms(95)]
    compared = [Cell("", 1), Cell("", 0), Cell("baseline")]
    if against:
        mark = "" if against.same_machine else f" {_OTHER_MACHINE}"
        compared = [
            Cell(speedup(against) + mark, against.speedup),
            Cell(wer_difference(against), against.wer_diff),
            Cell(against.verdict),
        ]
    cells = [
        Cell(str(entry.number), entry.number),
        *(Cell(format_setting(entry.run, key), _number(setting(entry.run, key))) for key in keys),
        Cell(percent(row["wer"], row["wer_low"], row["wer_high"]), row["wer"]),
        *(Cell(bounded(value, None, None, ",.1f"), value) for value in speeds),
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


def markdown_text(text: str) -> str:
    """Escape what Markdown would act on. An underscore inside a word and `[1, 2]` are safe."""
    text = re.sub(r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", text)
    return " ".join(text.split())


def markdown(table: Table) -> str:
    rows = [
        [
            f"**{markdown_text(cell.text)}**"
            if row.bold and cell.text
            else markdown_text(cell.text)
            for cell in row.cells
        ]
        for row in table.rows
    ]
    grid = tabulate(
        rows,
        [markdown_text(heading) for heading in table.headings],
        "pipe",
        disable_numparse=True,
        colalign=["right" if figure else "left" for figure in table.figures],
    )
    return "\n\n".join([grid, *map(markdown_text, table.notes)]) + "\n"


def latex_text(text: str) -> str:
    # The braces keep -- and '' from being set as one character.
    return re.sub(r"([-',])(?=\1)", r"\1{}", " ".join(text.split()).translate(_LATEX))


def latex(table: Table) -> str:
    """Return a `tabular` that needs booktabs alone. Its notes are comments, for the caption."""

    def line(texts: Sequence[str], figures: Sequence[bool], bold: bool = False) -> str:
        cells = [
            latex_text(text).replace("-", "$-$") if figure else latex_text(text)
            for text, figure in zip(texts, figures, strict=True)
        ]
        cells = [rf"\textbf{{{cell}}}" if bold and cell else cell for cell in cells]
        return " & ".join(cells) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {latex_text(note)}" for note in table.notes),
        rf"\begin{{tabular}}{{{''.join('r' if figure else 'l' for figure in table.figures)}}}",
        r"\toprule",
        line(table.headings, [False] * len(table.headings)),
    ]
    for block in table.blocks:
        lines += [r"\midrule"]
        lines += [line([c.text for c in row.cells], table.figures, row.bold) for row in block]
    lines += [r"\bottomrule"]
    lines += [
        rf"\multicolumn{{{len(table.headings)}}}{{l}}{{\footnotesize {latex_text(note)}}} \\"
        for note in table.notes
        if note.startswith(_OTHER_MACHINE)
    ]
    return "\n".join([*lines, r"\end{tabular}", ""])


def tidy_csv(study: Study) -> str:
    """One run to a row and one value to a column, unrounded, with rates as fractions."""
    records = [
        {
            "run": entry.number,
            "run_id": entry.run.id,
            **{key: _as_stored(entry, key) for key in study.keys},
            **{key: entry.run.row[key] for key in ("wer", "wer_low", "wer_high", "rtfx")},
            **{f"latency_p{p}_ms": entry.latency_ms(p) for p in (50, 95)},
            **{key: getattr(entry.comparison, key, None) for key in _COMPARED},
            "verdict": entry.comparison.verdict if entry.comparison else "baseline",
            "fastest_within": entry is group.fastest,
        }
        for group in study.groups
        for entry in group.entries
    ]
    return csv_text(records, list(records[0]))


def _as_stored(entry: Entry, key: str) -> Any:
    value = setting(entry.run, key)
    return value if isinstance(value, int | float) else format_value(value)
