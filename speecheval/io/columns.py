"""The names that people give to a manifest's columns, and the ways in which they write times."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError, suggestion
from speecheval.io.tables import BadRowError, Problem, Row, column_key, read_text

_MAX_SECONDS = 1e12
# Where a row has several names for one thing, the earliest here is taken.
SYNONYMS = {
    "id": ("id", "utt_id", "utterance_id", "uttid", "utt", "key", "segment_id", "sample_id"),
    "audio": (
        "audio_filepath", "audio_path", "audio_file", "audio", "audio_filename", "wav",
        "wav_filename", "wav_path", "wav_file", "path", "file_path", "filepath", "file_name",
        "filename", "file",
    ),
    "text": (
        "text", "transcript", "transcription", "sentence", "reference", "ref", "normalized_text",
        "wrd", "words", "txt", "ground_truth", "text_filepath",
    ),
    "hypothesis": ("pred_text", "hypothesis", "hyp", "prediction", "predicted_text", "pred"),
    "offset": ("offset", "start", "start_time", "begin_time", "begin", "offset_s", "start_s"),
    "duration": ("duration", "dur", "duration_s"),
    "end": ("end", "end_time", "stop", "stop_time", "end_s"),
    "channel": ("channel",),
    "track": ("audio_track",),
    "speaker": ("speaker", "speaker_id", "spk", "spk_id", "client_id"),
}  # fmt: skip


@dataclass(frozen=True)
class Columns:
    """`chosen` holds the user's own name for a role, set under the config key `key`.

    An empty name says that no column has that role. `kept` is a column that counts among the
    further ones even if it has a role.
    """

    chosen: Mapping[str, str | None]
    key: str
    kept: str | None = None

    def __post_init__(self) -> None:
        if unknown := [role for role in self.chosen if role not in SYNONYMS]:
            hint = suggestion(unknown[0], SYNONYMS)
            raise RequestError(f"There is no key {self.key}.{unknown[0]}. {hint}")

    def names(self, role: str) -> Sequence[str]:
        own = self.chosen.get(role)
        return SYNONYMS[role] if own is None else (column_key(own),) if own else ()

    def value(self, row: Row, role: str) -> Any:
        return row.first(self.names(role))

    def name_in(self, row: Row, role: str) -> str | None:
        return next((name for name in self.names(role) if name in row.cells), None)

    def label(self, row: Row, role: str) -> str | None:
        """Return a cell as text, or None if it is empty."""
        value = self.value(row, role)
        return None if value is None else str(value).strip() or None

    def source(self, row: Row) -> tuple[str | None, ...]:
        """Identify a row's audio: its file, track and channel."""
        return tuple(self.label(row, role) for role in ("audio", "track", "channel"))

    def further(self, row: Row) -> dict[str, Any]:
        """Return the cells that have no role, such as a gender or an accent."""
        kept = self.kept and column_key(self.kept)
        cells = row.cells.items()
        return plain_cells({k: v for k, v in cells if k not in self._known or k == kept})

    @cached_property
    def _known(self) -> set[str]:
        return {name for role in SYNONYMS for name in self.names(role)}

    def has(self, rows: Sequence[Row | Problem], role: str) -> bool:
        return not present_columns(rows).keys().isdisjoint(self.names(role))

    def require(self, source: Path | str, rows: Sequence[Row | Problem], *roles: str) -> None:
        """Refuse a table that lacks one of `roles`, or any column that the user named."""
        present = present_columns(rows)
        for role in (*roles, *(role for role, name in self.chosen.items() if name)):
            if present and not any(name in present for name in self.names(role)):
                raise RequestError(
                    f"{source} has no column for the {role} ({', '.join(self.names(role)[:3])}). "
                    f"It has: {', '.join(present)}. Name yours with {self.key}.{role}."
                )

    def warn_if_no_text(self, source: Path | str, rows: Sequence[Row | Problem]) -> None:
        """Say so where references may lie under a name that we do not know."""
        present = present_columns(rows)
        unknown = [name for name in present if name not in self._known]
        if unknown and self.chosen.get("text") is None and not self.has(rows, "text"):
            log.warning(
                "%s has no transcript column, so there will be no WER. If it is one of %s, "
                "set %s.text.",
                source,
                ", ".join(unknown),
                self.key,
            )


def plain_cells(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the named cells that hold text, a number or a flag, and are not empty."""
    return {
        key: value
        for key, value in cells.items()
        if key and isinstance(value, str | int | float) and value == value and value != ""
    }


def skip_reason(row: Row) -> str | None:
    """Say so if a row asks to be left out, as NeMo's manifests can."""
    value = row.cells.get("_skipme")
    return f"its _skipme is {value}" if value and str(value).lower() not in ("0", "false") else None


def file_text(column: str, cell: object, folder: Path) -> str | None:
    """Return the text of the file that a cell names, or None if it holds the text itself."""
    name = str(cell).strip()
    if column != "text_filepath" and not re.fullmatch(r"[^\0\n]*\.(txt|lab)", name, re.IGNORECASE):
        return None
    places = [each for each in (folder / name, Path(name)) if os.path.isfile(each)]
    if not (places or re.search(r"(path|file|file_?name)$", column)):
        return None
    try:
        return read_text([*places, folder / name][0]).replace("\n", "")  # As NeMo reads it.
    except RequestError as error:
        raise BadRowError(str(error).rstrip(".")) from error


def seconds(value: object, what: str) -> float | None:
    """Read seconds, `m:ss` or `h:mm:ss`. An empty cell is None, and a decimal comma a point."""
    if value is None or value == "":
        return None
    *larger, last = str(value).replace(",", ".").split(":")
    try:
        number = float(last) + sum(int(n) * 60**i for i, n in enumerate(reversed(larger), 1))
    except (ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < _MAX_SECONDS or len(larger) > 2 or (larger and "-" in str(value)):
        raise BadRowError(f"its {what} must be a number of seconds, not {value!r}")
    return number


def present_columns(rows: Sequence[Row | Problem]) -> dict[str, None]:
    return {name: None for row in rows if isinstance(row, Row) for name in row.cells if name}
