"""A CSV file that many processes add to, and that is safe to open in a spreadsheet."""

import csv
import io
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from speecheval.errors import RequestError
from speecheval.io.files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_IDENTIFYING_COLUMNS = 3


def cell(value: Any) -> str:
    """Format a value. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return str(value)


def csv_text(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    return _lines([columns, *([cell(row.get(name)) for name in columns] for row in rows)])


def _lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@dataclass(frozen=True)
class ResultsCsv:
    """The second of `columns` is a row's id. `key` is the setting that names the file."""

    path: Path
    columns: Sequence[str]
    key: str = "output.csv"

    def check(self) -> None:
        """Refuse, before any work is done, a file that a row could not be added to."""
        self._read()
        with self._lock():
            if self.path.exists() and not os.access(self.path, os.W_OK):
                raise RequestError(f"{self.path} is read-only. Set {self.key} to another file.")

    def add(self, rows: Iterable[Mapping[str, Any]]) -> int:
        """Add the rows whose ids are not there yet, and return how many that was.

        Existing cells are kept as they are, under columns of any release. The file is replaced
        whole, so a reader or a kill never meets half a row.
        """
        with self._lock():
            header, *old = self._read()
            header += [name for name in self.columns if name not in header]
            id_column = self.columns[1]
            old = [cells + [""] * (len(header) - len(cells)) for cells in old]
            present = {cells[header.index(id_column)] for cells in old}
            new = [
                [cell(row.get(name)) for name in header]
                for row in rows
                if row[id_column] not in present
            ]
            write_atomically(self.path, _lines([header, *old, *new]))
        return len(new)

    def ids(self) -> set[str]:
        header, *rows = self._read()
        return {name for cells in rows for name in cells[header.index(self.columns[1]) :][:1]}

    def remove(self, ids: Collection[str]) -> None:
        with self._lock():
            header, *rows = self._read()
            place = header.index(self.columns[1])
            kept = [cells for cells in rows if not set(cells[place : place + 1]) & set(ids)]
            write_atomically(self.path, _lines([header, *kept]))

    @contextmanager
    def _lock(self) -> Iterator[None]:
        path = self.path.resolve()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(f".{path.name}.lock")):
                yield
        except OSError as error:
            raise RequestError(f"Cannot write {self.path}: {error.strerror}.") from error

    def _read(self) -> list[list[str]]:
        hint = f"It was left as it is. Move it, or set {self.key} to another file."
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as stream:
                rows = [cells for cells in csv.reader(stream, strict=True) if cells]
        except FileNotFoundError:
            rows = []
        except (OSError, UnicodeDecodeError, csv.Error) as error:
            raise RequestError(f"{self.path} cannot be read as CSV ({error}). {hint}") from error
        if not rows:
            return [list(self.columns)]
        if not set(self.columns[:_IDENTIFYING_COLUMNS]) <= set(rows[0]):
            raise RequestError(
                f"{self.path}:1: the header {','.join(rows[0])[:60]!r} is not speecheval's. {hint}"
            )
        for number, cells in enumerate(rows, 1):
            if len(cells) > len(rows[0]):
                raise RequestError(f"{self.path}: row {number} is wider than the header. {hint}")
        return rows
