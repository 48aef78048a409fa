"""Default ids for utterances that have no id."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple


class Place(NamedTuple):
    """The location of an utterance's audio."""

    audio: Path
    channel: int | str | None = None
    offset_s: float | None = None


def default_ids(places: Sequence[Place], folder: Path, clashing: Collection[str] = ()) -> list[str]:
    """Return an utterance id for each audio location, normally the stem of its file name.

    If several locations have the same stem, or the stem is in `clashing`, the id is longer. For
    example, `calls/a.wav-ch1-0002500` is the path relative to `folder`, channel 1, and an offset of
    2,500 ms.
    """
    stems = Counter(place.audio.stem for place in places)
    folder = folder.absolute()

    def name(audio: Path, channel: int | str | None, offset_s: float | None) -> str:
        if stems[audio.stem] == 1 and audio.stem not in clashing:
            return audio.stem
        parts = [(audio.relative_to(folder) if audio.is_relative_to(folder) else audio).as_posix()]
        if channel is not None:
            parts.append(f"ch{channel}")
        if offset_s is not None:
            parts.append(f"{round(offset_s * 1000):07d}")
        return "-".join(parts)

    return [name(*place) for place in places]


def plain_id(name: str) -> str:
    """Replace whitespace in an id with underscores, for files whose lines are `id text`."""
    return "_".join(name.split())
