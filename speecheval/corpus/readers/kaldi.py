"""A Kaldi data folder: wav.scp, and any of text, segments, utt2spk and reco2file_and_channel."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from speecheval.corpus.readers.pipes import Source, find_source
from speecheval.corpus.utterance import (
    Entry,
    Utterance,
    channel_index,
    existing,
    locate,
    require_few_enough,
    span,
)
from speecheval.errors import RequestError
from speecheval.io.columns import plain_cells
from speecheval.io.tables import BadRowError, Problem, filled_lines, id_and_rest

_FILES = ("wav.scp", "text", "segments", "utt2spk", "reco2file_and_channel")
_DERIVED = ("spk2utt", "utt2dur", "utt2num_frames", "utt2num_samples")
# extract-segments trims a segment that ends up to this long after its recording.
_MAX_OVERSHOOT_S = 0.5

Table = dict[str, tuple[str, str]]  # From an id to its line's origin and the rest of that line.


@dataclass(frozen=True)
class _Place:
    recording: str
    offset_s: float | None = None
    duration_s: float | None = None
    channel: int | None = None


@dataclass(frozen=True)
class Kaldi:
    path: str
    limit: int | None = None

    def read(self) -> Iterator[Entry]:
        path = existing(self.path)
        folder = path if path.is_dir() else path.parent
        if not (folder / "wav.scp").is_file():
            raise RequestError(f"{folder} is no Kaldi data folder: it has no wav.scp.")
        index = "segments" if (folder / "segments").is_file() else "wav.scp"
        require_few_enough(folder / index, self.limit)
        tables: dict[str, Table] = {}
        for name in _FILES:
            table = tables.setdefault(name, {})
            for origin, line in filled_lines(folder / name) if (folder / name).is_file() else ():
                key, rest = id_and_rest(line)
                if key in table:
                    yield Problem(
                        origin, f"the id {key} is used twice, first at {table[key][0]}", key
                    )
                table.setdefault(key, (origin, rest))
        for file in sorted([*folder.glob("utt2*"), *folder.glob("spk2*")]):
            if file.is_file() and file.name not in (*_FILES, *_DERIVED) and not file.suffix:
                cells = ((origin, *id_and_rest(line)) for origin, line in filled_lines(file))
                tables[file.name] = {key: (origin, rest) for origin, key, rest in cells}
        sources: dict[str, Source] = {}
        for key, (origin, rest) in tables[index].items():
            try:
                place = _segment(rest) if index == "segments" else _Place(key)
                yield _utterance(key, origin, place, tables, sources, folder)
            except BadRowError as error:
                yield Problem(origin, str(error), key)
        for key, (origin, _) in tables["text"].items():
            if key not in tables[index]:
                yield Problem(origin, f"{key} has a transcript, but no line in {index}", key)


def _segment(line: str) -> _Place:
    fields = line.split()
    if len(fields) not in (3, 4):
        raise BadRowError("not `utterance recording start end`")
    recording, start, end, *channel = fields
    offset_s, duration_s = span(start, None if re.fullmatch(r"-1(\.0*)?", end) else end)
    return _Place(
        recording, offset_s, duration_s, channel_index(channel[0], first=0) if channel else None
    )


def _source(line: str, folder: Path) -> Source:
    if line.endswith("|"):
        return find_source(line[:-1].strip(), folder)
    if re.search(r"\.ark:\d+$", line):
        raise BadRowError(f"its audio lies in the archive {line}; list audio files in wav.scp")
    return Source(locate(line, folder, either=True))


def _utterance(
    key: str,
    origin: str,
    place: _Place,
    tables: dict[str, Table],
    sources: dict[str, Source],
    folder: Path,
) -> Utterance:
    def lookup(name: str, wanted: str) -> str | None:
        return tables[name][wanted][1] if wanted in tables[name] else None

    recording = place.recording
    if recording not in sources:
        if (line := lookup("wav.scp", recording)) is None:
            raise BadRowError(f"its recording {recording} is not in wav.scp")
        sources[recording] = _source(line, folder)
    source, channel, side = sources[recording], place.channel, None
    if source.mono:
        if channel:
            raise BadRowError(f"it asks for channel {channel}, but its command gives one channel")
        channel = source.channel
    elif file_and_channel := lookup("reco2file_and_channel", recording):
        side = channel_index(file_and_channel.split()[-1], first=1)
    speaker = lookup("utt2spk", key) or None
    meta = {
        name[4:]: lookup(name, key if name.startswith("utt2") else speaker or "")
        for name in tables
        if name not in _FILES
    }
    return Utterance(
        id=key,
        audio=source.audio,
        text=lookup("text", key),
        offset_s=place.offset_s,
        duration_s=place.duration_s,
        channel=channel,
        speaker=speaker,
        origin=origin,
        side=side,
        via_rate=source.rate,
        meta=plain_cells(meta),
        max_overrun_s=_MAX_OVERSHOOT_S,
        first_channel=channel is None and side is None and not source.mono,
        recording=recording if place.channel is None else f"{recording}-ch{place.channel}",
    )
