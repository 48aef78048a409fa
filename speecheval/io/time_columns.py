"""Columns of times under names that are not in the list, such as `Start (ms)` or `endTime`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.columns import SYNONYMS, Columns, present_columns, seconds
from speecheval.io.tables import BadRowError, Problem, Row

_ROLES = {
    "offset": "start|begin|beginning|onset|offset|from|t0|tmin|xmin",
    "end": "end|stop|finish|until|to|t1|tmax|xmax",
    "duration": "duration|dur",
}
_UNITS_S = {
    "s|secs?|seconds?": 1.0, "ms|msecs?|millis|milliseconds?": 1e-3, "us|microseconds?": 1e-6,
    "mins|minutes?": 60.0,
}  # fmt: skip
# These take a rate to convert, which a table does not state.
_COUNTS = "samples?|frames?|idx|index"
_FILLER = "(?:time|timestamp|ts|t|audio|segment|seg|utterance|utt|clip|in|at)*"
_TIME_LIKE = re.compile(
    rf"(?<![a-z])({_ROLES['offset']}|{_ROLES['end']}|times|timestamps|span)(?![a-z])"
    r"|^(start|begin|end|stop)|^(timestamp|segment)$"
)
_CLOCK = re.compile(r"\d+:\d\d:\d\d[.,:]\d+")
_NAMES = {
    role: re.compile(rf"{_FILLER}(?:{words}){_FILLER}(?:{'|'.join(_UNITS_S)})?")
    for role, words in _ROLES.items()
}


def settle_times(
    source: Path | str, rows: Sequence[Row | Problem], columns: Columns, *, shared: bool
) -> Columns:
    """Give each time its column, and refuse a table whose times would be dropped.

    `shared` says that several rows name the same audio, so that they must be segments of it.
    """
    if columns.chosen.get("offset") == "":
        unnamed = {role: "" for role in ("end", "duration") if columns.chosen.get(role) is None}
        return replace(columns, chosen={**columns.chosen, **unnamed})
    taken = {name for role in SYNONYMS for name in columns.names(role)}
    sample = [row for row in rows[:100] if isinstance(row, Row)]
    spare = {
        name: _as_seconds(sample, name)
        for name in present_columns(rows)
        if name not in taken and any(re.search(r"\d", str(row.cells.get(name))) for row in sample)
    }
    for role in _NAMES:
        is_open = columns.chosen.get(role) is None and not columns.has(rows, role)
        # With no start, a duration only describes the whole file.
        if is_open and (role != "duration" or columns.has(rows, "offset")):
            found = [name for name in spare if time_role(name) == role]
            if len(found) == 1 and spare[found[0]]:
                log.info("Taking the column %s for %s.%s.", found[0], columns.key, role)
                columns = replace(columns, chosen={**columns.chosen, role: found[0]})
                del spare[found[0]]
    start = next((name for name in columns.names("offset") if name in present_columns(rows)), None)
    has_end = any(columns.has(rows, r) or columns.chosen.get(r) == "" for r in ("end", "duration"))
    if start and has_end:
        return columns
    doubtful = [
        name
        for name in spare
        if (_TIME_LIKE.search(name) and "date" not in name)
        or (start and re.search(r"len(gth)?$", name))
        or any(_CLOCK.fullmatch(str(row.cells.get(name))) for row in sample)
    ]
    if shared and not doubtful:
        starts = {start: _as_seconds(sample, start)} if start else spare
        pairs = [(a, b) for a in starts for b in spare if _precedes(starts[a], spare[b])]
        doubtful = [name for name in spare if any(name in pair for pair in pairs)]
    if doubtful:
        message = (
            f"{source} may have times in {', '.join(doubtful)}, in a form that is not known. If "
            f"they are seconds, name them with {columns.key}.offset and {columns.key}.end; convert "
            f"any other form. {columns.key}.offset= takes whole files."
        )
        if shared or any(re.search(_COUNTS, name) for name in doubtful):
            raise RequestError(message)
        log.warning("%s", message)
    elif shared:
        _require_both_ends(source, rows, columns)
    return columns


def _require_both_ends(source: Path | str, rows: Sequence[Row | Problem], columns: Columns) -> None:
    """Refuse segments that would all run to the end of their file, or all from its start."""
    good = [row for row in rows if isinstance(row, Row)]
    timed = [row for row in good if columns.label(row, "offset")]
    references = {(columns.source(row), columns.label(row, "text")) for row in timed}
    if len(references) > len(set(map(columns.source, timed))):
        raise RequestError(
            f"{source} says where its segments start, but not where they end. Name that column "
            f"with {columns.key}.end or {columns.key}.duration. With {columns.key}.end= each runs "
            "to the end of its file."
        )
    if not timed and any(columns.label(row, "end") for row in good):
        raise RequestError(
            f"{source} says where its segments end, but not where they start. Name that column "
            f"with {columns.key}.offset. {columns.key}.offset= takes whole files."
        )


@lru_cache(maxsize=1024)
def time_role(name: str) -> str | None:
    """Return offset, end or duration, if a column's name says that it holds such times."""
    plain = re.sub(r"[\W_]", "", name)
    return next((role for role, pattern in _NAMES.items() if pattern.fullmatch(plain)), None)


def read_time(row: Row, name: str, role: str) -> float | None:
    """Return a cell in seconds, by any unit that its column's name ends in."""
    value = seconds(cell := row.cells[name], role)
    return value if value is None or ":" in str(cell) else value * _unit_s(name)


@lru_cache(maxsize=64)
def _unit_s(name: str) -> float:
    plain = re.sub(r"[\W_]+", " ", name).strip()
    known = "|".join(_ROLES.values())
    before = rf"(?: |{known}|time)"
    if re.search(rf"{before}({_COUNTS})$", plain):
        raise BadRowError(f"its {name} counts samples or frames. Convert the column to seconds")
    units = (scale for unit, scale in _UNITS_S.items() if re.search(rf"{before}({unit})$", plain))
    return next(units, 1.0)


def _as_seconds(rows: Sequence[Row], name: str) -> dict[int, float]:
    """Return the cells that can be read as seconds, by their row."""
    found = {}
    for place, row in enumerate(rows):
        with suppress(BadRowError):
            if (value := seconds(row.cells.get(name), name)) is not None:
                found[place] = value
    return found


def _precedes(starts: Mapping[int, float], ends: Mapping[int, float]) -> bool:
    both = starts.keys() & ends.keys()
    return len({starts[place] for place in both}) > 1 and all(starts[p] < ends[p] for p in both)
