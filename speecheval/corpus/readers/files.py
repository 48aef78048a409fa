"""Loose audio: one file, a folder or a glob, with any transcripts that lie beside it."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speecheval.corpus.readers.manifest import with_ids
from speecheval.corpus.utterance import AUDIO_SUFFIXES, Entry, Utterance
from speecheval.errors import RequestError
from speecheval.io.tables import Problem, read_text

_TRANSCRIPT_SUFFIXES = (".txt", ".TXT", ".lab", ".normalized.txt")


@dataclass(frozen=True)
class Files:
    path: str

    def read(self) -> Sequence[Entry]:
        path = Path(self.path).expanduser().absolute()
        if path.is_file():
            return with_ids([_entry(path)], path.parent)
        # Unlike Path.rglob, this follows links to folders and leaves hidden files out.
        pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else os.path.expanduser(self.path)
        found = sorted(
            file.absolute()
            for file in map(Path, glob.glob(pattern, recursive=True))
            if file.suffix.lower() in AUDIO_SUFFIXES and not file.is_dir()
        )
        if not found:
            raise RequestError(
                f"data.path={self.path} matches no audio file ({', '.join(AUDIO_SUFFIXES)})."
            )
        root = Path(os.path.commonpath([file.parent for file in found]))
        return with_ids([_entry(file) for file in found], root)


def _entry(audio: Path) -> Entry:
    beside = [audio.with_suffix(suffix) for suffix in _TRANSCRIPT_SUFFIXES]
    transcript = next((f for f in (*beside, Path(f"{audio}.txt")) if f.is_file()), None)
    try:
        text = " ".join(read_text(transcript).split()) if transcript else None
    except RequestError as error:
        return Problem(str(audio), str(error), audio.stem)
    if text and any(audio.with_suffix(suffix).is_file() for suffix in (".PHN", ".phn")):
        text = re.sub(r"^\d+ \d+ ", "", text)  # TIMIT's begin with the first and last sample.
    return Utterance("", audio, text, origin=str(audio))
