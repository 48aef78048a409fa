"""Read the text files and tables that users supply: JSON, JSON lines, CSV and TSV."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from speecheval.errors import RequestError

MAX_TEXT_BYTES = 2 * 1024**3
_SURROGATE = re.compile("[\ud800-\udfff]")
_SEPARATORS = ("\t", ",", ";", "|")
_LINES_ABOVE_HEADER = 20


@dataclass(frozen=True)
class Problem:
    """A row or file that cannot be used, and the reason. `origin` is its `file:line`."""

    origin: str
    reason: str
    id: str | None = None

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


class BadRowError(Exception):
    """A row cannot be used. The row's reader catches this error and turns it into a Problem."""


@dataclass(frozen=True)
class TableRow:
    """One row of a table. The keys of `cells` are column names, normalised by `column_key`.

    `is_csv` marks a row of a CSV file, where a quoted cell can span several lines.
    """

    origin: str
    cells: Mapping[str, Any]
    is_csv: bool = False


class _HasOrigin(Protocol):
    @property
    def origin(self) -> str: ...


_Row = TypeVar("_Row", bound=_HasOrigin)
_Result = TypeVar("_Result")


def convert_rows(
    rows: Iterable[_Row | Problem], convert: Callable[[_Row], _Result]
) -> Iterator[_Result | Problem]:
    """Yield `convert(row)` for each row, or a Problem if that raises BadRowError.

    Items of `rows` that are already Problems are passed on unchanged.
    """
    for row in rows:
        try:
            yield row if isinstance(row, Problem) else convert(row)
        except BadRowError as error:
            yield Problem(row.origin, str(error))


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Normalise a column name, so that `Start Time` and `start-time` both become `start_time`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def is_missing(cell: object) -> bool:
    """Tell whether a cell is None or NaN. pandas writes an empty cell as NaN."""
    return cell is None or cell != cell


def list_problems(heading: str, problems: Sequence[Problem], hint: str = "") -> RequestError:
    lines = [heading, *(f"  {problem}" for problem in problems), hint]
    return RequestError("\n".join(lines).rstrip())


def stream_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, with their line ends. A `.gz` file is decompressed."""
    too_large = RequestError(f"{path} holds more than the limit of 2 GiB of text. Split it.")
    opener: Any = gzip.open if path.suffix == ".gz" else open
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise too_large
        characters = 0
        # With surrogateescape, invalid bytes can be reported with their line number.
        with opener(path, "rt", encoding="utf-8", errors="surrogateescape") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_TEXT_BYTES + 1), ""), 1):
                characters += len(line)
                if characters > MAX_TEXT_BYTES:
                    raise too_large
                if "\0" in line or not (line.isascii() or is_unicode(line)):
                    raise RequestError(
                        f"{path}:{number}: this is not UTF-8 text. Save it as UTF-8."
                    )
                yield line.lstrip("\ufeff")  # Concatenated files have a byte-order mark each.
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise RequestError(f"Cannot read {path}: {cause}.") from error


def is_unicode(text: str) -> bool:
    """Tell whether text is free of surrogates, and so can be written as UTF-8."""
    return not _SURROGATE.search(text)


def read_text(path: Path) -> str:
    return "".join(stream_lines(path))


def read_lines(path: Path) -> list[str]:
    # splitlines() would also split at characters such as U+2028, which can be part of the text.
    return read_text(path).split("\n")


def filled_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield `file:line` and the stripped text of each line that is not blank."""
    for number, line in enumerate(stream_lines(path), 1):
        if line.strip():
            yield f"{path}:{number}", line.strip()


def id_and_rest(line: str) -> tuple[str, str]:
    first, *rest = line.split(None, 1)
    return first, "".join(rest)


def read_records(
    path: Path,
    key_columns: Collection[str],
    *,
    also: Collection[str] = (),
    quoted: bool = True,
    only: Callable[[str], object] = bool,
) -> Iterator[TableRow | Problem] | None:
    """Return an iterator over a table's rows, or None if the file is not a table.

    The format (JSON lines, one JSON document, CSV or TSV) is detected from the content.

    - A CSV or TSV header needs a column from `key_columns`, plus one from a non-empty `also`.
    - `quoted=False` reads quotation marks in a TSV file as text, unless the header is quoted.
    - `only` saves parsing time: a row may be skipped if `only(raw_text)` is false.
    """
    head = list(islice(stream_lines(path), _LINES_ABOVE_HEADER))
    start = "".join(line[:100] for line in _first_two_lines(path))
    if re.match(r"""\s*(\{\s*["'}]|\[\s*[{\]])""", start):
        return _json_rows(path, only, is_array=start.lstrip().startswith("["))
    for number, line in enumerate(head, 1):
        separator = max(_SEPARATORS, key=line.count)
        names = [column_key(name.strip().strip('"')) for name in line.split(separator)]
        if set(names) & set(key_columns) and (not also or set(names) & set(also)):
            header = _Header(number, names, separator, quoted=quoted or '"' in line)
            return _delimited_rows(path, header, only)
    if any(re.match(r'\s*\{\s*"', line) for line in head):
        return _json_rows(path, only, is_array=False)
    return None


def _first_two_lines(path: Path) -> list[str]:
    return list(islice(filter(str.strip, stream_lines(path)), 2))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from a JSON object's pairs, and refuse a key that has two different values."""
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if repr(value) != repr(found[key]):
                raise BadRowError(f"it gives the key {key!r} twice, with different values")
    return found


_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _json_rows(
    path: Path, only: Callable[[str], object], *, is_array: bool
) -> Iterator[TableRow | Problem]:
    lines = _first_two_lines(path)
    looks_like_json_lines = len(lines) == 2 and lines[0].strip().endswith("}")
    if is_array or not looks_like_json_lines:
        try:
            yield from _document_rows(path, _JSON.decode(read_text(path)))
            return
        except BadRowError as error:
            raise RequestError(f"{path} cannot be read: {error}.") from error
        except (json.JSONDecodeError, RecursionError) as error:
            if is_array:
                raise RequestError(f"{path} is not a valid JSON array: {error}.") from error
    for number, line in enumerate(stream_lines(path), 1):
        if only(line) and line.strip():
            origin = f"{path}:{number}"
            try:
                yield _json_row(origin, _JSON.decode(line))
            except BadRowError as error:
                yield Problem(origin, str(error))
            except (json.JSONDecodeError, RecursionError) as error:
                yield Problem(origin, f"not valid JSON ({getattr(error, 'msg', error)})")


def _document_rows(path: Path, whole: Any) -> Iterator[TableRow | Problem]:
    if isinstance(whole, list):
        return (_json_row(f"{path}, item {number}", each) for number, each in enumerate(whole, 1))
    if whole and all(isinstance(each, dict) for each in whole.values()):
        # SpeechBrain keys its records by id.
        return (_json_row(f"{path}, {name}", {"id": name} | each) for name, each in whole.items())
    return iter([_json_row(f"{path}:1", whole)])


def _json_row(origin: str, item: object) -> TableRow | Problem:
    if not isinstance(item, dict):
        return Problem(origin, "not a JSON object")
    cells = [(column_key(key), None if is_missing(value) else value) for key, value in item.items()]
    try:
        return TableRow(origin, _without_repeats(cells))
    except BadRowError as error:
        return Problem(origin, str(error))


class _Header(NamedTuple):
    line_number: int
    names: list[str]
    separator: str
    quoted: bool


def _delimited_rows(
    path: Path, header: _Header, only: Callable[[str], object]
) -> Iterator[TableRow | Problem]:
    header_line, names, separator, quoted = header
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise RequestError(f"{path}:{header_line}: the header names the column {twice[0]!r} twice.")
    width = max(index for index, name in enumerate(names) if name) + 1
    # An editor that trims trailing whitespace removes the empty last cells of a TSV row.
    least_width = min(2, width) if separator == "\t" else width
    body = (line.removesuffix("\n") for line in islice(stream_lines(path), header_line, None))
    is_csv = separator in ",;"
    records = _csv_cells(body, separator) if is_csv else _cells_by_line(body, separator, quoted)
    for number, cells in records:
        origin = f"{path}:{header_line + number}"
        if isinstance(cells, str):
            yield Problem(origin, cells)
        elif not only("\t".join(cells)) or not any(map(str.strip, cells)):
            continue
        elif len(cells) < least_width or any(map(str.strip, cells[width:])):
            yield Problem(
                origin,
                f"{len(cells)} cells under a header of {width} "
                f"(a cell that holds {separator!r} needs quotation marks)",
            )
        # Concatenated files repeat the header, which is not a row.
        elif any(column_key(cell) != name for cell, name in zip(cells, names, strict=False)):
            yield TableRow(origin, dict(zip(names, map(str.strip, cells), strict=False)), is_csv)


def _csv_cells(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str] | str]]:
    """Yield `(line number, cells)` for each CSV row, or `(line number, error)` for a bad row."""
    csv.field_size_limit(MAX_TEXT_BYTES - 1)
    source = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield number, f"a quotation mark is out of place or never closed ({error})"


def _cells_by_line(
    lines: Iterable[str], separator: str, quoted: bool
) -> Iterator[tuple[int, list[str] | str]]:
    """Yield each line's number and cells. Unlike in CSV, a quoted cell never spans lines."""
    for number, line in enumerate(lines, 1):
        cells = line.split(separator)
        if quoted:
            cells = [
                cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell
                for cell in cells
            ]
        yield number, cells
