"""A decoder's result for one utterance, or for one chunk of a long utterance."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """A transcript, with optional details of its tokens. Only `text` is required.

    `frames`, `durations` and `scores` have one entry for each of `tokens`: the encoder frame at
    which the token starts, its number of frames, and its log-probability at that first frame.
    `length` is the number of encoder frames in the whole chunk.

    A decoder that generates text token by token sets `truncated` to whether it hit its token
    limit, and `language` to the language that it detected, if any.
    """

    text: str
    tokens: Sequence[int] = ()
    frames: Sequence[int] = ()
    durations: Sequence[int] = ()
    scores: Sequence[float] = ()
    length: int = 0
    truncated: bool | None = None
    language: str | None = None
