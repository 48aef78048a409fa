"""Read a manifest: JSON lines, a JSON array, CSV, TSV, or LJ Speech's metadata.csv."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import soundfile

from speecheval.console import log
from speecheval.corpus.paths import existing_path, locate_audio, only_file, require_few_enough
from speecheval.corpus.tables.row_times import CUT_MARGIN_S
from speecheval.corpus.tables.rows import RowParser, with_ids
from speecheval.corpus.tables.time_columns import find_time_columns
from speecheval.corpus.utterance import Entry, ExcludedRow, Utterance
from speecheval.errors import RequestError
from speecheval.io.columns import Columns, skip_reason
from speecheval.io.files import packaged
from speecheval.io.tables import (
    BadRowError,
    Problem,
    TableRow,
    filled_lines,
    read_records,
    read_text,
)

_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".jsonl.gz", ".json.gz")
# SpeechBrain's paths begin with a placeholder such as `$data_root/` or `{data_root}/`.
_ROOT_PLACEHOLDER = re.compile(r"(\$\w+|\$?\{\w+\})/")
# Columns are identified from at least this many rows, so a small `data.limit` makes no difference.
_ROWS_FOR_COLUMNS = 1000
_ROWS_TRIED = 20
_MOST_STEMS_IN_PATTERN = 200


@dataclass(frozen=True)
class Manifest:
    path: str
    columns: Mapping[str, str | None] = field(default_factory=dict)
    limit: int | None = None
    group_by: str | None = None

    def read(self) -> Sequence[Entry]:
        file = existing_path(self.path)
        if file.is_dir():
            found = [f for f in sorted(file.glob("[!.]*")) if f.name.lower().endswith(_SUFFIXES)]
            file = only_file(found, file, what="a manifest")
        columns = Columns(self.columns, "data.columns", kept=self.group_by)
        require_few_enough(file, self.limit)
        records = read_records(file, columns.names("audio"))
        if records is None:
            return _read_without_header(file, columns)
        head = list(islice(records, self.limit and max(self.limit, _ROWS_FOR_COLUMNS)))
        columns.require(file, head, "audio")
        columns.warn_if_no_text(file, head)
        rows = [row for row in head if isinstance(row, TableRow)]
        _refuse_tarred(file, rows, columns)
        columns = _with_time_columns(file, head, columns)
        parser = RowParser(columns, file.parent, [(row, columns.source(row)) for row in rows])
        entries = [_entry(row, parser) for row in head[: self.limit]]
        clashing = _clashing_stems(file, columns, entries) if self.limit else ()
        return with_ids(entries, file.parent, clashing)


@dataclass(frozen=True)
class Sample:
    """Reads the sample corpus of synthetic speech that ships with speecheval."""

    def read(self) -> Sequence[Entry]:
        return Manifest(str(packaged("data") / "sample" / "manifest.jsonl")).read()


def _first_utterances(file: Path, rows: Sequence[TableRow], columns: Columns) -> list[Utterance]:
    entries = (_entry(row, RowParser(columns, file.parent)) for row in rows[:_ROWS_TRIED])
    return [each for each in entries if isinstance(each, Utterance)]


def _refuse_tarred(file: Path, rows: Sequence[TableRow], columns: Columns) -> None:
    is_tarred = (file.parent / "audio_0.tar").exists() or any("shard_id" in r.cells for r in rows)
    files = (str(each.audio) for each in _first_utterances(file, rows, columns))
    if is_tarred and not any(map(os.path.isfile, files)):
        raise RequestError(
            f"{file} belongs to one of NeMo's tarred sets, whose audio is in archives. Unpack them "
            "beside the manifest: for f in audio_*.tar; do tar -xf $f; done"
        )


def _with_time_columns(file: Path, head: Sequence[TableRow | Problem], columns: Columns) -> Columns:
    """Return `columns` plus any time columns with unusual names, such as `Start (ms)`.

    If the audio files are already cut into segments, return `columns` unchanged. The manifest's
    times then refer to the uncut recordings, so they must not be applied to the files.
    """
    rows = [row for row in head if isinstance(row, TableRow)]
    shared = len({columns.source(row) for row in rows}) < len(rows)
    timed = find_time_columns(file, head, columns, shared=shared)
    found_offset = timed.names("offset") != columns.names("offset")
    if found_offset and not shared and _are_already_cut(_first_utterances(file, rows, timed)):
        log.warning("The times in %s lie beyond their files, which are taken as already cut.", file)
        return columns
    return timed


def _are_already_cut(utterances: Sequence[Utterance]) -> bool:
    """Guess whether the audio files are segments that were cut from longer recordings.

    Return true if some utterance starts past the end of its file, and no file is much longer than
    its utterance's duration.
    """
    starts_too_late = False
    for each in utterances:
        with suppress(soundfile.LibsndfileError):
            length_s = soundfile.info(each.audio).duration
            if (each.duration_s or length_s) < length_s - CUT_MARGIN_S:
                return False
            starts_too_late |= (each.offset_s or 0) >= length_s
    return starts_too_late


def _entry(row: TableRow | Problem, parser: RowParser) -> Entry:
    if isinstance(row, Problem):
        return row
    columns = parser.columns
    audio_name = columns.value(row, "audio")
    if reason := skip_reason(row):
        segments: tuple[Utterance, ...] = ()
        with suppress(BadRowError):
            segments = (parser.utterance(row, locate_audio(audio_name, parser.folder)),)
        return ExcludedRow(row.origin, reason, columns.label(row, "id"), segments=segments)
    try:
        audio = _find_audio(audio_name, parser.folder)
        return parser.utterance(row, audio, parser.times(row, columns.source(row)))
    except BadRowError as error:
        return Problem(row.origin, str(error), columns.label(row, "id"))


def _find_audio(name: object, folder: Path) -> Path:
    if isinstance(name, dict):
        raise BadRowError(
            "its audio is one of SpeechBrain's segments. Give a file, and times in seconds"
        )
    audio, root = locate_audio(name, folder), _ROOT_PLACEHOLDER.match(str(name))
    if audio.is_file() or not root:
        return audio
    audio = locate_audio(str(name).removeprefix(root[0]), folder)
    if not audio.is_file():
        raise BadRowError(
            f"its audio is under SpeechBrain's {root[0]}, which is not the manifest's folder. Run "
            f"speecheval from the right folder, or replace {root[0]} with that folder's path"
        )
    return audio


def _clashing_stems(file: Path, columns: Columns, entries: Sequence[Entry]) -> set[str]:
    """Return the audio file stems in `entries` that are not unique in the whole manifest.

    A stem becomes the id of an utterance that has none. If the stem is not unique, the file's path
    is the id. Rows beyond `data.limit` are searched too, so that the limit does not change any id.
    """
    files = [Path(str(e.audio)) for e in entries if isinstance(e, Utterance) and not e.id]
    stems = {each.stem for each in files}
    if not stems:
        return set()
    # Searching each row's raw text for the stems saves parsing most rows.
    only: Callable[[str], object] = bool
    if len(stems) <= _MOST_STEMS_IN_PATTERN:
        spellings = {f"{each.stem}." if each.suffix else each.stem for each in files}
        spellings |= {json.dumps(text)[1:-1] for text in spellings}
        only = re.compile("|".join(map(re.escape, spellings))).search
    parser, counts = RowParser(columns, file.parent), Counter[str]()
    undecided = set(stems)
    for row in read_records(file, columns.names("audio"), only=only) or ():
        entry = _entry(row, parser)
        if isinstance(entry, Utterance) and not entry.id:
            stem = Path(str(entry.audio)).stem
            counts[stem] += 1
            if counts[stem] > 1:
                undecided.discard(stem)
            if not undecided:
                break
    return stems - undecided


def _read_without_header(file: Path, columns: Columns) -> list[Entry]:
    text = read_text(file)
    if (file.parent / "wavs").is_dir() and "|" in text:
        return list(_read_lj_speech(file))
    if not text.strip():
        raise RequestError(f"{file} is empty, so the corpus has no utterances.")
    raise RequestError(
        f"{file} is not JSON, and has no header with a column for the audio "
        f"({', '.join(columns.names('audio')[:4])}, ...). Name yours with data.columns.audio."
    )


def _read_lj_speech(file: Path) -> Iterator[Entry]:
    """Read LJ Speech's `id|text|normalised text` lines, preferring the normalised text."""
    for origin, line in filled_lines(file):
        name, *texts = (cell.strip() for cell in line.split("|"))
        if len(texts) in (1, 2):
            name = name.removesuffix(".wav")
            audio = file.parent / "wavs" / f"{name}.wav"
            yield Utterance(name, audio.absolute(), texts[-1] or texts[0], origin=origin)
        else:
            yield Problem(origin, "not `id|text` or `id|text|normalised text`")
