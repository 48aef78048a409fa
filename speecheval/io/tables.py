"""Text files and tables as people save them. Every file that a user writes is read through here."""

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
from typing import Any

from speecheval.errors import RequestError

MAX_TEXT_BYTES = 2 * 1024**3
_SURROGATE = re.compile("[\ud800-\udfff]")
_SEPARATORS = ("\t", ",", ";", "|")
_LINES_ABOVE_HEADER = 20


@dataclass(frozen=True)
class Problem:
    """Something wrong with one row or file. `origin` is `file:line`."""

    origin: str
    reason: str
    id: str | None = None

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


class Excluded(Problem):
    """A row that the corpus itself asks to leave out. It is listed, and is no error."""


class BadRowError(Exception):
    """Raised while a row is read, and caught by its reader, which knows the row's origin."""


@dataclass(frozen=True)
class Row:
    """One record, with its column names in the form that `column_key` gives.

    `is_csv` says that a quoted cell may have run on over several lines.
    """

    origin: str
    cells: Mapping[str, Any]
    is_csv: bool = False

    def first(self, names: Sequence[str]) -> Any:
        """Return the cell under the first of `names` that this row has, or None."""
        return next((self.cells[name] for name in names if name in self.cells), None)


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def list_problems(heading: str, problems: Sequence[Problem], hint: str = "") -> RequestError:
    lines = [heading, *(f"  {problem}" for problem in problems), hint]
    return RequestError("\n".join(lines).rstrip())


def stream_lines(path: Path) -> Iterator[str]:
    """Yield UTF-8 lines with their ends, gzipped if the name says so. Any may begin with a BOM."""
    too_large = RequestError(f"{path} holds more than the limit of 2 GiB of text. Split it.")
    opener: Any = gzip.open if path.suffix == ".gz" else open
    try:
        if path.stat().st_size > (left := MAX_TEXT_BYTES):
            raise too_large
        with opener(path, "rt", encoding="utf-8", errors="surrogateescape") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(left + 1), ""), 1):
                if (left := left - len(line)) < 0:
                    raise too_large
                if "\0" in line or not (line.isascii() or is_unicode(line)):
                    raise RequestError(
                        f"{path}:{number}: this is not UTF-8 text. Save it as UTF-8."
                    )
                yield line.lstrip("\ufeff")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise RequestError(f"Cannot read {path}: {cause}.") from error


def is_unicode(text: str) -> bool:
    return not _SURROGATE.search(text)


def read_text(path: Path) -> str:
    return "".join(stream_lines(path))


def read_lines(path: Path) -> list[str]:
    # splitlines() would also break a transcript at U+2028 and its like.
    return read_text(path).split("\n")


def filled_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the origin and the stripped text of each line that holds anything."""
    for number, line in enumerate(stream_lines(path), 1):
        if line := line.strip():
            yield f"{path}:{number}", line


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
) -> Iterator[Row | Problem] | None:
    """Read JSON lines, a JSON document or a delimited table, told apart by content, lazily.

    A table's header is the first line that names one of `key_columns`, and one of `also` if any
    are given; with no such line the result is None. `quoted=False` takes quotation marks as text
    where tabs part the cells, unless the header has them too. Rows whose raw text fails `only`
    may be passed over unparsed.
    """
    head = list(islice(stream_lines(path), _LINES_ABOVE_HEADER))
    start = "".join(line[:100] for line in islice(filter(str.strip, stream_lines(path)), 2))
    if re.match(r"""\s*(\{\s*["'}]|\[\s*[{\]])""", start):
        return _json_rows(path, start.lstrip()[0] == "[", only)
    for number, line in enumerate(head, 1):
        separator = max(_SEPARATORS, key=line.count)
        header = [column_key(name.strip().strip('"')) for name in line.split(separator)]
        if set(header) & set(key_columns) and (not also or set(header) & set(also)):
            return _table_rows(path, number, header, separator, quoted or '"' in line, only)
    if any(re.match(r'\s*\{\s*"', line) for line in head):
        return _json_rows(path, False, only)
    return None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. The default parser would keep the last of two values for one key."""
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if repr(value) != repr(found[key]):
                raise BadRowError(f"it gives the key {key!r} twice, with different values")
    return found


_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _json_rows(
    path: Path, is_array: bool, only: Callable[[str], object]
) -> Iterator[Row | Problem]:
    first, *others = (line.strip() for line in islice(filter(str.strip, stream_lines(path)), 2))
    if is_array or not (others and first.endswith("}")):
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
            try:
                yield _json_row(f"{path}:{number}", _JSON.decode(line))
            except BadRowError as error:
                yield Problem(f"{path}:{number}", str(error))
            except (json.JSONDecodeError, RecursionError) as error:
                yield Problem(
                    f"{path}:{number}", f"not valid JSON ({getattr(error, 'msg', error)})"
                )


def _document_rows(path: Path, whole: Any) -> Iterator[Row | Problem]:
    if isinstance(whole, list):
        return (_json_row(f"{path}, item {number}", each) for number, each in enumerate(whole, 1))
    if whole and all(isinstance(each, dict) for each in whole.values()):
        # SpeechBrain keys its records by id.
        return (_json_row(f"{path}, {name}", {"id": name} | each) for name, each in whole.items())
    return iter([_json_row(f"{path}:1", whole)])


def _json_row(origin: str, item: object) -> Row | Problem:
    if not isinstance(item, dict):
        return Problem(origin, "not a JSON object")
    # pandas writes an empty cell as NaN, which differs even from itself.
    cells = [(column_key(key), value if value == value else None) for key, value in item.items()]
    try:
        return Row(origin, _without_repeats(cells))
    except BadRowError as error:
        return Problem(origin, str(error))


def _table_rows(
    path: Path,
    skip: int,
    header: list[str],
    separator: str,
    quoted: bool,
    only: Callable[[str], object],
) -> Iterator[Row | Problem]:
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        raise RequestError(f"{path}:{skip}: the header names the column {twice[0]!r} twice.")
    named = max(index for index, name in enumerate(header) if name) + 1
    # An editor that trims lines takes the tabs of empty last cells with it.
    needed = min(2, named) if separator == "\t" else named
    body = (line.removesuffix("\n") for line in islice(stream_lines(path), skip, None))
    is_csv = separator in ",;"
    records = _csv_cells(body, separator) if is_csv else _cells_by_line(body, separator, quoted)
    for number, cells in records:
        origin = f"{path}:{skip + number}"
        if isinstance(cells, str):
            yield Problem(origin, cells)
        elif not only(joined := "\t".join(cells)) or not joined.strip():
            continue
        elif len(cells) < needed or any(cell.strip() for cell in cells[named:]):
            yield Problem(
                origin,
                f"{len(cells)} cells under a header of {named} "
                f"(a cell that holds {separator!r} needs quotation marks)",
            )
        elif any(column_key(cell) != name for cell, name in zip(cells, header, strict=False)):
            yield Row(
                origin, dict(zip(header, map(str.strip, cells), strict=False)), separator in ",;"
            )


def _csv_cells(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str] | str]]:
    """CSV proper: a quoted cell may hold the separator and line ends."""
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
    """Tab and bar files: a row is a line, so a lone quotation mark swallows no later row."""
    for number, line in enumerate(lines, 1):
        cells = line.split(separator)
        if quoted:
            cells = [
                cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell
                for cell in cells
            ]
        yield number, cells
