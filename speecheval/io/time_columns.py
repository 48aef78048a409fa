"""Columns of times under names that are not in the list, such as `Start (ms)` or `endTime`."""

import re
from collections.abc import Sequence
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
    "duration": "duration|dur|length|len",
}
_UNITS_S = {
    "s|secs?|seconds?": 1.0, "ms|msecs?|millis|milliseconds?": 1e-3, "us|microseconds?": 1e-6,
    "min|mins|minutes?": 60.0,
}  # fmt: skip
# These take a rate to convert, which a table does not state.
_COUNTS = "samples?|frames?|idx|index"
_FILLER = "(?:time|timestamp|ts|t|audio|segment|seg|utterance|utt|clip|in|at)*"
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
    taken = {name for role in SYNONYMS for name in columns.names(role)}
    spare = [
        name for name in present_columns(rows) if name not in taken and _holds_times(rows, name)
    ]
    for role, pattern in _NAMES.items():
        is_open = columns.chosen.get(role) is None and not columns.has(rows, role)
        # With no start, a duration only describes the whole file.
        if is_open and (role != "duration" or columns.has(rows, "offset")):
            found = [name for name in spare if pattern.fullmatch(re.sub(r"[\W_]", "", name))]
            if len(found) == 1:
                columns = replace(columns, chosen={**columns.chosen, role: found[0]})
                spare.remove(found[0])
    has_start = columns.has(rows, "offset") or columns.chosen.get("offset") == ""
    has_end = any(columns.has(rows, r) or columns.chosen.get(r) == "" for r in ("end", "duration"))
    if has_start and (has_end or columns.chosen.get("offset") == ""):
        return columns
    words = rf"(?<![a-z])({_ROLES['offset']}|{_ROLES['end']})(?![a-z])|^(start|begin|end|stop)"
    named = [name for name in spare if re.search(words, name)]
    is_split = shared and not has_start and not columns.has(rows, "channel")
    if doubtful := named or (spare if is_split else []):
        message = (
            f"{source} may have times in {', '.join(doubtful)}, under a name or a unit that is not "
            f"known. If they are seconds, name them with {columns.key}.offset and {columns.key}.end"
            f"; convert any other unit. {columns.key}.offset= takes whole files."
        )
        if shared or any(re.search(_COUNTS, name) for name in named):
            raise RequestError(message)
        log.warning("%s", message)
    return columns


def read_time(row: Row, columns: Columns, role: str) -> float | None:
    """Return a cell in seconds, by any unit that its column's name ends in."""
    if (name := columns.name_in(row, role)) is None:
        return None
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


def _holds_times(rows: Sequence[Row | Problem], name: str) -> bool:
    cells = [row.cells.get(name) for row in rows[:100] if isinstance(row, Row)]
    try:
        return any([seconds(cell, name) is not None for cell in cells])  # noqa: C419 - All must parse.
    except BadRowError:
        return False
