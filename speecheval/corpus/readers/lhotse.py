"""Lhotse's manifests: cuts, or recordings with supervisions."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.corpus.readers.pipes import Source, find_source
from speecheval.corpus.utterance import (
    Entry,
    ExcludedRow,
    Utterance,
    existing,
    locate,
    require_few_enough,
)
from speecheval.errors import RequestError
from speecheval.io.columns import plain_cells, seconds
from speecheval.io.tables import BadRowError, Problem, Row, read_records

Record = Mapping[str, Any]
Key = tuple[str, str, str]  # A supervision's id; its recording, channel and start; its text.

_ROUNDING_S = 0.02


@dataclass(frozen=True)
class Lhotse:
    """`split` picks among the manifests of a folder by a part of their names."""

    path: str
    split: str | None = None
    limit: int | None = None

    def read(self) -> Iterator[Entry]:
        path = existing(self.path)
        if path.is_dir():
            path = _manifest_in(path, self.split)
        folder = path.parent
        require_few_enough(path, self.limit)
        if "cuts" in path.name or not re.search("recordings|supervisions", path.name):
            cuts = _Cuts(folder)
            yield from _each(path, cuts.utterances)
            yield from cuts.never_whole()
            return
        recordings: dict[str, list[Record]] = defaultdict(list)
        for row in _rows(folder / path.name.replace("supervisions", "recordings")):
            if isinstance(row, Problem):
                yield row
            elif row.cells not in (namesakes := recordings[str(row.cells.get("id"))]):
                namesakes.append(row.cells)

        def of_supervision(row: Row) -> list[Utterance]:
            if (name := str(row.cells["recording_id"])) not in recordings:
                raise BadRowError(f"its recording {name} is not among the recordings")
            if len(recordings[name]) > 1:
                raise BadRowError(f"several different recordings have the id {name}")
            return [_utterance(row.cells, recordings[name][0], 0.0, row.origin, folder)]

        yield from _each(folder / path.name.replace("recordings", "supervisions"), of_supervision)


def _manifest_in(folder: Path, split: str | None) -> Path:
    """Prefer cuts to supervisions, and a name that has the split as a whole part of it."""
    files = sorted(folder.glob("[!.]*.json*"))
    if split:
        whole = [file for file in files if re.search(rf"(^|_){re.escape(split)}[_.]", file.name)]
        files = whole or [file for file in files if split in file.name]
    cuts, supervisions = ([f for f in files if kind in f.name] for kind in ("cuts", "supervisions"))
    if len(found := cuts or supervisions) != 1:
        choice = f"several: {', '.join(file.name for file in found)}" if found else "none"
        raise RequestError(
            f"Looked in {folder} for cuts or supervisions and found {choice}. "
            "Set data.split to a part of one's name, or name the file itself."
        )
    return found[0]


def _rows(path: Path) -> Iterator[Row | Problem]:
    rows = read_records(path, ())
    if rows is None:
        raise RequestError(f"{path} is no Lhotse manifest: it holds no JSON objects.")
    return rows


def _each(path: Path, convert: Callable[[Row], Iterable[Entry]]) -> Iterator[Entry]:
    for row in _rows(path):
        try:
            yield from [row] if isinstance(row, Problem) else convert(row)
        except BadRowError as error:
            yield Problem(row.origin, str(error))
        except KeyError as error:
            yield Problem(row.origin, f"it has no {error}")
        except (TypeError, AttributeError) as error:
            yield Problem(row.origin, f"its fields are not as Lhotse writes them ({error})")


class _Cuts:
    """Gives each supervision once, from a cut that holds all of it.

    Trimming leaves a supervision in every cut that it overlaps, and its text would not fit those.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._given: dict[Key, bool] = {}  # Whether it came from a cut with no other.
        self._outside: dict[Key, tuple[str, str]] = {}  # A cut's origin, and what it lacks.

    def utterances(self, row: Row) -> list[Entry]:
        """A cut with one supervision is transcribed whole; else they go one at a time."""
        cut = row.cells
        if cut.get("type", "MonoCut") not in ("MonoCut", "MultiCut", "Cut"):
            raise BadRowError(f"it is a {cut['type']}; save its audio with Lhotse first")
        if reason := (cut.get("custom") or {}).get("_skipme"):
            segments = self._excluded_segments(row)
            return [ExcludedRow(row.origin, f"its _skipme is {reason}", str(cut["id"]), segments)]
        start_s, supervisions = _time(cut["start"], "start"), cut.get("supervisions") or []
        alone, taken = len(supervisions) <= 1, []
        for each in supervisions:
            place = f"{cut['recording']['id']} {each.get('channel')} {start_s + each['start']:z.3f}"
            key = str(each["id"]), place, str(each.get("text"))
            channels = _shared_channels(cut, each)
            if (
                each["start"] < -_ROUNDING_S
                or each["start"] + each["duration"] > cut["duration"] + _ROUNDING_S
            ):
                self._outside.setdefault(key, (row.origin, "reaches outside the cut"))
            elif channels == []:
                self._outside.setdefault(key, (row.origin, "is on another channel than the cut"))
            elif key not in self._given or (alone and self._given[key]):
                self._given[key] = alone
                custom = (cut.get("custom") or {}) | (each.get("custom") or {})
                taken.append(each | {"channel": channels, "custom": custom})
        if not alone:
            return [
                _utterance(each, cut["recording"], start_s, row.origin, self._folder)
                for each in taken
            ]
        whole = {key: cut[key] for key in ("id", "start", "duration")}
        return [
            _utterance(each | whole, cut["recording"], 0.0, row.origin, self._folder)
            for each in (taken if supervisions else [{"channel": cut.get("channel")}])
        ]

    def _excluded_segments(self, row: Row) -> tuple[Utterance, ...]:
        """Read an excluded cut for the sake of its groups. A damaged one is no error."""
        cut = row.cells
        whole = {"id": cut["id"], "start": 0.0, "duration": 0.0}
        try:
            supervisions = [
                each
                | whole
                | {"channel": _shared_channels(cut, each)}
                | {"custom": cut["custom"] | (each.get("custom") or {})}
                for each in cut.get("supervisions") or [{}]
            ]
            return tuple(
                _utterance(each, cut["recording"], 0.0, row.origin, self._folder)
                for each in supervisions
            )
        except (BadRowError, KeyError, TypeError, AttributeError):
            return ()

    def never_whole(self) -> Iterator[Problem]:
        for key, (origin, fault) in self._outside.items():
            if key not in self._given:
                yield Problem(
                    origin,
                    f"its supervision {key[0]} {fault}, and no cut holds all of it. "
                    "Use Lhotse's trim_to_supervisions, or give the supervisions themselves",
                    key[0],
                )


def _channels(record: Record) -> list[int] | None:
    channel = record.get("channel")
    return channel if channel is None or isinstance(channel, list) else [channel]


def _shared_channels(cut: Record, supervision: Record) -> list[int] | None:
    """Return those of a supervision's channels that its cut has. None if neither names any."""
    of_cut, own = _channels(cut), _channels(supervision)
    if of_cut is None or own is None:
        return own or of_cut
    return [channel for channel in own if channel in of_cut]


def _time(value: object, what: str) -> float:
    if (time_s := seconds(value, what)) is None:
        raise BadRowError(f"its {what} is blank")
    return time_s


def _utterance(
    supervision: Record, recording: Record, base_s: float, origin: str, folder: Path
) -> Utterance:
    rate = None
    for transform in recording.get("transforms") or []:
        if transform["name"] != "Resample":
            raise BadRowError(f"it applies {transform['name']}; save its audio with Lhotse first")
        rate = recording["sampling_rate"]
    wanted = _channels(supervision) or _only_channel(recording)
    source, held = _source(recording, wanted, folder)
    speaker = supervision.get("speaker")
    if not isinstance(supervision.get("text"), str | None):
        raise BadRowError(f"its transcript must be text, not {supervision['text']!r}")
    name = str(recording["id"])
    if len(_all_channels(recording)) > len(wanted):
        name += f"-ch{'+'.join(map(str, wanted))}"
    return Utterance(
        id=str(supervision["id"]),
        audio=source.audio,
        text=supervision.get("text"),
        offset_s=_time(base_s + supervision["start"], "start"),
        duration_s=_time(supervision["duration"], "duration"),
        channel=source.channel if len(wanted) == len(held) else held.index(wanted[0]),
        speaker=None if speaker is None else str(speaker),
        origin=origin,
        via_rate=source.rate or rate,
        meta=plain_cells(
            {key: supervision.get(key) for key in ("gender", "language")}
            | (supervision.get("custom") or {})
        ),
        recording=name,
        stated_channels=None if source.mono else len(held),
    )


def _all_channels(recording: Record) -> list[int]:
    return [channel for entry in recording["sources"] for channel in entry["channels"]]


def _only_channel(recording: Record) -> list[int]:
    if len(channels := _all_channels(recording)) > 1:
        raise BadRowError(f"it names no channel, and its recording has the channels {channels}")
    return channels


def _source(recording: Record, wanted: list[int], folder: Path) -> tuple[Source, list[int]]:
    """Find the one file that holds the wanted channels, and return it with all of its channels."""
    entries = [
        entry
        for entry in recording["sources"]
        if set(wanted) == set(entry["channels"])
        or (len(wanted) == 1 and wanted[0] in entry["channels"])
    ]
    if not entries:
        raise BadRowError(f"no one audio file holds exactly its channels {wanted}")
    if len(entries) > 1:
        raise BadRowError(f"several of its recording's sources hold its channels {wanted}")
    (entry,) = entries
    if entry["type"] == "command":
        source = find_source(entry["source"], folder)
    elif entry["type"] == "file":
        source = Source(locate(entry["source"], folder, either=True))
    else:
        raise BadRowError(f"its audio is of the type {entry['type']}, not a file")
    if source.mono and len(entry["channels"]) > 1:
        raise BadRowError(
            f"its source lists {entry['channels']}, but its command gives one channel"
        )
    return source, entry["channels"]
