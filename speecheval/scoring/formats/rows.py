"""Transcripts in the rows of a table or of a JSON file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from speecheval.io.columns import Columns, file_text, seconds, skip_reason
from speecheval.io.ids import Place, default_ids
from speecheval.io.tables import BadRowError, Problem, Row
from speecheval.scoring.matching import Line
from speecheval.scoring.normalizers import UNSCORED

_REFERENCES_ALONE = ("reference", "ref", "ground_truth", "text_filepath")


def row_lines(
    path: Path, rows: Sequence[Row | Problem], columns: Columns, role: str
) -> Iterator[Line | Problem]:
    """Yield each row's `text` or its `hypothesis`, as `role` says."""
    names = _text_columns(path, rows, columns, role)
    places = {}
    for row in rows:
        if isinstance(row, Row) and not columns.label(row, "id") and columns.label(row, "audio"):
            # A time that cannot be read only makes two ids the same, which is reported.
            offset_s = None
            with suppress(BadRowError):
                offset_s = seconds(columns.value(row, "offset"), "offset")
            audio = Path(str(columns.label(row, "audio")).replace("\\", "/"))
            places[row.origin] = Place(audio, columns.label(row, "channel"), offset_s)
    ids = dict(zip(places, default_ids(list(places.values()), path.parent), strict=True))
    for row in rows:
        if isinstance(row, Problem):
            yield row
            continue
        name, text = columns.label(row, "id") or ids.get(row.origin), row.first(names)
        if not name or text is None or isinstance(text, list | dict | bool):
            yield Problem(row.origin, f"it has no {f'{role} ({names[0]})' if name else 'id'}")
            continue
        column = next(key for key in names if key in row.cells)
        try:
            content = file_text(column, text, path.parent)
        except BadRowError as error:
            yield Problem(row.origin, str(error))
            continue
        files: tuple[Path, ...] = ()
        if content is not None:
            cell = str(text).strip()
            text, files = content, (path.parent / cell, Path(cell))
        if role == "text" and skip_reason(row):
            text = UNSCORED
        speaker = columns.label(row, "speaker")
        yield Line(
            row.origin,
            name,
            str(text),
            speaker,
            meta=columns.further(row),
            files=files,
            column=column,
        )


def _text_columns(
    path: Path, rows: Sequence[Row | Problem], columns: Columns, role: str
) -> Sequence[str]:
    """Settle for the whole file where its text is, so that no reference passes for a hypothesis."""
    if role == "text":
        Columns({**columns.chosen, "hypothesis": None}, columns.key).require(path, rows, role)
        return columns.names(role)
    if not columns.chosen.get(role) and not columns.has(rows, role):
        for name in columns.names("text"):
            if name not in _REFERENCES_ALONE and Columns({role: name}, "").has(rows, role):
                return [name]
    Columns({role: columns.chosen.get(role)}, columns.key).require(path, rows, role)
    return columns.names(role)
