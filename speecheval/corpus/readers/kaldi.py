"""Read a Kaldi data folder: wav.scp, and any of text, segments, utt2spk and similar files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from speecheval.corpus.paths import existing_path, locate_audio, require_few_enough
from speecheval.corpus.pipes import AudioSource, source_of_command
from speecheval.corpus.utterance import Entry, Utterance, channel_index
from speecheval.errors import RequestError
from speecheval.io.columns import plain_cells, seconds, time_span
from speecheval.io.tables import BadRowError, Problem, filled_lines, id_and_rest

_MAIN_FILES = ("wav.scp", "text", "segments", "utt2spk", "reco2file_and_channel")
_NOT_METADATA = ("utt2spk", "spk2utt", "utt2dur", "utt2num_frames", "utt2num_samples")
# Kaldi's extract-segments accepts a segment that ends up to this long after its recording.
_MAX_OVERRUN_S = 0.5


@dataclass(frozen=True)
class Kaldi:
    path: str
    limit: int | None = None

    def read(self) -> Iterator[Entry]:
        path = existing_path(self.path)
        folder = path if path.is_dir() else path.parent
        if not (folder / "wav.scp").is_file():
            raise RequestError(f"{folder} is not a Kaldi data folder: it has no wav.scp.")
        data = _DataFolder(folder)
        require_few_enough(folder / data.index, self.limit)
        yield from data.load()
        for key, origin in data.origins[data.index].items():
            try:
                yield data.utterance(key, origin)
            except BadRowError as error:
                yield Problem(origin, str(error), key)
        for key, origin in data.origins["text"].items():
            if key not in data.origins[data.index]:
                yield Problem(origin, f"{key} has a transcript, but no line in {data.index}", key)


class _DataFolder:
    """The contents of a Kaldi data folder, whose files consist of `id value` lines.

    `index` is the name of the file that lists the utterances: `segments` or `wav.scp`.
    """

    def __init__(self, folder: Path) -> None:
        self.index = "segments" if (folder / "segments").is_file() else "wav.scp"
        self.origins: dict[str, dict[str, str]] = defaultdict(dict)  # By file name, then by id.
        self._values: dict[str, dict[str, str]] = defaultdict(dict)
        self._metadata: dict[str, dict[str, str]] = {}
        self._sources: dict[str, AudioSource] = {}
        self._folder = folder

    def load(self) -> Iterator[Problem]:
        """Read the folder's files, and yield a Problem for each id that is repeated in a file."""
        for file in filter(Path.is_file, (self._folder / name for name in _MAIN_FILES)):
            origins = self.origins[file.name]
            for origin, line in filled_lines(file):
                key, value = id_and_rest(line)
                if key in origins:
                    reason = f"the id {key} is used twice, first at {origins[key]}"
                    yield Problem(origin, reason, key)
                else:
                    origins[key], self._values[file.name][key] = origin, value
        for file in sorted([*self._folder.glob("utt2*"), *self._folder.glob("spk2*")]):
            if file.is_file() and file.name not in _NOT_METADATA and not file.suffix:
                self._metadata[file.name] = dict(id_and_rest(ln) for _, ln in filled_lines(file))

    def utterance(self, key: str, origin: str) -> Utterance:
        recording, offset_s, duration_s, channel = key, None, None, None
        if self.index == "segments":
            recording, offset_s, duration_s, channel = _parse_segment(self._values["segments"][key])
        name = recording if channel is None else f"{recording}-ch{channel}"
        source, side = self._source(recording), None
        if source.mono:
            if channel:
                raise BadRowError(
                    f"it asks for channel {channel}, but its command gives one channel"
                )
            channel = source.channel
        elif file_and_channel := self._values["reco2file_and_channel"].get(recording):
            side = channel_index(file_and_channel.split()[-1], first=1)
        speaker = self._values["utt2spk"].get(key, "")
        meta = {
            file[len("utt2") :]: values.get(key if file.startswith("utt2") else speaker)
            for file, values in self._metadata.items()
        }
        return Utterance(
            id=key,
            audio=source.audio,
            text=self._values["text"].get(key),
            offset_s=offset_s,
            duration_s=duration_s,
            channel=channel,
            speaker=speaker or None,
            origin=origin,
            side=side,
            via_rate=source.rate,
            meta=plain_cells(meta),
            max_overrun_s=_MAX_OVERRUN_S,
            first_channel=channel is None and side is None and not source.mono,
            recording=name,
        )

    def _source(self, recording: str) -> AudioSource:
        if recording not in self._sources:
            if recording not in self._values["wav.scp"]:
                raise BadRowError(f"its recording {recording} is not in wav.scp")
            self._sources[recording] = _parse_wav(self._values["wav.scp"][recording], self._folder)
        return self._sources[recording]


def _parse_segment(line: str) -> tuple[str, float, float | None, int | None]:
    """Parse `recording start end [channel]` into a recording, offset, duration and channel."""
    fields = line.split()
    if len(fields) not in (3, 4):
        raise BadRowError("not `utterance recording start end`")
    recording, start, end, *rest = fields
    if re.fullmatch(r"-1(\.0*)?", end):  # The segment runs to the end of the recording.
        start_s, duration_s = seconds(start, "start") or 0.0, None
    else:
        start_s, end_s = time_span(start, end)
        duration_s = end_s - start_s
    return recording, start_s, duration_s, channel_index(rest[0], first=0) if rest else None


def _parse_wav(line: str, folder: Path) -> AudioSource:
    if line.endswith("|"):
        return source_of_command(line[:-1].strip(), folder)
    if re.search(r"\.ark:\d+$", line):
        raise BadRowError(f"its audio lies in the archive {line}. List audio files in wav.scp")
    return AudioSource(locate_audio(line, folder, refuse_ambiguous=True))
