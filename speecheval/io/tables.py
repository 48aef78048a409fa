"""Text files and tables as people save them. Every file that a user writes is read through here."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from speecheval.errors import RequestError

MAX_TEXT_BYTES = 2 * 1024**3
_BLOCK_BYTES = 1 << 16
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


class BadRowError(Exception):
    """Raised while a row is read, and caught by its reader, which knows the row's origin."""


@dataclass(frozen=True)
class Row:
    """One record, with its column names in the form that `column_key` gives."""

    origin: str
    cells: Mapping[str, Any]

    def first(self, names: Sequence[str]) -> Any:
        """Return the cell under the first of `names` that this row has, or None."""
        return next((self.cells[name] for name in names if name in self.cells), None)


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def list_problems(heading: str, problems: Sequence[Problem], hint: str = "") -> RequestError:
    lines = [heading, *(f"  {problem}" for problem in problems), hint]
    return RequestError("\n".join(lines).rstrip())


def read_text(path: Path) -> str:
    """Read UTF-8, with or without a byte-order mark, gzipped if the name says so."""
    try:
        content, size = bytearray(), path.stat().st_size
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            while size <= MAX_TEXT_BYTES and (block := stream.read(_BLOCK_BYTES)):
                content += block
                size = len(content)
        if size > MAX_TEXT_BYTES:
            raise RequestError(f"{path} holds more than the limit of 2 GiB of text. Split it.")
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RequestError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise RequestError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from error
    if "\0" in text:
        raise RequestError(f"{path}: this is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[str]:
    # splitlines() would also break a transcript at U+2028 and its like.
    return read_text(path).split("\n")


def filled_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the origin and the stripped text of each line that holds anything."""
    for number, line in enumerate(read_lines(path), 1):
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
) -> list[Row | Problem] | None:
    """Read JSON lines, a JSON array or a delimited table, told apart by content.

    A table's header is the first line that names one of `key_columns`, and one of `also` if any
    are given; with no such line the result is None. `quoted=False` takes quotation marks as text
    where tabs part the cells.
    """
    text = read_text(path)
    if re.match(r"""\s*(\{\s*["'}]|\[\s*[{\]])""", text):
        return list(_json_rows(path, text))
    lines = text.split("\n")
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        separator = max(_SEPARATORS, key=line.count)
        header = [column_key(name.strip().strip('"')) for name in line.split(separator)]
        if set(header) & set(key_columns) and (not also or set(header) & set(also)):
            return list(_table_rows(path, lines, number + 1, header, separator, quoted))
    if re.search(r'^\s*\{\s*"', text, re.MULTILINE):
        return list(_json_rows(path, text))
    return None


def _json_rows(path: Path, text: str) -> Iterator[Row | Problem]:
    try:
        whole = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        if text.lstrip().startswith("["):
            raise RequestError(f"{path} is not a valid JSON array: {error}.") from error
    else:
        for number, item in enumerate(whole if isinstance(whole, list) else [whole], 1):
            yield _json_row(f"{path}, item {number}" if item is not whole else f"{path}:1", item)
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield _json_row(f"{path}:{number}", json.loads(line))
            except (json.JSONDecodeError, RecursionError) as error:
                yield Problem(
                    f"{path}:{number}", f"not valid JSON ({getattr(error, 'msg', error)})"
                )


def _json_row(origin: str, item: object) -> Row | Problem:
    if not isinstance(item, dict):
        return Problem(origin, "not a JSON object")
    return Row(origin, {column_key(name): value for name, value in item.items()})


def _table_rows(
    path: Path, lines: list[str], skip: int, header: list[str], separator: str, quoted: bool
) -> Iterator[Row | Problem]:
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        raise RequestError(f"{path}:{skip}: the header names the column {twice[0]!r} twice.")
    named = max(index for index, name in enumerate(header) if name) + 1
    # An editor that trims lines takes the tabs of empty last cells with it.
    needed = min(2, named) if separator == "\t" else named
    body = lines[skip:]
    is_csv = separator in ",;"
    records = _csv_cells(body, separator) if is_csv else _cells_by_line(body, separator, quoted)
    for number, cells in records:
        origin = f"{path}:{skip + number}"
        if isinstance(cells, str):
            yield Problem(origin, cells)
        elif not any(cell.strip() for cell in cells):
            continue
        elif len(cells) < needed or any(cell.strip() for cell in cells[named:]):
            yield Problem(
                origin,
                f"{len(cells)} cells under a header of {named} "
                f"(a cell that holds {separator!r} needs quotation marks)",
            )
        elif any(column_key(cell) != name for cell, name in zip(cells, header, strict=False)):
            yield Row(origin, dict(zip(header, map(str.strip, cells), strict=False)))


def _csv_cells(lines: list[str], separator: str) -> Iterator[tuple[int, list[str] | str]]:
    """CSV proper: a quoted cell may hold the separator and line ends."""
    csv.field_size_limit(MAX_TEXT_BYTES - 1)
    source = io.StringIO("\n".join(line.rstrip(" ") for line in lines))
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
    lines: list[str], separator: str, quoted: bool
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
