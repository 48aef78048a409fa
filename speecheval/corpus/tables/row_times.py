"""Read a row's offset and duration, and refuse times that are blank or that disagree."""

from collections.abc import Collection
from contextlib import suppress

from speecheval.corpus.tables.time_columns import read_time, time_role
from speecheval.io.columns import Columns, time_span
from speecheval.io.tables import BadRowError, TableRow

TIME_ROLES = ("offset", "end", "duration")
# Audio that is already cut to its segment may include this much margin.
CUT_MARGIN_S = 1.0
# Three times that were each rounded to a tenth of a second can disagree by this much.
_ROUNDING_S = 0.15
# If end - start is this many times the duration, then start and end count samples.
_SAMPLES_RATIO = 500
# In a table of calls or messages, these columns often hold something other than times.
_OFTEN_NOT_TIMES = ("from", "to", "until")

Times = tuple[float | None, float | None]


def read_times(
    row: TableRow, columns: Columns, *, roles_in_use: Collection[str] = (), is_segment: bool = False
) -> Times:
    """Return the offset and the duration, in seconds, of the segment that a row describes.

    An offset of None means the start of the file, and a duration of None means up to its end.

    Raise BadRowError for a blank time that looks like a mistake, judging by the other rows:
    - `roles_in_use` says which of `offset`, `end` and `duration` any row of the table fills in.
    - `is_segment` says that several rows are segments of this row's audio file.
    """
    start_s, end_s, duration_s = (_agreed_time(row, columns, role) for role in TIME_ROLES)
    if start_s is None:
        has_cell = columns.name_in(row, "offset") is not None
        if end_s is not None:
            is_lost = has_cell or "offset" in roles_in_use
        else:
            # NeMo's manifests leave out an offset of 0, and always give a duration.
            is_lost = is_segment and (has_cell or duration_s is None)
        if is_lost:
            raise BadRowError("its start is blank. Write 0 for the start of the file")
    elif end_s is None and duration_s is None:
        for role in ("end", "duration"):
            if columns.name_in(row, role) or (is_segment and role in roles_in_use):
                raise BadRowError("its end is blank. Give its end or its duration")
    if end_s is None:
        # In NeMo, a duration of 0 means "to the end of the file".
        return start_s, duration_s or None
    first_s, last_s = time_span(start_s, end_s)
    if duration_s:
        _require_agreement(last_s - first_s, duration_s, columns)
    return start_s, last_s - first_s


def _agreed_time(row: TableRow, columns: Columns, role: str) -> float | None:
    """Return a row's offset, end or duration (as `role` says) in seconds, or None if it is blank.

    If two columns give that time, such as `start` and `start_ms`, they must agree, unless the user
    chose one of them with `data.columns`.
    """
    name = columns.name_in(row, role)
    if name is None:
        return None
    time_s = read_time(row, name, role)
    # Without a start, a duration only describes the whole file.
    if columns.chosen.get(role) or (role == "duration" and not columns.label(row, "offset")):
        return time_s
    for other in row.cells:
        if other == name or other in _OFTEN_NOT_TIMES or time_role(other) != role:
            continue
        other_s = None
        with suppress(BadRowError):
            other_s = read_time(row, other, role)
        if other_s is not None and (time_s is None or abs(other_s - time_s) > _ROUNDING_S):
            raise BadRowError(
                f"its {name} ({columns.label(row, role) or 'blank'}) and its {other} "
                f"({row.cells[other]}) disagree. Name the right one with {columns.key}.{role}"
            )
    return time_s


def _require_agreement(length_s: float, duration_s: float, columns: Columns) -> None:
    apart = f"its start and end are {length_s:g} apart and its duration is {duration_s:g} s"
    if length_s / duration_s > _SAMPLES_RATIO:
        raise BadRowError(
            f"{apart}, so they count samples, as in SpeechBrain's tables. Convert them to seconds"
        )
    if abs(length_s - duration_s) > _ROUNDING_S:
        raise BadRowError(
            f"{apart}. Ignore the wrong one with {columns.key}.duration= or {columns.key}.end="
        )
