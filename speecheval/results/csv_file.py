"""A CSV file that many processes add to, and that is safe to open in a spreadsheet."""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.files import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_IDENTIFYING_COLUMNS, _FEWEST_OWN_COLUMNS, _TOP_LINES = 3, 12, 3
_ID_HEADER = re.compile(r"schema_version,(run_id|bench_id),")
# A decimal comma, a separator of thousands, or a fraction that was made a percentage.
_LOCAL_NUMBER = re.compile(r"-?\d[\d.]*(,[\d.,]+([eE][-+]?\d+)?%?|%)")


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
    body = ([cell(row.get(name)) for name in columns] for row in rows)
    return _lines([[*map(cell, columns)], *body])


def _lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@dataclass(frozen=True)
class ResultsCsv:
    """The second of `columns` is a row's id. `stored_rows` gives every row there is."""

    path: Path
    columns: Sequence[str]
    stored_rows: Callable[[], Iterable[Mapping[str, Any]]] = tuple

    def check(self) -> None:
        """Refuse, before any work is done, a file that a row could not be added to."""
        self._parse()
        with self._lock():
            if self.path.exists() and not os.access(self.path, os.W_OK):
                raise RequestError(f"{self.path} is read-only. Set output.csv to another file.")

    def add(self, rows: Iterable[Mapping[str, Any]]) -> int:
        """Add the rows whose ids are not there yet, and return how many that was.

        Existing cells are kept as they are, under columns of any release. The file is replaced
        whole, so a reader or a kill never meets half a row.
        """
        with self._lock():
            header, *old = self._read()
            id_column = self.columns[1]
            place, lacking = header.index(id_column), [n for n in self.columns if n not in header]
            old = [cells + [""] * (len(header) - len(cells)) for cells in old]
            # A column that was deleted, or that an earlier release lacked, is filled in again.
            stored = {row[id_column]: row for row in self.stored_rows()} if lacking else {}
            old = [
                cells + [cell(stored.get(cells[place], {}).get(n)) for n in lacking]
                for cells in old
            ]
            header, present = header + lacking, {cells[place] for cells in old}
            new = [
                [cell(row.get(name)) for name in header]
                for row in rows
                if row[id_column] not in present
            ]
            write_atomically(self.path, _lines([header, *old, *new]))
        return len(new)

    def ids(self) -> set[str]:
        header, *rows = self._parse() or [list(self.columns)]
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
        """Under the lock. A file that rows cannot join is kept under another name, and rebuilt."""
        if (rows := self._parse()) is not None:
            return rows
        copies = (self.path.with_stem(f"{self.path.stem}.saved-{number}") for number in count(1))
        copy = next(each for each in copies if not each.exists())
        write_atomically(copy, self.path.read_bytes())
        log.warning(
            "%s was saved by a spreadsheet in a format of its own. That file is now %s, and this "
            "one is rebuilt from the run folders.", self.path, copy,
        )  # fmt: skip
        stored = ([cell(row.get(name)) for name in self.columns] for row in self.stored_rows())
        return [list(self.columns), *stored]

    def _parse(self) -> list[list[str]] | None:
        """Return None for a file of ours whose separator, numbers or ids are not as we wrote."""
        hint = "It was left as it is. Move it, or set output.csv to another file."
        try:
            text = self.path.read_bytes().decode("utf-8-sig")
        except FileNotFoundError:
            text = ""
        except UnicodeDecodeError as error:
            raise RequestError(
                f"{self.path} is not UTF-8 text. It was left as it is. Save it as CSV in UTF-8, or "
                "move it away and run `speecheval report`, which rebuilds it from the run folders."
            ) from error
        except OSError as error:
            raise RequestError(f"Cannot read {self.path}: {error.strerror}. {hint}") from error
        if not text.strip():
            return [list(self.columns)]
        top = "\n".join(text.lstrip().splitlines()[:_TOP_LINES])
        names = set(re.split(r"""[\n\t,;"]""", top)) & set(self.columns)
        # results.csv and bench.csv share many columns, and differ in the name of their ids.
        if (ids := _ID_HEADER.match(top)) and ids[1] != self.columns[1]:
            raise RequestError(
                f"{self.path} has rows with a {ids[1]}, and cannot take one with a "
                f"{self.columns[1]}. {hint}"
            )
        if len(names) < _FEWEST_OWN_COLUMNS and not names >= set(
            self.columns[:_IDENTIFYING_COLUMNS]
        ):
            raise RequestError(
                f"{self.path}:1: the header {top.splitlines()[0][:60]!r} is not speecheval's. "
                + hint
            )
        try:
            header, *rows = (
                cells
                for cells in csv.reader(io.StringIO(text, newline=""), strict=True)
                if any(cells)
            )
        except csv.Error:
            return None
        own = [
            place for place, name in enumerate(header) if name in self.columns and name != "label"
        ]
        is_ours = self.columns[1] in header and all(
            len(cells) <= len(header)
            and not any(_LOCAL_NUMBER.fullmatch(cells[p]) for p in own if p < len(cells))
            for cells in rows
        )
        return [header, *rows] if is_ours else None
