"""What a corpus reader gives, and what readers share."""

import filecmp
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from speecheval.errors import RequestError
from speecheval.io.columns import seconds
from speecheval.io.tables import BadRowError, Excluded, Problem, stream_lines
from speecheval.masking import mask_credentials

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MAX_UTTERANCES = 5_000_000
AUDIO_SUFFIXES = (
    ".wav", ".flac", ".sph", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm",
    ".aif", ".aiff", ".au", ".caf", ".w64",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Command:
    """A shell command that prints audio, and the folder to run it in."""

    line: str
    folder: Path

    def __str__(self) -> str:
        return f"{self.line} |"


@dataclass(frozen=True, slots=True)
class Utterance:
    """A stretch of audio and its reference. `text` is None where there is no reference.

    `audio` is a file, or an array of floats or int16 at `sample_rate`. `meta` holds any further
    columns. `channel` counts from 0, and None mixes all channels down. `side` is the channel to
    take only if the audio turns out to have several. `via_rate` is a rate that the corpus converts
    its audio to. `origin` is the `file:line` that messages name. A segment may end up to
    `max_overrun_s` past its audio. `first_channel` takes channel 0 where None would mix down.
    `sclite` says that `text` may use sclite's notation, such as `{ ok / okay }`. `track` counts a
    file's audio tracks from 0. `recording` is the layout's name for the audio, which
    `data.group_by=recording` goes by. `group` is filled in from `data.group_by`.
    `stated_channels` is how many channels the layout says that the audio has. `channel_hint` is
    a column that was not read but seems to name a channel, so that mixing down would be wrong.
    """

    id: str
    audio: "Path | Command | ArrayLike"
    text: str | None = None
    offset_s: float | None = None
    duration_s: float | None = None
    channel: int | None = None
    speaker: str | None = None
    origin: str = ""
    side: int | None = None
    via_rate: int | None = None
    sample_rate: int | None = None
    meta: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # Manifests round their durations, and MP3 decoders disagree on a length by a frame or two.
    max_overrun_s: float = 0.1
    first_channel: bool = False
    sclite: bool = False
    track: int | None = None
    recording: str | None = None
    group: str | None = None
    stated_channels: int | None = None
    channel_hint: str | None = None

    def __post_init__(self) -> None:
        # A user's own reader may give a relative path, a path as text, or a number for a name.
        if isinstance(self.audio, str | os.PathLike):
            object.__setattr__(self, "audio", Path(os.path.expanduser(self.audio)).absolute())
        for name in ("id", "speaker", "recording"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value))

    @property
    def channel_name(self) -> str | None:
        """What an id calls the channel, after any track: `1`, or `0.1` for channel 1 of track 0."""
        return (
            ".".join(str(each) for each in (self.track, self.channel) if each is not None) or None
        )

    @property
    def audio_name(self) -> str:
        """What messages and stored runs call the audio. A command's credentials are masked."""
        if isinstance(self.audio, Command):
            return mask_credentials(str(self.audio))
        return f"the array of {self.id}" if is_array(self.audio) else str(self.audio)


def is_array(audio: object) -> bool:
    return not isinstance(audio, Path | Command)


@dataclass(frozen=True)
class ExcludedRow(Excluded):
    """An excluded row with the `segments` that it would have given, which tell its group.

    There are none if the row could not be read.
    """

    segments: tuple[Utterance, ...] = ()


Entry = Utterance | Problem


class Reader(Protocol):
    """A corpus layout: what `data=` names."""

    def read(self) -> Iterable[Entry]:
        """Give the utterances in corpus order, with a Problem in the place of each bad row."""


def existing(path: str) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise RequestError(f"data.path={path} does not exist (looked in {Path.cwd()}).")
    return found


def require_few_enough(file: Path, limit: int | None) -> None:
    """Refuse a file with too many rows by counting its lines, before any is parsed."""
    if limit or (file.suffix != ".gz" and file.stat().st_size < 2 * MAX_UTTERANCES):
        return
    lines = filter(str.strip, stream_lines(file))
    if (first := next(lines, "").strip()) in ("[", "{"):
        return  # A JSON document gives each row many lines.
    has_header = not first.startswith("{") and file.name not in ("wav.scp", "segments")
    if next(islice(lines, MAX_UTTERANCES - 1 + has_header, None), None):
        raise RequestError(
            f"{file} is beyond the limit of {MAX_UTTERANCES:,} utterances. Split it."
        )


def only_file(path: Path, patterns: Iterable[str], what: str) -> Path:
    """Return `path` if it is a file, or else the one file in it that fits."""
    if not path.is_dir():
        return path
    names = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
    found = [f for f in names if any(Path(f.name.lower()).match(pattern) for pattern in patterns)]
    if len(found) != 1:
        choice = f"several: {', '.join(file.name for file in found)}" if found else "none"
        raise RequestError(f"Looked in {path} for {what} and found {choice}. Name the file itself.")
    return found[0]


def locate(name: object, folder: Path, *, either: bool = False) -> Path:
    """Find audio that a file in `folder` names: beside that file, else in the launch folder.

    With `either`, the layout gives neither place priority, so two different files are an error.
    """
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        raise BadRowError("it names no audio file")
    for candidate in dict.fromkeys([name.strip(), name.strip().replace("\\", "/")]):
        candidate = os.path.expanduser(candidate)
        beside, launch = (folder / candidate).absolute(), Path(candidate).absolute()
        if os.path.isfile(beside):
            if either and os.path.isfile(launch) and not _same(beside, launch):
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


def span(start: object, end: object) -> tuple[float, float | None]:
    """Turn a start and an end into an offset and a duration."""
    start_s, end_s = seconds(start, "start") or 0.0, seconds(end, "end")
    if end_s is not None and end_s < start_s:
        raise BadRowError(f"it ends at {end_s:g} s, before it starts at {start_s:g} s")
    return start_s, None if end_s is None else end_s - start_s


def channel_index(name: object, first: int) -> int:
    """Read a channel given as a letter, as left or right, or as a number counted from `first`."""
    text = str(name).strip().lower().removesuffix(".0")
    if text in ("left", "right", "l", "r"):
        return int(text.startswith("r"))
    if len(text) == 1 and "a" <= text <= "h":
        return ord(text) - ord("a")
    if text.isdecimal() and len(text) < 4 and int(text) >= first:
        return int(text) - first
    raise BadRowError(f"its channel must be A, B or a number from {first}, not {name!r}")
