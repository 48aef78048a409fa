"""What a decoder gives for one utterance, or for one chunk of a long one."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """A decoder leaves empty what it does not know: a function gives text alone.

    For each of `tokens`, `frames` has the encoder frame at which it starts, `durations` its number
    of frames, and `scores` its log-probability at that start. `length` counts all the frames.
    A generative decoder says whether it was `truncated` at its limit, and any `language` that it
    detected.
    """

    text: str
    tokens: Sequence[int] = ()
    frames: Sequence[int] = ()
    durations: Sequence[int] = ()
    scores: Sequence[float] = ()
    length: int = 0
    truncated: bool | None = None
    language: str | None = None
