"""Read transcripts from the rows of a CSV, TSV or JSON file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from speecheval.io.columns import Columns, file_text, seconds, skip_reason
from speecheval.io.ids import Place, default_ids
from speecheval.io.tables import BadRowError, Problem, TableRow, convert_rows
from speecheval.scoring.formats.texts import Line
from speecheval.scoring.normalizers import UNSCORED

# Columns with these names never hold a hypothesis.
_REFERENCE_COLUMNS = ("reference", "ref", "ground_truth", "text_filepath")


def table_lines(
    path: Path, rows: Sequence[TableRow | Problem], *, columns: Columns, role: str
) -> Iterator[Line | Problem]:
    """Yield each row's reference (for `role="text"`) or hypothesis (for `role="hypothesis"`)."""
    names = _text_columns(path, rows, columns=columns, role=role)
    audio_ids = _ids_from_audio(rows, columns, path.parent)

    def line(row: TableRow) -> Line:
        name = columns.label(row, "id") or audio_ids.get(row.origin)
        if not name:
            raise BadRowError("it has no id")
        column = next((key for key in names if key in row.cells), names[0])
        cell = row.cells.get(column)
        if cell is None or isinstance(cell, list | dict | bool):
            raise BadRowError(f"it has no {role} ({names[0]})")
        content = file_text(column, cell, path.parent)
        text, files = str(cell), []
        if content is not None:
            text, files = content, [path.parent / text.strip(), Path(text.strip())]
        return Line(
            origin=row.origin,
            id=name,
            text=UNSCORED if role == "text" and skip_reason(row) else text,
            speaker=columns.label(row, "speaker"),
            meta=columns.further(row),
            files=files,
            column=column,
        )

    return convert_rows(rows, line)


def _ids_from_audio(
    rows: Sequence[TableRow | Problem], columns: Columns, folder: Path
) -> dict[str, str]:
    """Give each row that has no utterance id a default id, based on its audio file's name.

    The result is keyed by each row's `file:line`. The corpus readers name utterances the same way.
    """
    places = {}
    for row in rows:
        if (
            isinstance(row, TableRow)
            and not columns.label(row, "id")
            and columns.label(row, "audio")
        ):
            offset_s = None
            with suppress(BadRowError):  # At worst two ids are then equal, which is reported.
                offset_s = seconds(columns.value(row, "offset"), "offset")
            audio = Path(str(columns.label(row, "audio")).replace("\\", "/"))
            places[row.origin] = Place(audio, columns.label(row, "channel"), offset_s)
    return dict(zip(places, default_ids(list(places.values()), folder), strict=True))


def _text_columns(
    path: Path, rows: Sequence[TableRow | Problem], *, columns: Columns, role: str
) -> Sequence[str]:
    """Return the names of the columns that may hold the references, or the hypotheses.

    If a file has no hypothesis column, its hypotheses are read from a column such as `text`. The
    choice is made for the whole file and not per row, so that a row with a missing hypothesis is
    never scored against its own reference.
    """
    if role == "text":
        Columns({**columns.chosen, "hypothesis": None}, columns.key).require(path, rows, role)
        return columns.names(role)
    if not columns.chosen.get(role) and not columns.has(rows, role):
        for name in columns.names("text"):
            if name not in _REFERENCE_COLUMNS and Columns({role: name}, "").has(rows, role):
                return [name]
    Columns({role: columns.chosen.get(role)}, columns.key).require(path, rows, role)
    return columns.names(role)
