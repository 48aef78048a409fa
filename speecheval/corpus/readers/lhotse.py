"""Lhotse's manifests: cuts, or recordings with supervisions."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.corpus.readers.pipes import Source, find_source
from speecheval.corpus.utterance import Entry, Utterance, existing, locate, require_few_enough
from speecheval.errors import RequestError
from speecheval.io.columns import plain_cells, seconds
from speecheval.io.tables import BadRowError, Excluded, Problem, Row, read_records

Record = Mapping[str, Any]
Key = tuple[str, str]  # A supervision's id, and its recording, channel and start.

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
        recordings = {}
        for row in _rows(folder / path.name.replace("supervisions", "recordings")):
            if isinstance(row, Problem):
                yield row
            else:
                recordings[str(row.cells.get("id"))] = row.cells

        def of_supervision(row: Row) -> list[Utterance]:
            if (name := str(row.cells["recording_id"])) not in recordings:
                raise BadRowError(f"its recording {name} is not among the recordings")
            return [_utterance(row.cells, recordings[name], 0.0, row.origin, folder)]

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
        self._overhanging: dict[Key, str] = {}

    def utterances(self, row: Row) -> list[Entry]:
        """A cut with one supervision is transcribed whole; else they go one at a time."""
        cut = row.cells
        if cut.get("type", "MonoCut") not in ("MonoCut", "MultiCut", "Cut"):
            raise BadRowError(f"it is a {cut['type']}; save its audio with Lhotse first")
        if reason := (cut.get("custom") or {}).get("_skipme"):
            return [Excluded(row.origin, f"its _skipme is {reason}", str(cut["id"]))]
        start_s, supervisions = seconds(cut["start"], "start") or 0.0, cut.get("supervisions") or []
        alone, taken = len(supervisions) <= 1, []
        for each in supervisions:
            place = f"{cut['recording']['id']} {each.get('channel')} {start_s + each['start']:z.3f}"
            key = str(each["id"]), place
            if (
                each["start"] < -_ROUNDING_S
                or each["start"] + each["duration"] > cut["duration"] + _ROUNDING_S
            ):
                self._overhanging.setdefault(key, row.origin)
            elif key not in self._given or (alone and self._given[key]):
                self._given[key] = alone
                taken.append(each)
        shared = {"channel": cut.get("channel")}
        taken = [e | {"custom": (cut.get("custom") or {}) | (e.get("custom") or {})} for e in taken]
        if not alone:
            return [
                _utterance(shared | each, cut["recording"], start_s, row.origin, self._folder)
                for each in taken
            ]
        whole = shared | {key: cut[key] for key in ("id", "start", "duration")}
        return [
            _utterance(each | whole, cut["recording"], 0.0, row.origin, self._folder)
            for each in (taken if supervisions else [{}])
        ]

    def never_whole(self) -> Iterator[Problem]:
        for key, origin in self._overhanging.items():
            if key not in self._given:
                yield Problem(
                    origin,
                    f"its supervision {key[0]} reaches outside the cut, and no cut holds all of "
                    "it. Use Lhotse's trim_to_supervisions, or give the supervisions themselves",
                    key[0],
                )


def _utterance(
    supervision: Record, recording: Record, base_s: float, origin: str, folder: Path
) -> Utterance:
    rate = None
    for transform in recording.get("transforms") or []:
        if transform["name"] != "Resample":
            raise BadRowError(f"it applies {transform['name']}; save its audio with Lhotse first")
        rate = recording["sampling_rate"]
    source, channel = _source(recording, supervision.get("channel"), folder)
    speaker = supervision.get("speaker")
    if not isinstance(supervision.get("text"), str | None):
        raise BadRowError(f"its transcript must be text, not {supervision['text']!r}")
    return Utterance(
        str(supervision["id"]),
        source.audio,
        supervision.get("text"),
        seconds(base_s + supervision["start"], "start"),
        seconds(supervision["duration"], "duration"),
        channel,
        None if speaker is None else str(speaker),
        origin,
        via_rate=source.rate or rate,
        meta=plain_cells(
            {key: supervision.get(key) for key in ("gender", "language")}
            | (supervision.get("custom") or {})
        ),
    )


def _source(recording: Record, channel: Any, folder: Path) -> tuple[Source, int | None]:
    """Find the file that holds the wanted channels, and which of its own channels they are."""
    wanted = channel if isinstance(channel, list) else [channel or 0]
    for entry in recording["sources"]:
        held = entry["channels"]
        if set(wanted) == set(held) or (len(wanted) == 1 and wanted[0] in held):
            if entry["type"] == "command":
                source = find_source(entry["source"], folder)
            elif entry["type"] == "file":
                source = Source(locate(entry["source"], folder, either=True))
            else:
                raise BadRowError(f"its audio is of the type {entry['type']}, not a file")
            whole = len(wanted) == len(held)
            return source, source.channel if whole else held.index(wanted[0])
    raise BadRowError(f"no one audio file holds exactly its channels {wanted}")
