"""Which group a segment belongs to under `data.group_by`, and where it comes in that group."""

import os
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from speecheval.console import log
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Command, Entry, ExcludedRow, Utterance
from speecheval.errors import RequestError
from speecheval.io.columns import seconds
from speecheval.io.ids import Place, default_ids, plain_id
from speecheval.io.tables import BadRowError, Problem, column_key
from speecheval.io.time_columns import time_role

# Unless the corpus has a column of that name, each of these means a segment's recording.
_RECORDING = ("recording", "recording_id", "audio")
_INDEX_COLUMNS = ("chunk_index", "segment_index")


def group_names(entries: Sequence[Entry], column: str) -> list[Entry]:
    """Set each utterance's `group`. One that has no value in the column becomes a bad row.

    An excluded row keeps its segments only if the group of each is known.
    """
    excluded = [s for each in entries if isinstance(each, ExcludedRow) for s in each.segments]
    named = _with_groups([*entries, *excluded], column)
    grouped, pending = named[: len(entries)], iter(named[len(entries) :])
    for index, entry in enumerate(grouped):
        if isinstance(entry, ExcludedRow):
            own = list(islice(pending, len(entry.segments)))
            placed = tuple(each for each in own if isinstance(each, Utterance))
            grouped[index] = replace(entry, segments=placed if len(placed) == len(own) else ())
    return grouped


def _with_groups(entries: Sequence[Entry], column: str) -> list[Entry]:
    utterances = [each for each in entries if isinstance(each, Utterance)]
    key = column_key(column)
    names = [_cell(each, key) for each in utterances]
    if not any(names) and key in _RECORDING:
        names = list(_recording_names(utterances))
    if utterances and not any(names):
        _refuse_column("group_by", column, utterances, also="recording")
    names = [name and unicodedata.normalize("NFC", name) for name in names]
    _check_spellings(dict.fromkeys(filter(None, names)))
    pending = iter(names)
    grouped: list[Entry] = []
    for entry in entries:
        if isinstance(entry, Problem):
            grouped.append(entry)
        elif group := next(pending):
            grouped.append(replace(entry, group=group))
        else:
            reason = f"it has no {column}, which data.group_by needs"
            grouped.append(Problem(entry.origin or entry.id, reason, entry.id))
    return grouped


def in_order(
    groups: Mapping[str, Sequence[Utterance]], options: CorpusOptions
) -> dict[str, list[Utterance]]:
    """Sort each group's segments by `data.order_by`, or else by time.

    Segments that lie in separate files have no common clock. They go by a column of start times
    or of indices where the corpus has one, and otherwise keep the corpus's order.
    """
    if options.order_by is not None:
        key, everything = column_key(options.order_by), [s for g in groups.values() for s in g]
        if everything and not any(_cell(each, key) for each in everything):
            _refuse_column("order_by", options.order_by, everything, also="offset")
        return {name: _by_column(segments, key) for name, segments in groups.items()}
    ordered, methods = {}, set()
    for name, segments in groups.items():
        ordered[name] = _by_file_and_time(segments)
        if len({audio_key(each) for each in segments}) > 1:
            if column := _order_column(segments):
                ordered[name] = _by_column(ordered[name], column)
            methods.add(f"by their {column}" if column else "in the corpus's order")
    if methods:
        log.info(
            "Segments in separate files are joined %s. data.order_by names a column to go by.",
            ", or ".join(sorted(methods)),
        )
    return ordered


def _check_spellings(names: Iterable[str]) -> None:
    """Find group names that may be one name typed in two ways."""
    by_id: dict[str, str] = {}
    by_look: dict[str, str] = {}
    alike = []
    for name in names:
        if (other := by_id.setdefault(plain_id(name), name)) != name:
            raise RequestError(
                f"The groups {other!r} and {name!r} would have the same id in hyp.txt. Rename one."
            )
        look = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := by_look.setdefault(look, name)) != name:
            alike.append((other, name))
    if alike:
        log.warning("%r and %r look alike, and are scored as two groups.", *alike[0])


def _cell(utterance: Utterance, key: str) -> str | None:
    """Return a further column, the speaker or the offset as text, or None if it is empty."""
    cells = {"speaker": utterance.speaker, "offset": utterance.offset_s}
    if isinstance(utterance.meta, Mapping):
        cells |= {column_key(str(name)): value for name, value in utterance.meta.items()}
    value = cells.get(key)
    return None if value is None or value != value else str(value).strip() or None


def _refuse_column(key: str, column: str, utterances: Sequence[Utterance], also: str) -> None:
    columns = {str(name) for each in utterances for name in each.meta} | {also}
    if any(each.speaker for each in utterances):
        columns.add("speaker")
    raise RequestError(
        f"data.{key}={column} names no column of the corpus. "
        f"Choose one of: {', '.join(sorted(columns))}."
    )


def audio_key(utterance: Utterance) -> Hashable:
    """Return a value that the utterances of one file, command or array share."""
    audio = utterance.audio
    return audio if isinstance(audio, Path | Command) else id(audio)


def _recording_names(utterances: Sequence[Utterance]) -> list[str]:
    """Name each utterance's recording. Each channel or track of a file is one recording.

    Where the layout gives no name, a file is named as an utterance without an id would be, and an
    array after its first segment.
    """
    keys = [(audio_key(each), each.channel_name) for each in utterances]
    first: dict[Hashable, Utterance] = {}
    for key, utterance in zip(keys, utterances, strict=True):
        first.setdefault(key, utterance)
    places = [
        Place(each.audio, each.channel_name)
        if isinstance(each.audio, Path)
        else Place(Path(each.id))
        for each in first.values()
    ]
    folders = [place.audio.parent for place in places if place.audio.is_absolute()]
    root = Path(os.path.commonpath(folders)) if folders else Path()
    defaults = dict(zip(first, default_ids(places, root), strict=True))
    return [each.recording or defaults[key] for key, each in zip(keys, utterances, strict=True)]


def _by_file_and_time(segments: Sequence[Utterance]) -> list[Utterance]:
    files = {key: place for place, key in enumerate(dict.fromkeys(map(audio_key, segments)))}
    return sorted(segments, key=lambda each: (files[audio_key(each)], each.offset_s or 0.0))


def _order_column(segments: Sequence[Utterance]) -> str | None:
    """Find a column of start times or indices that every one of these segments has."""
    keys = [column_key(str(name)) for name in segments[0].meta]
    candidates = [key for key in keys if key in _INDEX_COLUMNS or time_role(key) == "offset"]
    for key in candidates:
        with suppress(BadRowError):
            if all(seconds(_cell(each, key), key) is not None for each in segments):
                return key
    return None


def _by_column(segments: Sequence[Utterance], key: str) -> list[Utterance]:
    def position(segment: Utterance) -> float:
        cell = _cell(segment, key)
        with suppress(BadRowError):
            if (number := seconds(cell, key)) is not None:
                return number
        raise RequestError(
            f"{segment.origin or segment.id} cannot be put in order: its {key} must be a number "
            f"from 0 or a time, not {cell or ''!r}."
        )

    return sorted(segments, key=position)
