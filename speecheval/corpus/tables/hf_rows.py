"""Turn the rows of a `datasets.Dataset` into utterances.

A row either names an audio file or embeds its audio. Embedded audio is written to the cache, so
that it is decoded and checked like any other file.
"""

import hashlib
import io
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from speecheval.corpus.audio.arrays import channels_last
from speecheval.corpus.audio.errors import AudioError
from speecheval.corpus.paths import locate_audio
from speecheval.corpus.tables.row_times import CUT_MARGIN_S, TIME_ROLES, read_times
from speecheval.corpus.tables.rows import RowParser, with_ids
from speecheval.corpus.tables.time_columns import find_time_columns, time_role
from speecheval.corpus.utterance import Entry, Utterance, channel_index
from speecheval.io.cache import cache_directory
from speecheval.io.columns import Columns, plain_cells
from speecheval.io.files import write_atomically
from speecheval.io.tables import BadRowError, Problem, TableRow, column_key


@dataclass(frozen=True)
class _AudioRow:
    """A data set's row, with the path of its audio. Embedded audio is first saved to a file."""

    row: TableRow
    number: int
    audio: Path
    is_embedded: bool

    def source(self, columns: Columns) -> Hashable:
        return self.audio, *columns.source(self.row)


def read_dataset(
    table: Any, *, name: str, folder: Path, columns: Columns, limit: int | None
) -> Sequence[Entry]:
    """Return an Utterance or a Problem for each row of a data set, up to `limit` rows.

    `name` identifies the data set in messages. Relative audio paths start from `folder`.
    """
    import datasets

    features = table.features or {}
    audio_keys = [key for key, kind in features.items() if isinstance(kind, datasets.Audio)]
    for key in audio_keys:
        table = table.cast_column(key, datasets.Audio(decode=False))
    if len(audio_keys) == 1 and not columns.chosen.get("audio"):
        columns = columns.choose({"audio": audio_keys[0]})
    # A streamed table may not know its columns until it yields a row.
    keys = table.column_names or next(iter(table), ())
    header = [TableRow(name, dict.fromkeys(map(column_key, keys)))]
    columns.require(name, header, "audio")
    columns.warn_if_no_text(name, header)
    parser = RowParser(columns, folder)
    rows = list(islice(_audio_rows(enumerate(table, 1), name, parser), limit))
    if limit and isinstance(table, datasets.Dataset):
        # A row's id and times depend on which other rows share its audio, file name or id.
        related = _related_indices(table, _good(rows), columns)
        later = ((index + 1, table[index]) for index in related if index >= limit)
        rows += _good(_audio_rows(later, name, parser))
    entries = with_ids(list(_entries(rows, name, parser)), folder)[:limit]
    classes = {
        column_key(key): dict(enumerate(kind.names))
        for key, kind in features.items()
        if isinstance(kind, datasets.ClassLabel)
    }
    return [_with_class_names(entry, classes) for entry in entries] if classes else entries


def _good(rows: Iterable[_AudioRow | Problem]) -> list[_AudioRow]:
    return [each for each in rows if isinstance(each, _AudioRow)]


def _with_class_names(entry: Entry, classes: Mapping[str, Mapping[int, str]]) -> Entry:
    """Replace ClassLabel numbers in the metadata with class names. Drop -1, which is no label."""
    if isinstance(entry, Problem):
        return entry
    named = {k: classes[k].get(v) if k in classes else v for k, v in entry.meta.items()}
    return replace(entry, meta=plain_cells(named))


def _audio_rows(
    records: Iterable[tuple[int, Mapping[str, Any]]], name: str, parser: RowParser
) -> Iterator[_AudioRow | Problem]:
    for number, record in records:
        cells = {column_key(key): value for key, value in record.items()}
        cell = cells.pop(next(key for key in parser.columns.names("audio") if key in cells))
        cell = cell if isinstance(cell, dict) else {"path": cell}
        row = TableRow(f"{name}, row {number}", cells)
        try:
            embedded = _save_embedded_audio(cell)
            audio = embedded or locate_audio(cell.get("path"), parser.folder)
            yield _AudioRow(row, number, audio, is_embedded=bool(embedded))
        except BadRowError as error:
            yield Problem(row.origin, str(error), parser.columns.label(row, "id"))


def _related_indices(table: Any, rows: Sequence[_AudioRow], columns: Columns) -> Iterator[int]:
    """Find the rows of `table` that may have the same audio, file name or id as one of `rows`.

    `rows` are the rows that `data.limit` keeps. Rows past the limit matter too: default ids are
    lengthened when file names clash, and setting the limit must not change any id.
    """
    import pyarrow
    from pyarrow import compute

    keys = {column_key(key): key for key in table.column_names}
    audio_key = next(keys[key] for key in columns.names("audio") if key in keys)
    id_key = next((keys[key] for key in columns.names("id") if key in keys), None)
    stems = {each.audio.stem for each in rows}
    ids = {columns.label(each.row, "id") for each in rows}
    sizes = {each.audio.stat().st_size for each in rows if each.is_embedded}
    index = 0
    for batch in table.with_format("arrow").iter(1000):
        audio, blank = batch[audio_key], [None] * len(batch)
        fields = {"bytes" if pyarrow.types.is_binary(audio.type) else "path": audio}
        if pyarrow.types.is_struct(audio.type):
            fields = {each.name: compute.struct_field(audio, each.name) for each in audio.type}
        paths = fields["path"].to_pylist() if "path" in fields else blank
        has_bytes = "bytes" in fields and not pyarrow.types.is_null(fields["bytes"].type)
        lengths = compute.binary_length(fields["bytes"]).to_pylist() if has_bytes else blank
        names = batch[id_key].to_pylist() if id_key else blank
        for path, length, name in zip(paths, lengths, names, strict=True):
            is_alike = Path(str(path)).stem in stems if path else length in sizes or length is None
            if is_alike or (name is not None and str(name) in ids):
                yield index
            index += 1


def _entries(rows: Sequence[_AudioRow | Problem], name: str, parser: RowParser) -> Iterator[Entry]:
    """Yield an Utterance or a Problem for each row.

    If a row embeds audio that no other row has, the audio is assumed to be just that row's segment,
    already cut from a longer recording. The row's time and channel columns then describe the longer
    recording, so they are ignored unless the user names them in `data.columns`.
    """
    columns, good = parser.columns, _good(rows)
    uses = Counter(each.audio for each in good)
    stems = Counter(each.audio.stem for each in good)
    ids = Counter(columns.label(each.row, "id") for each in good)
    ignored = {role: "" for role in (*TIME_ROLES, "channel") if not columns.chosen.get(role)}
    cut_parser = RowParser(columns.choose(ignored), parser.folder)
    uncut = [each for each in good if not each.is_embedded or uses[each.audio] > 1]
    if uncut:
        shared = len({each.source(columns) for each in good}) < len(good)
        columns = find_time_columns(name, [each.row for each in uncut], columns, shared=shared)
    parser = RowParser(columns, parser.folder, [(each.row, each.source(columns)) for each in uncut])
    for each in rows:
        if isinstance(each, Problem):
            yield each
            continue
        is_cut = each.is_embedded and uses[each.audio] == 1
        row_parser = cut_parser if is_cut else parser
        try:
            times = row_parser.times(each.row, each.source(columns))
            utterance = row_parser.utterance(each.row, each.audio, times)
            if is_cut:
                utterance = _as_cut(utterance, each, columns)
        except BadRowError as error:
            yield Problem(each.row.origin, str(error), columns.label(each.row, "id"))
            continue
        if utterance.id and ids[utterance.id] > 1 and not columns.chosen.get("id"):
            # In FLEURS an id names a sentence, which several people read.
            utterance = replace(utterance, id=f"{utterance.id}-{each.number}")
        elif each.is_embedded and not utterance.id and stems[each.audio.stem] > 1:
            # The default id would contain the cache's path, which differs between machines.
            utterance = replace(utterance, id=f"{each.audio.stem}-{each.number}")
        yield utterance


def _as_cut(utterance: Utterance, row: _AudioRow, columns: Columns) -> Utterance:
    """Treat a row's embedded audio as already cut, and set the utterance's channel from the row.

    Raise BadRowError if the row's start and end times suggest that the audio is an uncut recording.
    """
    user_decided = utterance.offset_s is not None or columns.chosen.get("offset") == ""
    if not user_decided and _seems_uncut(row, columns):
        raise BadRowError(
            "its times lie well inside its embedded audio. To cut the audio, name the columns with "
            "data.columns.offset and data.columns.end. To use it whole, set data.columns.offset="
        )
    with suppress(BadRowError):  # A column called `channel` may hold a TV or radio station.
        if channel := columns.label(row.row, "channel"):
            return replace(utterance, side=channel_index(channel, first=0))
    return utterance


def _seems_uncut(row: _AudioRow, columns: Columns) -> bool:
    """Tell whether the row's start and end times select only a part of the row's audio."""
    for name in row.row.cells:
        role = time_role(name)
        if role and columns.chosen.get(role) is None:
            columns = columns.choose({role: name})
    if columns.chosen.get("end"):  # The duration may be that of the whole audio.
        columns = columns.choose({"duration": ""})
    with suppress(BadRowError, soundfile.LibsndfileError):
        offset_s, duration_s = read_times(row.row, columns)
        if offset_s is not None and duration_s:
            length_s = soundfile.info(row.audio).duration
            return offset_s + duration_s <= length_s + 0.1 and duration_s < length_s - CUT_MARGIN_S
    return False


def _save_embedded_audio(cell: Mapping[str, Any]) -> Path | None:
    """Write the audio embedded in a data set's cell to a file in the cache, and return its path.

    Return None if the cell holds neither encoded bytes nor an array of samples.
    """
    name, content, samples = cell.get("path"), cell.get("bytes"), cell.get("array", ())
    if isinstance(name, bytes):
        name, content = None, name
    if not content and np.size(samples) > 1 and cell.get("sampling_rate"):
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
