"""Read one audio file, a folder or a glob, with any transcript files beside the audio."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speecheval.console import counted, log
from speecheval.corpus.paths import AUDIO_SUFFIXES
from speecheval.corpus.tables.rows import with_ids
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.errors import RequestError
from speecheval.io.tables import Problem, read_text

_TRANSCRIPT_SUFFIXES = (".txt", ".TXT", ".lab", ".normalized.txt")
_OTHER_MEDIA = (".3gp", ".aifc", ".amr", ".avi", ".m4b", ".mka", ".mkv", ".mov", ".rf64", ".wma")


@dataclass(frozen=True)
class Files:
    path: str

    def read(self) -> Sequence[Entry]:
        path = Path(self.path).expanduser().absolute()
        if path.is_file():
            return with_ids([_entry(path)], path.parent)
        # Unlike Path.rglob, this follows links to folders and leaves hidden files out.
        pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else os.path.expanduser(self.path)
        matched = sorted(Path(name).absolute() for name in glob.glob(pattern, recursive=True))
        found = _audio_among([file for file in matched if not file.is_dir()])
        if not found:
            raise RequestError(
                f"data.path={self.path} matches no audio file ({', '.join(AUDIO_SUFFIXES)})."
            )
        root = Path(os.path.commonpath([file.parent for file in found]))
        return with_ids([_entry(file) for file in found], root)


def _audio_among(files: Sequence[Path]) -> list[Path]:
    """Return the files to transcribe, chosen by their suffixes.

    A video such as `a.mkv` is included only if it has a transcript file. It is left out if there is
    also an audio file such as `a.wav`. Uncommon audio formats are treated like videos.
    """
    audio = [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES]
    names = {file.with_suffix("") for file in audio}
    media = [
        f for f in files if f.suffix.lower() in _OTHER_MEDIA and f.with_suffix("") not in names
    ]
    if left_out := [file for file in media if not _transcript_file(file)]:
        log.warning(
            "Leaving out %s in video or uncommon formats and with no transcript, such as %s. "
            "To include them, list them in a manifest.",
            counted(len(left_out), "file"),
            left_out[0],
        )
    return sorted({*audio, *media} - set(left_out))


def _transcript_file(audio: Path) -> Path | None:
    beside = [audio.with_suffix(suffix) for suffix in _TRANSCRIPT_SUFFIXES]
    return next((file for file in (*beside, Path(f"{audio}.txt")) if file.is_file()), None)


def _entry(audio: Path) -> Entry:
    transcript = _transcript_file(audio)
    try:
        text = " ".join(read_text(transcript).split()) if transcript else None
    except RequestError as error:
        return Problem(str(audio), str(error), audio.stem)
    if text and any(audio.with_suffix(suffix).is_file() for suffix in (".PHN", ".phn")):
        text = re.sub(r"^\d+ \d+ ", "", text)  # TIMIT's text begins with two sample numbers.
    return Utterance("", audio, text, origin=str(audio))
