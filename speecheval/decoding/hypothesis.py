"""What a decoder gives for one utterance, or for one chunk of a long one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """A decoder leaves empty what it does not know: a function gives text alone.

    For each of `tokens`, `frames` has the encoder frame at which it starts, `durations` its number
    of frames, and `scores` its log-probability at that start. `length` counts all the frames.
    """

    text: str
    tokens: Numbers = ()
    frames: Numbers = ()
    durations: Numbers = ()
    scores: Numbers = ()
    length: int = 0
