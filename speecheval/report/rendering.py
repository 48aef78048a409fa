"""A table as Markdown and as LaTeX, in which users' text stays text."""

import re
from collections.abc import Sequence

from tabulate import tabulate

from speecheval.report.table import OTHER_MACHINE, SEPARATE, Table
from speecheval.results.caveats import BUSY, UNSAFE

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, LaTeX would take [ or * for an argument.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
        "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}", "\u0394": r"$\Delta$", OTHER_MACHINE: r"\dag{}",
        BUSY: r"\ddag{}", UNSAFE: r"\S{}",
    }
)  # fmt: skip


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
        if note.startswith((OTHER_MACHINE, BUSY, UNSAFE, SEPARATE))
    ]
    return "\n".join([*lines, r"\end{tabular}", ""])
