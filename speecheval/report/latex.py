"""A table as LaTeX that needs booktabs alone, fits the text, and keeps users' text as text.

A table that is too wide gets a smaller font, then wrapped cells, and at last is set in parts.
TeX then picks a form with fewer parts wherever the line is long enough for it.
Widths are in ems of Computer Modern, which is wider than Times.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from speecheval.report.cells import MISSING, OTHER_MACHINE, SIGNIFICANT, Table
from speecheval.results.caveats import BUSY, CALIBRATED_ON_IT, MISSED_SPEECH, RAN_ELSEWHERE, UNSAFE

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, LaTeX would take [ or * for an argument.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
        "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}", "\u0394": r"$\Delta$", OTHER_MACHINE: r"\dag{}",
        BUSY: r"\ddag{}", UNSAFE: r"\S{}", CALIBRATED_ON_IT: r"\P{}",
        MISSING: r"\textendash{}", RAN_ELSEWHERE: r"$\|$", MISSED_SPEECH: r"$\diamond$",
    }
)  # fmt: skip
_EMS = {
    character: ems
    for ems, characters in {
        0.28: ".,:;![]il'|", 0.34: " fj", 0.4: "()rstI",
        0.5: f"0123456789acegoz/*?${RAN_ELSEWHERE}{MISSED_SPEECH}",
        0.56: f"bdhknpquvxy{MISSING}{OTHER_MACHINE}{BUSY}{UNSAFE}{CALIBRATED_ON_IT}",
        0.79: "ABCDEFGHJKLNOPQRSTUVXYZw+-=<>_&@",
    }.items()
    for character in characters
}  # fmt: skip
_WIDEST, _BOLD, _GAP = 1.03, 1.17, 0.9
# An indented line of the article class, at 10, 11 or 12 points, in each size of font.
_LINES = {"": 31.0, r"\footnotesize": 37.0, r"\scriptsize": 40.0}
# A table across a two-column page has a line this much longer.
_WIDE, _WIDE_LINE_EM = 1.4, 46
_LONGEST_WORD, _NARROWEST_NOTE = 9.0, 24.0
# The font and the narrowest column of text to try, in turn.
_STEPS = (("", 9.0), (r"\footnotesize", 9.0), (r"\scriptsize", 9.0), (r"\scriptsize", 6.5))


@dataclass(frozen=True)
class _Column:
    """`least` is its width with its cells wrapped, `body` with its heading alone, and `full`."""

    place: int
    least: float
    body: float
    full: float


def latex_text(text: str) -> str:
    # The braces keep -- and '' from being set as one character.
    return re.sub(r"([-',])(?=\1)", r"\1{}", " ".join(text.split()).translate(_ESCAPES))


def latex(table: Table) -> str:
    """Its notes are comments, for the caption."""
    body, parts = _set(table, 1)
    if parts > 1 and (wide := _set(table, _WIDE))[1] < parts:
        body = f"\\ifdim\\linewidth>{_WIDE_LINE_EM}em\n{wide[0]}\n\\else\n{body}\n\\fi"
    notes = (f"% {latex_text(note)}" for note in table.notes)
    return "\n".join([r"% Needs \usepackage{booktabs}.", *notes, body, ""])


def _set(table: Table, stretch: float) -> tuple[str, int]:
    """Return the table for a line that is `stretch` times the usual, and its number of parts."""

    def measure(narrowest: float) -> list[_Column]:
        return [_measure(table, place, narrowest) for place in range(len(table.headings))]

    def fits(size: str, narrowest: float) -> bool:
        widths = [column.least if size else column.full for column in measure(narrowest)]
        return _total(widths) <= stretch * _LINES[size]

    size, narrowest = next((each for each in _STEPS if fits(*each)), _STEPS[1])
    line = stretch * _LINES[size]
    parts = [_widen(table, part, line) for part in _split(measure(narrowest), table.leading, line)]
    body = [_tabular(table, part, line, size, part is parts[-1]) for part in parts]
    if body[1:]:
        body = [r"\begin{tabular}{@{}l@{}}", "\n\\\\ \\addlinespace\n".join(body), r"\end{tabular}"]
    start = rf"{{{size}\setlength{{\tabcolsep}}{{{_GAP / 2}em}}%"
    return "\n".join([start, *body]) + "}%", len(parts)


@lru_cache(maxsize=4096)
def _width(text: str, bold: bool = False) -> float:
    return sum(_EMS.get(character, _WIDEST) for character in text) * (_BOLD if bold else 1)


def _total(widths: Sequence[float]) -> float:
    return sum(widths) + _GAP * (len(widths) - 1)


def _pieces(text: str, is_figure: bool) -> list[str]:
    """Split where a line may break: a figure only before its interval."""
    return re.split(r"(?<= )(?=\[)" if is_figure else r"(?<=[ /_=-])", " ".join(text.split()))


def _measure(table: Table, place: int, narrowest: float) -> _Column:
    cells = {(r.cells[place].text, r.bold or r.cells[place].bold) for r in table.rows}
    heading, is_figure = table.headings[place], table.figures[place]
    body = max((_width(" ".join(text.split()), bold) for text, bold in cells), default=0)
    pieces = [_width(p.strip(), bold) for text, bold in cells for p in _pieces(text, is_figure)]
    least = min(max(pieces, default=0), _LONGEST_WORD) if is_figure else min(body, narrowest)
    words = min(max(_width(piece.strip()) for piece in _pieces(heading, False)), _LONGEST_WORD)
    return _Column(place, max(least, words), max(body, words), max(body, _width(heading)))


def _split(columns: Sequence[_Column], leading: int, line: float) -> Iterator[list[_Column]]:
    part = list(columns[:leading])
    for column in columns[leading:]:
        if part[leading:] and _total([each.least for each in (*part, column)]) > line:
            yield part
            part = list(columns[:leading])
        part.append(column)
    yield part


def _widen(table: Table, columns: Sequence[_Column], line: float) -> dict[int, float]:
    """Hand out the room that is left: first to what it keeps on one line, the cheapest first."""
    widths = {column.place: column.least for column in columns}

    def room() -> float:
        return line - _total(list(widths.values()))

    for column in sorted(columns, key=lambda c: (table.figures[c.place], c.body - c.least)):
        if not table.figures[column.place] or column.body - column.least <= room():
            widths[column.place] = min(column.body, column.least + room())
    for column in columns:
        if column.full - widths[column.place] <= room():
            widths[column.place] = column.full
    return widths


def _wrap(text: str, width: float, is_figure: bool = False, bold: bool = False) -> list[str]:
    def fits(line: str) -> bool:
        return _width(line.strip(), bold) <= width + 1e-9

    lines = [""]
    for piece in _pieces(text, is_figure):
        for part in [piece] if fits(piece) else piece:
            if fits(lines[-1] + part):
                lines[-1] += part
            else:
                lines.append(part)
    return lines


def _cell(text: str, width: float, is_figure: bool, bold: bool, heading: bool = False) -> str:
    is_number = is_figure and not heading
    lines = []
    for line in map(str.strip, _wrap(text, width, is_number, bold)):
        star = is_number and line.endswith(SIGNIFICANT)
        line = latex_text(line.removesuffix(SIGNIFICANT * star))
        line = line.replace("-", "$-$") if is_number else line
        lines.append((rf"\textbf{{{line}}}" if bold and line else line) + r"\rlap{$^*$}" * star)
    if not lines[1:]:
        return lines[0]
    start = (
        rf"\begin{{tabular}}[{'b' if heading else 't'}]{{@{{}}{'r' if is_figure else 'l'}@{{}}}}"
    )
    return start + r"\\".join(lines) + r"\end{tabular}"


def _tabular(table: Table, widths: dict[int, float], line: float, size: str, is_last: bool) -> str:
    across = min(line, max(_total(list(widths.values())), _NARROWEST_NOTE))

    def spanning(text: str, style: str) -> list[str]:
        start = rf"\multicolumn{{{len(widths)}}}{{@{{}}l@{{}}}}"
        return [rf"{start}{{{style} {latex_text(each)}}} \\" for each in _wrap(text, across / 1.05)]

    alignment = "".join("r" if table.figures[place] else "l" for place in widths)
    headings = (
        _cell(table.headings[p], w, table.figures[p], False, True) for p, w in widths.items()
    )
    lines = [
        rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
    ]
    for number, block in enumerate(table.blocks):
        lines += [
            r"\midrule",
            *(spanning(table.titles[number], r"\itshape") if table.titles else ()),
        ]
        for row in block:
            cells = [
                _cell(row.cells[p].text, width, table.figures[p], row.bold or row.cells[p].bold)
                for p, width in widths.items()
            ]
            is_tall = any(cell.startswith(r"\begin") for cell in cells)
            lines += [" & ".join(cells) + r" \\" + r" \addlinespace[0.3em]" * is_tall]
    lines += [r"\bottomrule" + r" \addlinespace[0.3em]" * bool(table.footnotes)]
    for note in table.footnotes if is_last else ():
        lines += spanning(note, size or r"\footnotesize")
    return "\n".join([*lines, r"\end{tabular}"])
