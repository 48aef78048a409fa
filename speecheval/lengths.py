"""The number of frames that a front end or a network returns for a given input length."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from speecheval.errors import RequestError

_LARGEST_STRIDE = 4096


@dataclass(frozen=True)
class LengthRule:
    """The rule that an input of length n gives `(n - span) // stride + 1` output frames.

    Any stack of convolutions, poolings and framings reduces to one such rule. (span, stride) is
    (400, 320) for wav2vec2's seven convolutions, and (1, 8) for a FastConformer's subsampling.
    """

    span: int = 1
    stride: int = 1

    def __post_init__(self) -> None:
        if self.stride < 1:
            raise RequestError(f"model.subsampling must be at least 1, not {self.stride}.")

    def __call__(self, length: int) -> int:
        return max(0, self.of(length)) if length > 0 else 0

    def of(self, lengths: Any) -> Any:
        """Convert a tensor of input lengths to frame counts. No input may be below `self.span`."""
        return (lengths - self.span) // self.stride + 1

    def then(self, later: "LengthRule") -> "LengthRule":
        """Return the combined rule for passing this stage's output through the stage `later`."""
        return LengthRule(self.span + (later.span - 1) * self.stride, self.stride * later.stride)

    def shortest(self, frames: int) -> int:
        """Return the shortest input length that gives this many frames."""
        return max(1, self.span + (frames - 1) * self.stride)

    def longest(self, frames: int) -> int:
        """Return the longest input length that gives no more than this many frames."""
        return self.span + frames * self.stride - 1


def measure_rule(count_frames: Callable[[int], int], start: int) -> LengthRule:
    """Infer a network's span and stride by counting its output frames for several input lengths.

    The search begins at the input length `start`. Raise an error if the inferred rule predicts the
    wrong number of frames for other lengths.
    """
    first = _next_step(count_frames, start)
    stride = _next_step(count_frames, first) - first
    rule = LengthRule(first - (count_frames(first) - 1) * stride, stride)
    for length in (start - 1, start + start // 3, 2 * start + 1, 3 * start + stride // 2):
        if (found := count_frames(length)) != rule(length):
            raise RequestError(
                f"The network's output length follows no fixed stride: {length} inputs gave "
                f"{found} frames, where {rule(length)} were expected. Set model.subsampling."
            )
    return rule


def _next_step(count_frames: Callable[[int], int], start: int) -> int:
    """Return the shortest input length that gives more output frames than the length `start`."""
    frames, low, reach = count_frames(start), start, 1
    while count_frames(start + reach) <= frames:
        if reach > _LARGEST_STRIDE:
            raise RequestError(
                "The network's output does not grow with its input, so it is not an encoder."
            )
        low, reach = start + reach, reach * 2
    return bisect_right(range(start + reach), frames, lo=low + 1, key=count_frames)
