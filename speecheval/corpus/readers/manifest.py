"""One row for each utterance: JSON lines, a JSON array, CSV, TSV, or LJ Speech's metadata.csv."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import soundfile

from speecheval.console import log
from speecheval.corpus.readers.times import CUT_MARGIN_S, TableTimes
from speecheval.corpus.utterance import (
    AUDIO_SUFFIXES,
    Entry,
    ExcludedRow,
    Utterance,
    channel_index,
    existing,
    locate,
    only_file,
    require_few_enough,
)
from speecheval.errors import RequestError
from speecheval.io.columns import Columns, file_text, skip_reason
from speecheval.io.files import packaged
from speecheval.io.ids import Place, default_ids
from speecheval.io.tables import (
    BadRowError,
    Problem,
    Row,
    filled_lines,
    read_records,
    read_text,
)
from speecheval.io.time_columns import settle_times

_PATTERNS = ("*.jsonl", "*.json", "*.csv", "*.tsv", "*.jsonl.gz", "*.json.gz")
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_CHANNEL_LIKE = re.compile(r"(audio_?)?(channel|chan|ch|side)_?(id|idx|index|no|number|selector)?")
_ROOT = re.compile(r"(\$\w+|\$?\{\w+\})/")
_ROWS_FOR_COLUMNS, _ROWS_TRIED, _MOST_SEARCHED = 1000, 20, 200
_NO_OTHER_ROWS = TableTimes()


@dataclass(frozen=True)
class Manifest:
    path: str
    columns: Mapping[str, str | None] = field(default_factory=dict)
    limit: int | None = None
    group_by: str | None = None

    def read(self) -> Sequence[Entry]:
        file = only_file(existing(self.path), _PATTERNS, "a manifest")
        columns = Columns(self.columns, "data.columns", kept=self.group_by)
        require_few_enough(file, self.limit)
        if (records := read_records(file, columns.names("audio"))) is not None:
            # The columns are settled on at least as many rows as any small limit takes.
            head = list(islice(records, self.limit and max(self.limit, _ROWS_FOR_COLUMNS)))
            columns.require(file, head, "audio")
            columns.warn_if_no_text(file, head)
            columns = _settle_columns(file, head, columns)
            rows = [row for row in head if isinstance(row, Row)]
            times = TableTimes.of(rows, [columns.source(row) for row in rows], columns)
            entries = [_entry(row, columns, file.parent, times) for row in head[: self.limit]]
            later = _namesakes(file, columns, entries) if self.limit else ()
            return with_ids(entries, file.parent, later)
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


def _settle_columns(file: Path, head: Sequence[Row | Problem], columns: Columns) -> Columns:
    rows = [row for row in head if isinstance(row, Row)]
    first = [_entry(row, columns, file.parent) for row in rows[:_ROWS_TRIED]]
    is_tarred = (file.parent / "audio_0.tar").exists() or any("shard_id" in r.cells for r in rows)
    if is_tarred and not any(
        isinstance(e, Utterance) and os.path.isfile(str(e.audio)) for e in first
    ):
        raise RequestError(
            f"{file} is of one of NeMo's tarred sets, whose audio lies in archives. Unpack them "
            "beside the manifest: for f in audio_*.tar; do tar -xf $f; done"
        )
    shared = len({columns.source(row) for row in rows}) < len(rows)
    settled = settle_times(file, head, columns, shared=shared)
    if settled.names("offset") == columns.names("offset") or shared:
        return settled
    if _are_already_cut([_entry(row, settled, file.parent) for row in rows[:_ROWS_TRIED]]):
        log.warning("The times in %s lie beyond their files, which are taken as already cut.", file)
        return columns
    return settled


def _are_already_cut(entries: Sequence[Entry]) -> bool:
    """Tell whether the times are those of the recordings from which these files were cut."""
    starts_too_late = False
    for entry in (each for each in entries if isinstance(each, Utterance)):
        with suppress(soundfile.LibsndfileError):
            length_s = soundfile.info(entry.audio).duration
            if (entry.duration_s or length_s) < length_s - CUT_MARGIN_S:
                return False
            starts_too_late |= (entry.offset_s or 0) >= length_s
    return starts_too_late


def _entry(
    row: Row | Problem, columns: Columns, folder: Path, times: TableTimes = _NO_OTHER_ROWS
) -> Entry:
    if isinstance(row, Problem):
        return row
    if reason := skip_reason(row):
        segments: tuple[Utterance, ...] = ()
        with suppress(BadRowError):
            audio = locate(columns.value(row, "audio"), folder)
            segments = (
                parse_utterance(row, columns, audio=audio, stretch=(None, None), folder=folder),
            )
        return ExcludedRow(row.origin, reason, columns.label(row, "id"), segments)
    try:
        audio = _audio(row, columns, folder)
        stretch = times.read(row, columns.source(row), columns)
        return parse_utterance(row, columns, audio=audio, stretch=stretch, folder=folder)
    except BadRowError as error:
        return Problem(row.origin, str(error), columns.label(row, "id"))


def _audio(row: Row, columns: Columns, folder: Path) -> Path:
    name = columns.value(row, "audio")
    if isinstance(name, dict):
        raise BadRowError(
            "its audio is one of SpeechBrain's segments. Give a file, and times in seconds"
        )
    # SpeechBrain's recipes fill in a root folder, which is usually the manifest's own.
    if (audio := locate(name, folder)).is_file():
        return audio
    if root := _ROOT.match(name):
        if (audio := locate(name[root.end() :], folder)).is_file():
            return audio
        raise BadRowError(
            f"its audio lies under SpeechBrain's {root[0]}, and not beside the manifest. Run "
            "from that folder, or write the folder in its place"
        )
    return audio


def parse_utterance(
    row: Row,
    columns: Columns,
    *,
    audio: Path,
    stretch: tuple[float | None, float | None],
    folder: Path,
) -> Utterance:
    """Read a row's other cells. `stretch` is its offset and duration. Its id may be empty."""
    channel, track = columns.label(row, "channel"), columns.label(row, "track")
    if track is not None and not (track := track.removesuffix(".0")).isdecimal():
        raise BadRowError(f"its track must be a whole number from 0, not {track!r}")
    return Utterance(
        id=columns.label(row, "id") or "",
        audio=audio,
        text=_text(row, columns, folder),
        offset_s=stretch[0],
        duration_s=stretch[1],
        channel=None if channel is None else channel_index(channel, first=0),
        speaker=columns.label(row, "speaker"),
        origin=row.origin,
        meta=columns.further(row),
        track=None if track is None else int(track),
        channel_hint=_channel_hint(row) if columns.chosen.get("channel") is None else None,
    )


def _channel_hint(row: Row) -> str | None:
    for name in filter(_CHANNEL_LIKE.fullmatch, row.cells):
        with suppress(BadRowError):
            channel_index(row.cells[name], first=0)
            return name
    return None


def _text(row: Row, columns: Columns, folder: Path) -> str | None:
    name = columns.name_in(row, "text")
    # NeMo prefers the file to its normalised form.
    if (
        name == "normalized_text"
        and columns.chosen.get("text") is None
        and "text_filepath" in row.cells
    ):
        name = "text_filepath"
    text = row.cells[name] if name else None
    if isinstance(text, list | dict | bool):
        raise BadRowError(f"its transcript must be text, not {text!r}")
    if text is None or text != text:  # A data set's empty cell may be NaN.
        return None
    if (content := file_text(name or "", text, folder)) is not None:
        return content
    if row.is_csv and _SWALLOWED_ROW.search(text):
        raise BadRowError("a quotation mark in its transcript swallows the rows that follow")
    return str(text)


def with_ids(entries: Sequence[Entry], folder: Path, clashing: Collection[str] = ()) -> list[Entry]:
    """Name the utterances that have no id. `clashing` are file stems that other rows have too."""
    unnamed = [entry for entry in entries if isinstance(entry, Utterance) and not entry.id]
    places = [Place(Path(str(each.audio)), each.channel_name, each.offset_s) for each in unnamed]
    names = iter(default_ids(places, folder, clashing))
    return [
        replace(entry, id=next(names)) if isinstance(entry, Utterance) and not entry.id else entry
        for entry in entries
    ]


def _namesakes(file: Path, columns: Columns, entries: Sequence[Entry]) -> set[str]:
    """Find which of these files' stems recur anywhere, so that no id depends on a limit."""
    files = [Path(str(e.audio)) for e in entries if isinstance(e, Utterance) and not e.id]
    counts = dict.fromkeys((each.stem for each in files), 0)
    only: Callable[[str], object] = bool
    if len(counts) <= _MOST_SEARCHED:
        written = {each.stem + "." * bool(each.suffix) for each in files}
        written |= {json.dumps(text)[1:-1] for text in written}
        only = re.compile("|".join(map(re.escape, written))).search
    clashing: set[str] = set()
    for row in read_records(file, columns.names("audio"), only=only) or () if counts else ():
        entry = _entry(row, columns, file.parent)
        if (
            isinstance(entry, Utterance)
            and not entry.id
            and (stem := Path(str(entry.audio)).stem) in counts
        ):
            counts[stem] += 1
            clashing |= {stem} if counts[stem] > 1 else set()
            if len(clashing) == len(counts):
                break
    return clashing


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
