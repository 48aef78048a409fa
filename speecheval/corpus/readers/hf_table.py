"""The rows of a table of the `datasets` library, as utterances."""

import hashlib
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from speecheval.corpus.arrays import channels_last
from speecheval.corpus.compressed import AudioError
from speecheval.corpus.readers.manifest import parse_utterance, with_ids
from speecheval.corpus.readers.times import CUT_MARGIN_S, TableTimes
from speecheval.corpus.utterance import Entry, Utterance, channel_index, locate
from speecheval.io.cache import cache_directory
from speecheval.io.columns import Columns, plain_cells
from speecheval.io.files import write_atomically
from speecheval.io.tables import BadRowError, Problem, Row, column_key
from speecheval.io.time_columns import settle_times, time_role

_TIMES = ("offset", "duration", "end", "channel")


@dataclass(frozen=True)
class _Stored:
    """A row without its audio cell. `held` says that the table held the audio itself."""

    row: Row
    number: int
    audio: Path
    held: bool


def read_table(
    datasets: Any,
    table: Any,
    *,
    name: str,
    folder: Path,
    columns: Columns,
    limit: int | None,
) -> Sequence[Entry]:
    """Read a table that messages call `name`. Relative paths in it start from `folder`."""
    features = table.features or {}
    sounds = [key for key, kind in features.items() if isinstance(kind, datasets.Audio)]
    for key in sounds:
        # Our own decoder and resampler serve every corpus.
        table = table.cast_column(key, datasets.Audio(decode=False))
    if len(sounds) == 1 and not columns.chosen.get("audio"):
        columns = replace(columns, chosen={**columns.chosen, "audio": sounds[0]})
    # A streamed table may not know its columns until it gives a row.
    keys = table.column_names or next(iter(table), ())
    header = [Row(name, dict.fromkeys(map(column_key, keys)))]
    columns.require(name, header, "audio")
    columns.warn_if_no_text(name, header)
    rows = list(islice(_rows(enumerate(table, 1), name, columns, folder), limit))
    stored = [each for each in rows if isinstance(each, _Stored)]
    if limit and isinstance(table, datasets.Dataset):
        # What a row means depends on which others share its audio, its file name or its id.
        later = ((n + 1, table[n]) for n in _related(table, stored, columns) if n >= limit)
        rows += [each for each in _rows(later, name, columns, folder) if isinstance(each, _Stored)]
    entries = with_ids(list(_entries(rows, name, columns, folder)), folder)[:limit]
    classes = {
        column_key(key): dict(enumerate(kind.names))
        for key, kind in features.items()
        if isinstance(kind, datasets.ClassLabel)
    }
    return [_with_class_names(entry, classes) for entry in entries] if classes else entries


def _with_class_names(entry: Entry, classes: Mapping[str, Mapping[int, str]]) -> Entry:
    """A table holds a class, such as a gender, as its number, and -1 for none."""
    if isinstance(entry, Problem):
        return entry
    named = {k: classes[k].get(v) if k in classes else v for k, v in entry.meta.items()}
    return replace(entry, meta=plain_cells(named))


def _rows(
    records: Iterable[tuple[int, Mapping[str, Any]]], name: str, columns: Columns, folder: Path
) -> Iterator[_Stored | Problem]:
    for number, record in records:
        cells = {column_key(key): value for key, value in record.items()}
        row = Row(f"{name}, row {number}", cells)
        cell = cells.pop(next(key for key in columns.names("audio") if key in cells))
        cell = cell if isinstance(cell, dict) else {"path": cell}
        try:
            held = _held_audio(cell)
            yield _Stored(row, number, held or locate(cell.get("path"), folder), bool(held))
        except BadRowError as error:
            yield Problem(row.origin, str(error), columns.label(row, "id"))


def _related(table: Any, stored: Sequence[_Stored], columns: Columns) -> Iterator[int]:
    """Yield the rows that may share something with these, from names and sizes alone."""
    import pyarrow
    from pyarrow import compute

    own = {column_key(key): key for key in table.column_names}
    audio_key, id_key = (
        next((own[k] for k in columns.names(r) if k in own), None) for r in ("audio", "id")
    )
    stems, ids = {each.audio.stem for each in stored}, {columns.label(s.row, "id") for s in stored}
    sizes = {each.audio.stat().st_size for each in stored if each.held}
    place = 0
    for batch in table.with_format("arrow").iter(1000):
        audio, nothing = batch[audio_key], [None] * len(batch)
        fields = {"bytes" if pyarrow.types.is_binary(audio.type) else "path": audio}
        if pyarrow.types.is_struct(audio.type):
            fields = {each.name: compute.struct_field(audio, each.name) for each in audio.type}
        paths = fields["path"].to_pylist() if "path" in fields else nothing
        lengths = (
            compute.binary_length(fields["bytes"]).to_pylist() if "bytes" in fields else nothing
        )
        names = batch[id_key].to_pylist() if id_key else nothing
        for path, length, name in zip(paths, lengths, names, strict=True):
            is_alike = Path(str(path)).stem in stems if path else length in sizes or length is None
            if is_alike or (name is not None and str(name) in ids):
                yield place
            place += 1


def _entries(
    rows: Sequence[_Stored | Problem], name: str, columns: Columns, folder: Path
) -> Iterator[Entry]:
    """Audio that one row alone holds is already cut: its times are those of a lost original."""
    stored = [each for each in rows if isinstance(each, _Stored)]
    uses, stems = Counter(s.audio for s in stored), Counter(s.audio.stem for s in stored)
    ids = Counter(columns.label(each.row, "id") for each in stored)
    whole = replace(
        columns, chosen={**columns.chosen, **{r: "" for r in _TIMES if not columns.chosen.get(r)}}
    )
    uncut = [each for each in stored if not each.held or uses[each.audio] > 1]
    uncut_rows = [each.row for each in uncut]
    if uncut:
        sources = {_source(each, columns) for each in stored}
        columns = settle_times(name, uncut_rows, columns, shared=len(sources) < len(stored))
    times = TableTimes.of(uncut_rows, [_source(each, columns) for each in uncut], columns)
    for each in rows:
        if isinstance(each, Problem):
            yield each
            continue
        is_cut = each.held and uses[each.audio] == 1
        try:
            own = whole if is_cut else columns
            stretch = (TableTimes() if is_cut else times).read(each.row, _source(each, own), own)
            utterance = parse_utterance(
                each.row, own, audio=each.audio, stretch=stretch, folder=folder
            )
            if is_cut:
                utterance = _as_cut(utterance, each, columns)
        except BadRowError as error:
            yield Problem(each.row.origin, str(error), columns.label(each.row, "id"))
            continue
        if utterance.id and ids[utterance.id] > 1 and not columns.chosen.get("id"):
            # In FLEURS an id names a sentence, which several people read.
            utterance = replace(utterance, id=f"{utterance.id}-{each.number}")
        elif each.held and not utterance.id and stems[each.audio.stem] > 1:
            # A path in the cache would make an id that differs from one machine to the next.
            utterance = replace(utterance, id=f"{each.audio.stem}-{each.number}")
        yield utterance


def _source(stored: _Stored, columns: Columns) -> tuple[object, ...]:
    return stored.audio, *columns.source(stored.row)


def _as_cut(utterance: Utterance, stored: _Stored, columns: Columns) -> Utterance:
    """Take held audio as already cut, unless its times or its channels show that it is not."""
    is_told = utterance.offset_s is not None or columns.chosen.get("offset") == ""
    if not is_told and _seems_uncut(stored, columns):
        raise BadRowError(
            "its times lie well inside the audio that it holds. To cut the audio, name them with "
            "data.columns.offset and data.columns.end. data.columns.offset= takes it whole"
        )
    with suppress(BadRowError):  # A data set's channel may be that of a broadcaster.
        if channel := columns.label(stored.row, "channel"):
            return replace(utterance, side=channel_index(channel, first=0))
    return utterance


def _seems_uncut(stored: _Stored, columns: Columns) -> bool:
    """Tell whether a row's times, under any plain name, mark a much shorter part of its audio."""
    chosen = dict(columns.chosen)
    for name in stored.row.cells:
        if (role := time_role(name)) and chosen.get(role) is None:
            chosen[role] = name
    with suppress(BadRowError, soundfile.LibsndfileError):
        if chosen.get("end"):  # A duration beside it may be that of the whole audio.
            chosen["duration"] = ""
        timed = replace(columns, chosen=chosen)
        offset_s, duration_s = TableTimes().read(stored.row, stored.audio, timed)
        if offset_s is not None and duration_s:
            length_s = soundfile.info(stored.audio).duration
            return offset_s + duration_s <= length_s + 0.1 and duration_s < length_s - CUT_MARGIN_S
    return False


def _held_audio(cell: Mapping[str, Any]) -> Path | None:
    """Write the audio that a cell holds, encoded or as samples, into the cache."""
    name, content = cell.get("path"), cell.get("bytes")
    if isinstance(name, bytes):
        name, content = None, name
    if not content and np.size(samples := cell.get("array", ())) > 1 and cell.get("sampling_rate"):
        try:
            samples, file = channels_last(np.asarray(samples, "float32")), io.BytesIO()
        except AudioError as error:
            raise BadRowError(f"its array {error}") from error
        soundfile.write(file, samples, cell["sampling_rate"], "FLOAT", format="AU")
        content = file.getvalue()
    if not content:
        return None
    digest = hashlib.sha256(content).hexdigest()[:16]
    path = cache_directory("audio") / digest / (Path(name or "").name.lstrip(".") or digest)
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content)
    return path
