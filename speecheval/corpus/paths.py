"""Find a corpus's index files, splits and audio files."""

import filecmp
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from speecheval.corpus.utterance import MAX_UTTERANCES
from speecheval.errors import RequestError
from speecheval.io.tables import BadRowError, stream_lines

_AUDIO_FORMATS = "wav flac sph mp3 ogg oga opus m4a mp4 aac webm aif aiff au caf w64"
AUDIO_SUFFIXES = tuple(f".{name}" for name in _AUDIO_FORMATS.split())


def existing_path(path: str) -> Path:
    """Return `data.path` as a Path, and refuse one that does not exist."""
    found = Path(path).expanduser()
    if not found.exists():
        raise RequestError(f"data.path={path} does not exist (looked in {Path.cwd()}).")
    return found


def only_file(files: Sequence[Path], folder: Path, *, what: str, hint: str = "") -> Path:
    """Return the only item of `files`, or raise RequestError."""
    if len(files) != 1:
        found = f"several: {', '.join(file.name for file in files)}" if files else "none"
        raise RequestError(
            f"Looked in {folder} for {what} and found {found}. Name the file itself{hint}."
        )
    return files[0]


def choose_split(source: Path | str, wanted: str | None, splits: Sequence[str]) -> str:
    """Return the split to read: `wanted` if given, else the corpus's only split, else `test`."""
    split = wanted or (splits[0] if len(splits) == 1 else "test")
    if split not in splits:
        hint = f"Set data.split to one of: {', '.join(splits)}" if splits else "It has no splits"
        raise RequestError(f"{source} has no split {split}. {hint}.")
    return split


def require_few_enough(file: Path, limit: int | None) -> None:
    """Refuse a file that lists more than MAX_UTTERANCES utterances, unless `limit` is set.

    This only counts lines, which is much faster than parsing them.
    """
    if limit or (file.suffix != ".gz" and file.stat().st_size < 2 * MAX_UTTERANCES):
        return
    lines = filter(str.strip, stream_lines(file))
    first = next(lines, "").strip()
    if first in ("[", "{"):
        return  # In an indented JSON document, each row takes many lines.
    has_header = not first.startswith("{") and file.name not in ("wav.scp", "segments")
    allowed_after_first = MAX_UTTERANCES if has_header else MAX_UTTERANCES - 1
    if next(islice(lines, allowed_after_first, None), None):
        raise RequestError(
            f"{file} is beyond the limit of {MAX_UTTERANCES:,} utterances. Split it."
        )


def locate_audio(name: object, folder: Path, *, refuse_ambiguous: bool = False) -> Path:
    """Look for an audio file in `folder`, and then in the current working directory.

    If it is in neither, return its path under `folder`. With `refuse_ambiguous`, it is an error if
    the two folders hold different files of that name.
    """
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        raise BadRowError("it names no audio file")
    for spelling in dict.fromkeys([name.strip(), name.strip().replace("\\", "/")]):
        relative = os.path.expanduser(spelling)
        beside, launch = (folder / relative).absolute(), Path(relative).absolute()
        if os.path.isfile(beside):
            if refuse_ambiguous and os.path.isfile(launch) and not _same(beside, launch):
                raise BadRowError(
                    f"{name} could be {beside} or {launch}, and they differ. "
                    "Use absolute paths, or run from another folder"
                )
            return beside
        if os.path.isfile(launch):
            return launch
    return beside


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
