"""A table row's offset and duration. Times that are blank or that disagree make a bad row."""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from speecheval.corpus.utterance import span
from speecheval.io.columns import Columns
from speecheval.io.tables import BadRowError, Row
from speecheval.io.time_columns import read_time, time_role

# Audio that is already cut may keep a margin around its times.
CUT_MARGIN_S = 1.0
# Three times that were each rounded to a tenth of a second can disagree by this much.
_ROUNDING_S = 0.15
_SURELY_NOT_SECONDS = 500
# In a table of calls or messages, these hold something other than times.
_OFTEN_NOT_TIMES = ("from", "to", "until")


@dataclass(frozen=True)
class TableTimes:
    """What the other rows of a table say about a row's missing times.

    `given` has those of `offset`, `end` and `duration` that any row gives. `segmented` has the
    audio that several rows share, at least one of them with a start.
    """

    given: frozenset[str] = frozenset()
    segmented: frozenset[Hashable] = frozenset()

    @classmethod
    def of(cls, rows: Sequence[Row], sources: Sequence[Hashable], columns: Columns) -> "TableTimes":
        """Survey a table's rows. `sources` identifies each row's audio."""
        roles = ("offset", "end", "duration")
        given = {role for role in roles if any(columns.label(row, role) for row in rows)}
        uses = Counter(sources)
        segmented = {
            source
            for row, source in zip(rows, sources, strict=True)
            if uses[source] > 1 and columns.label(row, "offset")
        }
        return cls(frozenset(given), frozenset(segmented))

    def read(
        self, row: Row, source: Hashable, columns: Columns
    ) -> tuple[float | None, float | None]:
        """Return a row's offset and duration. None is the start or the end of its file."""
        start_s, end_s, duration_s = (
            _only_time(row, columns, role) for role in ("offset", "end", "duration")
        )
        is_segment = source in self.segmented
        if start_s is None:
            has_cell = columns.name_in(row, "offset") is not None
            if end_s is not None:
                is_lost = has_cell or "offset" in self.given
            else:
                # NeMo's manifests leave out an offset of 0, and always give a duration.
                is_lost = is_segment and (has_cell or duration_s is None)
            if is_lost:
                raise BadRowError("its start is blank. Write 0 for the start of the file")
        elif end_s is None and duration_s is None:
            has_cell = bool(columns.name_in(row, "end") or columns.name_in(row, "duration"))
            if has_cell or (is_segment and self.given & {"end", "duration"}):
                raise BadRowError("its end is blank. Give its end or its duration")
        if end_s is None:
            # A duration of 0 is NeMo's way to say "to the end of the file".
            return start_s, duration_s or None
        _, length_s = span(start_s, end_s)
        if duration_s and length_s is not None:
            _require_agreement(length_s, duration_s, columns)
        return start_s, length_s


def _only_time(row: Row, columns: Columns, role: str) -> float | None:
    """Read one of a row's times. Unless the user named its column, any other one must agree."""
    if (name := columns.name_in(row, role)) is None:
        return None
    time_s = read_time(row, name, role)
    # With no start, a duration only describes the whole file.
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
    if length_s / duration_s > _SURELY_NOT_SECONDS:
        raise BadRowError(
            f"{apart}, so they count samples, as in SpeechBrain's tables. Convert them to seconds"
        )
    if abs(length_s - duration_s) > _ROUNDING_S:
        raise BadRowError(
            f"{apart}. Ignore the wrong one with {columns.key}.duration= or {columns.key}.end="
        )
