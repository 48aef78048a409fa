"""Read the formats that have one file per recording, and folders of such files."""

import os
from collections.abc import Callable
from pathlib import Path

from speecheval.errors import RequestError
from speecheval.io.tables import read_text
from speecheval.scoring.formats.subtitles import srt_text, vtt_text
from speecheval.scoring.formats.texts import Line
from speecheval.scoring.formats.whisper_json import whisper_text

READERS: dict[str, Callable[[Path], str]] = {
    "srt": srt_text,
    "vtt": vtt_text,
    "whisper": whisper_text,
}
_SUFFIXES = {"srt": ".srt", "vtt": ".vtt", "whisper": ".json", "lines": ".txt"}
# whisper.cpp names its output after the whole audio file, as in talk.wav.srt.
_AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".m4a", ".mp4", ".ogg", ".opus", ".webm", ".sph")


def format_suffix(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix.lower()


def read_recording(path: Path, file_format: str) -> Line:
    """Read a whole file as one utterance, whose id is the file's name without its suffixes."""
    name = Path(Path(path.name.removesuffix(".gz")).stem)
    recording = name.stem if name.suffix.lower() in _AUDIO_SUFFIXES else name.name
    if file_format == "lines":
        return Line(str(path), recording, " ".join(read_text(path).split()))
    return Line(str(path), recording, READERS[file_format](path))


def holds_recordings(path: Path) -> bool:
    """Tell whether a path is a folder of transcript files, and not the output folder of a run."""
    if not os.path.isdir(path) or (path / "run.json").exists():
        return False
    return any(_files(path, file_format) for file_format in _SUFFIXES)


def recording_files(folder: Path, given: str | None, key: str) -> tuple[str, list[Path]]:
    """Return the format of the transcript files in a folder, and their paths.

    `given` is the format that the user chose, if any. `key` is the config key that chooses the
    format, and is named in error messages.
    """
    if given and given not in _SUFFIXES:
        raise RequestError(f"{folder} is a folder, and {key}={given} reads one file.")
    present = {name: files for name in _SUFFIXES if (files := _files(folder, name))}
    if given in present:
        return given, present[given]
    if given or not present:
        wanted = _SUFFIXES[given] if given else ", ".join(_SUFFIXES.values())
        raise RequestError(f"The folder {folder} holds no transcript files ({wanted}).")
    # A .txt file may hold `id text` lines, so it is read as one recording only on request.
    if len(present) > 1 or "lines" in present:
        choices = " or ".join(f"{key}={name} for {_SUFFIXES[name]}" for name in present)
        raise RequestError(
            f"Choose which files in {folder} to read, each as one recording: set {choices}."
        )
    return present.popitem()


def _files(folder: Path, file_format: str) -> list[Path]:
    return sorted(
        path
        for path in folder.glob("*")
        if format_suffix(path) == _SUFFIXES[file_format] and not path.name.startswith(".")
    )
