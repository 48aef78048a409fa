"""One row for each utterance: JSON lines, a JSON array, CSV, TSV, or LJ Speech's metadata.csv."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from speecheval.corpus.utterance import (
    AUDIO_SUFFIXES,
    Entry,
    Utterance,
    channel_index,
    existing,
    locate,
    only_file,
    span,
)
from speecheval.errors import RequestError
from speecheval.io.columns import Columns, seconds
from speecheval.io.files import packaged
from speecheval.io.ids import Place, default_ids
from speecheval.io.tables import BadRowError, Problem, Row, filled_lines, read_records, read_text

_PATTERNS = ("*.jsonl", "*.json", "*.csv", "*.tsv", "*.jsonl.gz", "*.json.gz")
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)


@dataclass(frozen=True)
class Manifest:
    path: str
    columns: Mapping[str, str | None] = field(default_factory=dict)

    def read(self) -> Sequence[Entry]:
        file = only_file(existing(self.path), _PATTERNS, "a manifest")
        columns = Columns(self.columns, "data.columns")
        rows = read_records(file, columns.names("audio"))
        if rows is not None:
            columns.require(file, rows, "audio")
            columns.warn_if_no_text(file, rows)
            return with_ids([_entry(row, columns, file.parent) for row in rows], file.parent)
        if (file.parent / "wavs").is_dir() and "|" in read_text(file):
            return list(_lj_speech(file))
        if not read_text(file).strip():
            raise RequestError(f"{file} is empty, so the corpus has no utterances.")
        raise RequestError(
            f"{file} is not JSON, and has no header with a column for the audio "
            f"({', '.join(columns.names('audio')[:4])}, ...). Name yours with data.columns.audio."
        )


@dataclass(frozen=True)
class Sample:
    """The synthetic sentences that ship with speecheval."""

    def read(self) -> Sequence[Entry]:
        return Manifest(str(packaged("data") / "sample" / "manifest.jsonl")).read()


def _entry(row: Row | Problem, columns: Columns, folder: Path) -> Entry:
    if isinstance(row, Problem):
        return row
    try:
        return parse_utterance(row, columns, locate(columns.value(row, "audio"), folder))
    except BadRowError as error:
        return Problem(row.origin, str(error), columns.label(row, "id"))


def parse_utterance(row: Row, columns: Columns, audio: Path) -> Utterance:
    """Read a row's other cells. Its id is empty if it has none."""
    offset_s = seconds(columns.value(row, "offset"), "offset")
    # A duration of 0 is NeMo's way to say "to the end of the file".
    duration_s = seconds(columns.value(row, "duration"), "duration") or None
    if (end := columns.label(row, "end")) is not None:
        offset_s, duration_s = span(offset_s, end)
    text, channel = columns.value(row, "text"), columns.label(row, "channel")
    if isinstance(text, list | dict | bool):
        raise BadRowError(f"its transcript must be text, not {text!r}")
    if isinstance(text, str) and _SWALLOWED_ROW.search(text):
        raise BadRowError("a quotation mark in its transcript swallows the rows that follow")
    return Utterance(
        columns.label(row, "id") or "", audio, None if text is None else str(text),
        offset_s, duration_s, None if channel is None else channel_index(channel, first=0),
        columns.label(row, "speaker"), row.origin,
    )  # fmt: skip


def with_ids(entries: Sequence[Entry], folder: Path) -> list[Entry]:
    """Name the utterances that have no id."""
    unnamed = [entry for entry in entries if isinstance(entry, Utterance) and not entry.id]
    places = [Place(Path(str(each.audio)), each.channel, each.offset_s) for each in unnamed]
    names = iter(default_ids(places, folder))
    return [
        replace(entry, id=next(names)) if isinstance(entry, Utterance) and not entry.id else entry
        for entry in entries
    ]


def _lj_speech(file: Path) -> Iterator[Entry]:
    """`id|text|text with numbers as words`, of which the last is the reference."""
    for origin, line in filled_lines(file):
        name, *texts = (cell.strip() for cell in line.split("|"))
        if len(texts) in (1, 2):
            name = name.removesuffix(".wav")
            audio = file.parent.absolute() / "wavs" / f"{name}.wav"
            yield Utterance(name, audio, texts[-1] or texts[0], origin=origin)
        else:
            yield Problem(origin, "not `id|text` or `id|text|normalised text`")
