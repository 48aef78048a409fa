"""A table as data, before it becomes Markdown, LaTeX or HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from speecheval.results.caveats import RAN_ELSEWHERE, placement_mark
from speecheval.results.settings import format_value

OTHER_MACHINE, SIGNIFICANT, MISSING = "\u2020", "*", "\u2013"


@dataclass(frozen=True)
class Cell:
    """`order` is the number that the page sorts by, in a column of figures."""

    text: str
    order: float | None = None
    bold: bool = False


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    bold: bool = False


@dataclass(frozen=True)
class Table:
    """`figures` tells which columns hold numbers. Rows come in blocks, with a rule between.

    `notes` are for a caption, and `footnotes` must be seen wherever the table is. Blocks may have
    `titles`. The first `leading` columns are repeated if it is printed in parts.
    """

    headings: Sequence[str]
    figures: Sequence[bool]
    blocks: Sequence[Sequence[Row]]
    notes: Sequence[str] = ()
    footnotes: Sequence[str] = ()
    titles: Sequence[str] = ()
    leading: int = 1

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block]


def with_titles_as_column(table: Table) -> Table:
    """Markdown and a sortable page have no rows between blocks, so each row says its block."""
    if not table.titles:
        return table
    if not table.titles[1:]:
        return replace(table, titles=(), notes=[f"On {table.titles[0]}.", *table.notes])
    blocks = [
        [Row([Cell(title), *row.cells], row.bold) for row in block]
        for title, block in zip(table.titles, table.blocks, strict=True)
    ]
    headings, figures = ["test set", *table.headings], [False, *table.figures]
    return replace(table, headings=headings, figures=figures, blocks=blocks, titles=())


def with_placement_mark(cells: Sequence[Cell], runs: Sequence[Mapping[str, Any]]) -> list[Cell]:
    """Mark a row's first cell if part of its model ran elsewhere and no error rate says so."""
    first, *others = cells
    if not any(RAN_ELSEWHERE in cell.text for cell in cells):
        first = replace(first, text=first.text + max(map(placement_mark, runs), default=""))
    return [first, *others]


def plain_table(records: Sequence[Mapping[str, Any]]) -> Table:
    """Make a table of records whose keys are its headings."""
    headings = list(dict.fromkeys(key for record in records for key in record))
    values = [[record.get(key) for key in headings] for record in records]
    figures = [
        all(value is None or as_number(value) is not None for value in column)
        for column in zip(*values, strict=True)
    ]
    rows = [
        Row([Cell(str(v) if as_number(v) else format_value(v), as_number(v)) for v in row])
        for row in values
    ]
    return Table(headings, figures, [rows])


def as_number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None
