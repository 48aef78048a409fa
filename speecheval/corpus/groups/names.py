"""Find the group that each segment belongs to."""

import os
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from speecheval.console import log
from speecheval.corpus.utterance import Entry, ExcludedRow, Utterance
from speecheval.errors import RequestError
from speecheval.io.ids import Place, default_ids, plain_id
from speecheval.io.tables import Problem, column_key, is_missing

# These values of `data.group_by` mean "by recording", unless the corpus has such a column.
_RECORDING = ("recording", "recording_id", "audio")


def assign_groups(entries: Sequence[Entry], column: str) -> list[Entry]:
    """Set each utterance's `group` from `column`. An utterance with no value becomes a Problem.

    The segments of skipped rows (ExcludedRow) get groups too, to show which groups are incomplete.
    """
    included = [each for each in entries if isinstance(each, Utterance)]
    excluded = [s for each in entries if isinstance(each, ExcludedRow) for s in each.segments]
    names = _group_names([*included, *excluded], column)
    included_names, excluded_names = iter(names[: len(included)]), iter(names[len(included) :])
    grouped: list[Entry] = []
    for entry in entries:
        if isinstance(entry, ExcludedRow):
            segments = tuple(replace(each, group=next(excluded_names)) for each in entry.segments)
            has_groups = all(each.group for each in segments)
            grouped.append(replace(entry, segments=segments if has_groups else ()))
        elif isinstance(entry, Problem):
            grouped.append(entry)
        elif name := next(included_names):
            grouped.append(replace(entry, group=name))
        else:
            reason = f"it has no {column}, which data.group_by needs"
            grouped.append(Problem(entry.where, reason, entry.id))
    return grouped


def _group_names(utterances: Sequence[Utterance], column: str) -> list[str | None]:
    key = column_key(column)
    names = [cell_text(each, key) for each in utterances]
    if not any(names) and key in _RECORDING:
        names = list(_recording_names(utterances))
    if utterances and not any(names):
        raise unknown_column(f"data.group_by={column}", utterances, also="recording")
    names = [name and unicodedata.normalize("NFC", name) for name in names]
    _check_spellings(dict.fromkeys(filter(None, names)))
    return names


def _check_spellings(names: Iterable[str]) -> None:
    """Refuse group names that differ only in whitespace, and warn of others that look alike."""
    by_id: dict[str, str] = {}
    by_look: dict[str, str] = {}
    alike = []
    for name in names:
        same_id = by_id.setdefault(plain_id(name), name)
        if same_id != name:
            raise RequestError(
                f"The groups {same_id!r} and {name!r} would have the same id in hyp.txt. "
                "Rename one."
            )
        look = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if by_look.setdefault(look, name) != name:
            alike.append((by_look[look], name))
    if alike:
        log.warning("%r and %r look alike, but are scored as two groups.", *alike[0])


def cell_text(utterance: Utterance, key: str) -> str | None:
    """Return an utterance's value in the column `key` as text, or None if it has no value.

    `key` is `speaker`, `offset` or the name of a metadata column.
    """
    cells = {"speaker": utterance.speaker, "offset": utterance.offset_s}
    if isinstance(utterance.meta, Mapping):
        cells |= {column_key(str(name)): value for name, value in utterance.meta.items()}
    value = cells.get(key)
    return None if is_missing(value) else str(value).strip() or None


def unknown_column(setting: str, utterances: Sequence[Utterance], also: str) -> RequestError:
    """Return the error for a `setting` that names an unknown column of the corpus.

    The message lists the corpus's columns. `also` is one more valid choice to list.
    """
    columns = {str(name) for each in utterances for name in each.meta} | {also}
    if any(each.speaker for each in utterances):
        columns.add("speaker")
    return RequestError(
        f"{setting} names no column of the corpus. Choose one of: {', '.join(sorted(columns))}."
    )


def _recording_names(utterances: Sequence[Utterance]) -> list[str]:
    """Return each utterance's group name under `data.group_by=recording`.

    Each channel or track counts as a separate recording. A recording that the corpus does not name
    takes the name of its audio file. A recording with no file takes the id of its first utterance.
    """
    keys = [(each.audio_key, each.channel_name) for each in utterances]
    places: dict[Hashable, Place] = {}
    for key, each in zip(keys, utterances, strict=True):
        if isinstance(each.audio, Path):
            places.setdefault(key, Place(each.audio, each.channel_name))
        else:
            places.setdefault(key, Place(Path(each.id)))
    folders = [place.audio.parent for place in places.values() if place.audio.is_absolute()]
    root = Path(os.path.commonpath(folders)) if folders else Path()
    defaults = dict(zip(places, default_ids(list(places.values()), root), strict=True))
    return [each.recording or defaults[key] for key, each in zip(keys, utterances, strict=True)]
