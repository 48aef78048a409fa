"""Recognise columns of times under less common names, such as `Start (ms)` or `endTime`."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.columns import Columns, present_columns, seconds
from speecheval.io.tables import BadRowError, Problem, TableRow

_ROLE_WORDS = {
    "offset": "start|begin|beginning|onset|offset|from|t0|tmin|xmin",
    "end": "end|stop|finish|until|to|t1|tmax|xmax",
    "duration": "duration|dur",
}
_UNITS_S = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|millis|milliseconds?": 1e-3,
    "us|microseconds?": 1e-6,
    "mins|minutes?": 60.0,
}
# Converting these units needs a sample or frame rate, which a table does not state.
_COUNTS = "samples?|frames?|idx|index"
_FILLER = "(?:time|timestamp|ts|t|audio|segment|seg|utterance|utt|clip|in|at)*"
# Column names that certainly mean an offset, an end or a duration, once punctuation is removed.
_ROLE_NAMES = {
    role: re.compile(rf"{_FILLER}(?:{words}){_FILLER}(?:{'|'.join(_UNITS_S)})?")
    for role, words in _ROLE_WORDS.items()
}
# Names that only suggest times.
_TIME_LIKE = re.compile(
    rf"(?<![a-z])({_ROLE_WORDS['offset']}|{_ROLE_WORDS['end']}|times|timestamps|span)(?![a-z])"
    r"|^(start|begin|end|stop)|^(timestamp|segment)$"
)
_CLOCK = re.compile(r"\d+:\d\d:\d\d[.,:]\d+")
_ROWS_EXAMINED = 100


def find_time_columns(
    source: Path | str, rows: Sequence[TableRow | Problem], columns: Columns, *, shared: bool
) -> Columns:
    """Return `columns` plus the table's start, end and duration columns, found by their names.

    Warn about a column that seems to hold times in an unknown format. Raise instead if the column
    seems to count samples or frames, or if `shared` is set. `shared` means that several rows name
    the same audio file, so the rows are probably segments and need their times.
    """
    if columns.chosen.get("offset") == "":
        unnamed = [role for role in ("end", "duration") if columns.chosen.get(role) is None]
        return columns.choose(dict.fromkeys(unnamed, ""))
    sample = [row for row in rows[:_ROWS_EXAMINED] if isinstance(row, TableRow)]
    unused = [
        name
        for name in present_columns(rows)
        if name not in columns.all_names
        and any(re.search(r"\d", str(row.cells.get(name))) for row in sample)
    ]
    for role in _ROLE_NAMES:
        is_open = columns.chosen.get(role) is None and not columns.has(rows, role)
        # Without a start, a duration only describes the whole file.
        if is_open and (role != "duration" or columns.has(rows, "offset")):
            found = [name for name in unused if time_role(name) == role]
            if len(found) == 1 and _column_seconds(sample, found[0]):
                log.info("Taking the column %s for %s.%s.", found[0], columns.key, role)
                columns = columns.choose({role: found[0]})
                unused.remove(found[0])
    start = next((name for name in columns.names("offset") if name in present_columns(rows)), None)
    has_end = any(columns.has(rows, r) or columns.chosen.get(r) == "" for r in ("end", "duration"))
    if start and has_end:
        return columns
    doubtful = [name for name in unused if _looks_like_times(sample, name, has_start=bool(start))]
    if shared and not doubtful:
        doubtful = _ordered_pairs(sample, unused, start)
    if doubtful:
        message = (
            f"{source} may have times in {', '.join(doubtful)}, but their form is not known. If "
            f"they are seconds, name them with {columns.key}.offset and {columns.key}.end. "
            f"Otherwise convert them to seconds, or set {columns.key}.offset= to use whole files."
        )
        if shared or any(re.search(_COUNTS, name) for name in doubtful):
            raise RequestError(message)
        log.warning("%s", message)
    elif shared:
        _require_both_ends(source, [row for row in rows if isinstance(row, TableRow)], columns)
    return columns


def _looks_like_times(rows: Sequence[TableRow], name: str, *, has_start: bool) -> bool:
    if _TIME_LIKE.search(name) and "date" not in name:
        return True
    if has_start and name.endswith(("len", "length")):
        return True
    return any(_CLOCK.fullmatch(str(row.cells.get(name))) for row in rows)


def _ordered_pairs(rows: Sequence[TableRow], names: Sequence[str], start: str | None) -> list[str]:
    """Return the columns in `names` whose values suggest that they are start or end times.

    Two columns look like a start and an end if the first is less than the second in every row.
    `start` names the start column, if that is already known.
    """
    ends = {name: _column_seconds(rows, name) for name in names}
    starts = {start: _column_seconds(rows, start)} if start else ends
    pairs = [(a, b) for a in starts for b in ends if _precedes(starts[a], ends[b])]
    return [name for name in names if any(name in pair for pair in pairs)]


def _precedes(starts: Mapping[int, float], ends: Mapping[int, float]) -> bool:
    both = starts.keys() & ends.keys()
    return len({starts[row] for row in both}) > 1 and all(starts[row] < ends[row] for row in both)


def _column_seconds(rows: Sequence[TableRow], name: str) -> dict[int, float]:
    """Return a column's values in seconds, by row index, skipping cells that are not times."""
    values = (seconds_or_none(row.cells.get(name)) for row in rows)
    return {index: value for index, value in enumerate(values) if value is not None}


def seconds_or_none(cell: object) -> float | None:
    try:
        return seconds(cell, "time")
    except BadRowError:
        return None


def _require_both_ends(source: Path | str, rows: Sequence[TableRow], columns: Columns) -> None:
    """Refuse a table whose segments have starts but no ends, or ends but no starts."""
    timed = [row for row in rows if columns.label(row, "offset")]
    references = {(columns.source(row), columns.label(row, "text")) for row in timed}
    if len(references) > len(set(map(columns.source, timed))):
        raise RequestError(
            f"{source} says where its segments start, but not where they end. Name that column "
            f"with {columns.key}.end or {columns.key}.duration, or set {columns.key}.end= to let "
            "each segment run to the end of its file."
        )
    if not timed and any(columns.label(row, "end") for row in rows):
        raise RequestError(
            f"{source} says where its segments end, but not where they start. Name that column "
            f"with {columns.key}.offset, or set {columns.key}.offset= to use whole files."
        )


@lru_cache(maxsize=1024)
def time_role(name: str) -> str | None:
    """Return the kind of time that a column's name implies: `offset`, `end`, `duration` or None."""
    plain = re.sub(r"[\W_]", "", name)
    return next((role for role, pattern in _ROLE_NAMES.items() if pattern.fullmatch(plain)), None)


def read_time(row: TableRow, name: str, role: str) -> float | None:
    """Return a row's time in the column `name`, in seconds. A name like `end_ms` sets the unit."""
    value = seconds(row.cells[name], role)
    return value if value is None or ":" in str(row.cells[name]) else value * _unit_s(name)


@lru_cache(maxsize=64)
def _unit_s(name: str) -> float:
    plain = re.sub(r"[\W_]+", " ", name).strip()
    before = rf"(?: |{'|'.join(_ROLE_WORDS.values())}|time)"
    if re.search(rf"{before}({_COUNTS})$", plain):
        raise BadRowError(f"its {name} counts samples or frames. Convert the column to seconds")
    units = (scale for unit, scale in _UNITS_S.items() if re.search(rf"{before}({unit})$", plain))
    return next(units, 1.0)
