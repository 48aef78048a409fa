"""A table as Markdown, in which users' text stays text."""

import re

from tabulate import tabulate

from speecheval.report.cells import Table


def markdown_text(text: str) -> str:
    """Escape what Markdown would act on. An underscore inside a word and `[1, 2]` are safe."""
    text = re.sub(r"[\\`*<>|&$~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])", r"\\\g<0>", text)
    return " ".join(text.split())


def markdown(table: Table) -> str:
    rows = [
        [
            f"**{markdown_text(cell.text)}**"
            if (row.bold or cell.bold) and cell.text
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
    return "\n\n".join([grid, *map(markdown_text, [*table.notes, *table.footnotes])]) + "\n"
