"""Format a table as Markdown. Markup in names and transcripts is escaped."""

import re

from tabulate import tabulate

from speecheval.report.cells import ReportCell, Table


def markdown_text(text: str) -> str:
    """Escape Markdown syntax. An underscore inside a word, and `[1, 2]`, need no escaping."""
    text = re.sub(r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", text)
    return " ".join(text.split())


def markdown(table: Table) -> str:
    grid = tabulate(
        [[_cell(cell, row.bold or cell.bold) for cell in row.cells] for row in table.rows],
        headers=[markdown_text(heading) for heading in table.headings],
        tablefmt="pipe",
        disable_numparse=True,
        colalign=["right" if numeric else "left" for numeric in table.numeric],
    )
    return "\n\n".join([grid, *map(markdown_text, [*table.notes, *table.footnotes])]) + "\n"


def _cell(cell: ReportCell, bold: bool) -> str:
    text = markdown_text(cell.text)
    return f"**{text}**" if bold and text else text
