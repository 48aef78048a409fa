"""Read NIST's STM files, whose lines are `file channel speaker start end [<labels>] words`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speecheval.corpus.paths import AUDIO_SUFFIXES, existing_path
from speecheval.corpus.utterance import Entry, Utterance, channel_index
from speecheval.errors import RequestError
from speecheval.io.tables import BadRowError, convert_rows
from speecheval.scoring.formats.text_lines import timed_lines
from speecheval.scoring.formats.texts import Line

_AUDIO_FOLDERS = ("sph", "wav", "audio", "flac")


@dataclass(frozen=True)
class Stm:
    path: str

    def read(self) -> Iterator[Entry]:
        path = existing_path(self.path).absolute()
        files = [path] if path.is_file() else sorted(path.rglob("[!.]*.[sS][tT][mM]"))
        if not files:
            raise RequestError(f"{path} holds no .stm file.")
        audio = {folder: _audio_near(folder) for folder in {file.parent for file in files}}
        for file in files:
            to_utterance = partial(_utterance, audio=audio[file.parent])
            yield from convert_rows(timed_lines(file, "stm"), to_utterance)


def _audio_near(folder: Path) -> dict[str, list[Path]]:
    """Find the audio files near an STM file, keyed by file name both with and without suffix.

    The search covers `folder`, then its subfolders with names such as `sph` or `wav`, then sibling
    folders with those names. If a file name occurs in several folders, the first folder is used.
    """
    nearby = [top / name for top in (folder, folder.parent) for name in _AUDIO_FOLDERS]
    found: dict[str, list[Path]] = {}
    for place in [folder, *nearby]:
        here = defaultdict(list)
        for file in place.glob("*"):
            if file.suffix.lower() in AUDIO_SUFFIXES:
                here[file.stem].append(file)
                here[file.name].append(file)
        found = here | found
    return found


def _utterance(line: Line, audio: dict[str, list[Path]]) -> Utterance:
    segment = line.segment
    assert segment is not None
    files = audio.get(segment.recording, [])
    if len(files) != 1:
        found = " and ".join(sorted(file.name for file in files)) or "no audio file"
        raise BadRowError(
            f"looked for the recording {segment.recording} near the STM file and found {found}"
        )
    side, recording = None, segment.recording
    if segment.channel.upper() not in ("NA", "<NA>"):
        # Unlike `channel`, `side` accepts mono audio: a call's channel B may be its own file.
        side = channel_index(segment.channel, first=1)
        recording += f"-{segment.channel.upper()}"
    return Utterance(
        id=segment.id,
        audio=files[0],
        text=segment.text,
        offset_s=segment.start_s,
        duration_s=segment.end_s - segment.start_s,
        channel=0 if side == 0 else None,
        speaker=segment.speaker,
        origin=line.origin,
        side=side,
        meta=line.meta,
        sclite=True,
        recording=recording,
    )
