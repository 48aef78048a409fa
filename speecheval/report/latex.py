"""Format a table as LaTeX that fits the page and needs only the booktabs package.

A table that is too wide first gets a smaller font, then wrapped cells, and as a last resort is
split into parts. Widths are estimated in ems of Computer Modern, which is wider than Times.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from speecheval.report.cells import MISSING, OTHER_MACHINE, SIGNIFICANT, Table
from speecheval.results.caveats import (
    BUSY,
    CALIBRATED_ON_IT,
    FAILED_REQUESTS,
    MISSED_SPEECH,
    RAN_ELSEWHERE,
    UNSAFE,
    WITHOUT_LOAD,
)
from speecheval.results.scenarios import CLIENT_LIMITED, OWN_TIMES, QUEUE_GREW

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the \\ that ends a row, LaTeX would take [ or * for an argument.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "\u0394": r"$\Delta$",
        OTHER_MACHINE: r"\dag{}",
        BUSY: r"\ddag{}",
        UNSAFE: r"\S{}",
        CALIBRATED_ON_IT: r"\P{}",
        MISSING: r"\textendash{}",
        RAN_ELSEWHERE: r"$\|$",
        FAILED_REQUESTS: r"$\emptyset$",
        WITHOUT_LOAD: r"$\circ$",
        MISSED_SPEECH: r"$\diamond$",
        OWN_TIMES: r"$\approx$",
        QUEUE_GREW: r"$\uparrow$",
        CLIENT_LIMITED: r"$\bigtriangledown$",
    }
)
_CHARACTERS_BY_EM = {
    0.28: ".,:;![]il'|",
    0.34: " fj",
    0.4: "()rstI",
    0.5: f"0123456789acegoz/*?${RAN_ELSEWHERE}{MISSED_SPEECH}{FAILED_REQUESTS}{WITHOUT_LOAD}",
    0.56: f"bdhknpquvxy{MISSING}{OTHER_MACHINE}{BUSY}{UNSAFE}{CALIBRATED_ON_IT}",
    0.79: "ABCDEFGHJKLNOPQRSTUVXYZw+-=<>_&@",
}
_CHARACTER_EM = {each: em for em, characters in _CHARACTERS_BY_EM.items() for each in characters}
_OTHER_CHARACTER_EM = 1.03
_BOLD_FACTOR = 1.17
_COLUMN_GAP_EM = 0.9
_LONGEST_WORD_EM = 9.0
_NARROWEST_NOTE_EM = 24.0
# The length of an indented line in each font size, in the article class at 10, 11 or 12 points.
_LINE_EM = {"": 31.0, r"\footnotesize": 37.0, r"\scriptsize": 40.0}
# A line longer than _WIDE_LINE_EM is taken to span a two-column page, and to have room for
# _WIDE_FACTOR times the lengths in _LINE_EM.
_WIDE_LINE_EM = 46
_WIDE_FACTOR = 1.4
# The layouts to try, in order: a font size, and the width to which text columns may be wrapped.
_LAYOUTS = (("", 9.0), (r"\footnotesize", 9.0), (r"\scriptsize", 9.0), (r"\scriptsize", 6.5))
_SPLIT_LAYOUT = _LAYOUTS[1]
_EXTRA_SPACE = r" \addlinespace[0.3em]"


@dataclass(frozen=True)
class _ColumnWidths:
    """A column's widths in ems, for three degrees of line wrapping."""

    place: int  # The column's index in the table.
    least: float  # With the heading and the cells wrapped.
    body: float  # With only the heading wrapped.
    full: float  # With nothing wrapped.


def latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(_ESCAPES)
    # Empty braces stop LaTeX from setting -- or '' as one character.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def latex(table: Table) -> str:
    """Return the table as LaTeX, with its notes as comments that can be copied into a caption.

    A wide table is split into several tabulars. A second layout, as wide as a two-column page, is
    added if it needs fewer tabulars. TeX then picks the layout that suits the line width.
    """
    body, parts = _lay_out(table, line_factor=1)
    if parts > 1:
        wide_body, wide_parts = _lay_out(table, _WIDE_FACTOR)
        if wide_parts < parts:
            body = f"\\ifdim\\linewidth>{_WIDE_LINE_EM}em\n{wide_body}\n\\else\n{body}\n\\fi"
    notes = (f"% {latex_text(note)}" for note in table.notes)
    return "\n".join([r"% Needs \usepackage{booktabs}.", *notes, body, ""])


def _lay_out(table: Table, line_factor: float) -> tuple[str, int]:
    """Return the table's LaTeX, and the number of tabulars into which it was split to fit.

    The available width is `line_factor` times the text width of the article class.
    """

    def measure(narrowest: float) -> list[_ColumnWidths]:
        return [_measure(table, place, narrowest) for place in range(len(table.headings))]

    def fits(font: str, narrowest: float) -> bool:
        # Cells are wrapped only once the font has been made smaller.
        widths = [column.least if font else column.full for column in measure(narrowest)]
        return _total(widths) <= line_factor * _LINE_EM[font]

    font, narrowest = next((layout for layout in _LAYOUTS if fits(*layout)), _SPLIT_LAYOUT)
    line = line_factor * _LINE_EM[font]
    parts = list(_split(measure(narrowest), table.key_columns, line))
    tabulars = [
        _tabular(table, _widen(table, part, line), line=line, font=font, is_last=part is parts[-1])
        for part in parts
    ]
    body = "\n\\\\ \\addlinespace\n".join(tabulars)
    if len(parts) > 1:
        body = "\n".join([r"\begin{tabular}{@{}l@{}}", body, r"\end{tabular}"])
    start = rf"{{{font}\setlength{{\tabcolsep}}{{{_COLUMN_GAP_EM / 2}em}}%"
    return f"{start}\n{body}}}%", len(parts)


@lru_cache(maxsize=4096)
def _width(text: str, bold: bool = False) -> float:
    width = sum(_CHARACTER_EM.get(character, _OTHER_CHARACTER_EM) for character in text.strip())
    return width * _BOLD_FACTOR if bold else width


def _total(widths: Sequence[float]) -> float:
    return sum(widths) + _COLUMN_GAP_EM * (len(widths) - 1)


def _pieces(text: str, is_number: bool = False) -> list[str]:
    """Split a cell's text wherever a line may break.

    A numeric cell, such as `4.1 [3.9, 4.3]`, may break only before the bracket.
    """
    return re.split(r"(?<= )(?=\[)" if is_number else r"(?<=[ /_=-])", " ".join(text.split()))


def _measure(table: Table, place: int, narrowest: float) -> _ColumnWidths:
    cells = {(row.cells[place].text, row.bold or row.cells[place].bold) for row in table.rows}
    body = max((_width(" ".join(text.split()), bold) for text, bold in cells), default=0)
    if table.numeric[place]:
        pieces = [_width(piece, bold) for text, bold in cells for piece in _pieces(text, True)]
        least = min(max(pieces, default=0), _LONGEST_WORD_EM)
    else:
        least = min(body, narrowest)
    heading = table.headings[place]
    heading_word = min(max(map(_width, _pieces(heading))), _LONGEST_WORD_EM)
    return _ColumnWidths(
        place=place,
        least=max(least, heading_word),
        body=max(body, heading_word),
        full=max(body, _width(heading)),
    )


def _split(
    columns: Sequence[_ColumnWidths], key_columns: int, line: float
) -> Iterator[list[_ColumnWidths]]:
    """Split a wide table's columns into groups that each fit in a width of `line` ems.

    Every group repeats the first `key_columns` columns, which identify the rows.
    """
    part = list(columns[:key_columns])
    for column in columns[key_columns:]:
        if len(part) > key_columns and _total([each.least for each in (*part, column)]) > line:
            yield part
            part = list(columns[:key_columns])
        part.append(column)
    yield part


def _widen(table: Table, columns: Sequence[_ColumnWidths], line: float) -> dict[int, float]:
    """Return each column's width in ems, sharing out the spare width to avoid wrapping.

    Spare width goes first to wrapped text cells, then to wrapped numbers, and then to headings.
    """
    widths = {column.place: column.least for column in columns}

    def room() -> float:
        return line - _total(list(widths.values()))

    def priority(column: _ColumnWidths) -> tuple[bool, float]:
        return table.numeric[column.place], column.body - column.least

    for column in sorted(columns, key=priority):
        if not table.numeric[column.place] or column.body - column.least <= room():
            widths[column.place] = min(column.body, column.least + room())
    for column in columns:
        if column.full - widths[column.place] <= room():
            widths[column.place] = column.full
    return widths


def _wrap(text: str, width: float, *, is_number: bool = False, bold: bool = False) -> list[str]:
    def fits(line: str) -> bool:
        return _width(line, bold) <= width + 1e-9

    lines = [""]
    for piece in _pieces(text, is_number):
        # A piece that is too long for a line may break between any two characters.
        for part in [piece] if fits(piece) else list(piece):
            if fits(lines[-1] + part):
                lines[-1] += part
            else:
                lines.append(part)
    return lines


def _cell_lines(text: str, width: float, *, is_number: bool, bold: bool) -> list[str]:
    lines = []
    for line in map(str.strip, _wrap(text, width, is_number=is_number, bold=bold)):
        has_star = is_number and line.endswith(SIGNIFICANT)
        line = latex_text(line.removesuffix(SIGNIFICANT) if has_star else line)
        if is_number:
            line = line.replace("-", "$-$")
        if bold and line:
            line = rf"\textbf{{{line}}}"
        if has_star:
            line += r"\rlap{$^*$}"  # The star takes no width, so the digits stay aligned.
        lines.append(line)
    return lines


def _stack(lines: Sequence[str], *, horizontal: str, vertical: str) -> str:
    """Stack several lines in one cell. The alignments are LaTeX's letters, such as `r` and `t`."""
    if len(lines) == 1:
        return lines[0]
    start = rf"\begin{{tabular}}[{vertical}]{{@{{}}{horizontal}@{{}}}}"
    return start + r"\\".join(lines) + r"\end{tabular}"


def _tabular(
    table: Table, widths: dict[int, float], *, line: float, font: str, is_last: bool
) -> str:
    """Return one LaTeX tabular, with only the columns whose indices are keys of `widths`.

    A wide table is split into several tabulars, and only the last gets the footnotes.
    """
    alignments = {place: "r" if table.numeric[place] else "l" for place in widths}
    note_width = min(line, max(_total(list(widths.values())), _NARROWEST_NOTE_EM)) / 1.05

    def across_columns(text: str, style: str) -> list[str]:
        start = rf"\multicolumn{{{len(widths)}}}{{@{{}}l@{{}}}}"
        return [rf"{start}{{{style} {latex_text(each)}}} \\" for each in _wrap(text, note_width)]

    headings = []
    for place, width in widths.items():
        wrapped = _cell_lines(table.headings[place], width, is_number=False, bold=False)
        headings.append(_stack(wrapped, horizontal=alignments[place], vertical="b"))
    lines = [
        rf"\begin{{tabular}}{{@{{}}{''.join(alignments.values())}@{{}}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
    ]
    for number, block in enumerate(table.blocks):
        lines.append(r"\midrule")
        if table.titles:
            lines += across_columns(table.titles[number], r"\itshape")
        for row in block:
            cells, is_tall = [], False
            for place, width in widths.items():
                cell = row.cells[place]
                bold = row.bold or cell.bold
                wrapped = _cell_lines(cell.text, width, is_number=table.numeric[place], bold=bold)
                cells.append(_stack(wrapped, horizontal=alignments[place], vertical="t"))
                is_tall |= len(wrapped) > 1
            lines.append(" & ".join(cells) + r" \\" + (_EXTRA_SPACE if is_tall else ""))
    lines.append(r"\bottomrule" + (_EXTRA_SPACE if table.footnotes else ""))
    if is_last:
        for note in table.footnotes:
            lines += across_columns(note, font or r"\footnotesize")
    return "\n".join([*lines, r"\end{tabular}"])
