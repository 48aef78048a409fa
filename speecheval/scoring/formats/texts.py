"""The references or hypotheses of one transcript file, before they are paired for scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speecheval.io.nist import NistSegment, Word


@dataclass(frozen=True, slots=True)
class Line:
    """One reference or one hypothesis, as read from a line, row or segment of a file."""

    origin: str  # Where it was read, as `file:line`.
    id: str
    text: str
    speaker: str | None = None
    segment: NistSegment | None = None  # Its recording and times, in a format that has them.
    meta: Mapping[str, Any] = field(default_factory=dict, hash=False)  # Further table columns.
    sclite: bool = False  # It is a reference in a format that allows sclite's notation.
    words: Sequence[Word] | None = field(default=None, hash=False)  # Word times from a CTM file.
    files: Sequence[Path] = ()  # The files that may hold its text, if a table cell names one.
    column: str | None = None  # The table column that holds its text.


@dataclass(frozen=True)
class Texts:
    """All the references, or all of one system's hypotheses, by id."""

    name: str  # The file or run that they come from.
    lines: Mapping[str, Line]
    format: str | None = None
    files: Sequence[Path] = ()  # Every file that was read.
    is_folder: bool = False
    # If each line's first word may be speech and not an id, this is the config key with which the
    # user can settle that: `ref_format` or `hyp_format`.
    key_to_confirm_ids: str | None = None
