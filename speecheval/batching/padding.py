"""The `padding=` settings."""

from dataclasses import dataclass
from math import ceil, floor, inf, log2
from typing import Literal

from speecheval.errors import RequestError

_FINEST_STEP_S, _STEPS_PER_DOUBLING = 0.5, 8


@dataclass(frozen=True)
class Padding:
    """How batches are padded and long audio is split. All lengths are in seconds.

    `buckets` gives each length bucket's upper limit. TensorRT's optimisation profiles use the same
    limits. `overflow` says what happens to audio that is too long. With `overflow=auto`:
    - CTC models and transducers split the audio at pauses.
    - Whisper uses long-form decoding.
    - Other models have no length limit.
    """

    name: Literal["longest", "bucket", "fixed"] = "longest"
    seconds: float | None = None
    buckets: tuple[float, ...] = (4.0, 8.0, 16.0, 24.0)
    max_seconds: float = 40.0
    overflow: Literal["auto", "vad", "chunk", "error", "cut"] = "auto"
    chunk_seconds: float = 30.0
    overlap_seconds: float = 4.0
    batch_seconds: float | None = None
    round_lengths: bool | None = None

    def __post_init__(self) -> None:
        if self.name == "fixed" and self.seconds is None:
            raise RequestError("padding=fixed needs a length, such as padding.seconds=20.")
        for key in ("seconds", "max_seconds", "chunk_seconds", "batch_seconds"):
            value = getattr(self, key)
            if value is not None and not 0 < value < inf:
                raise RequestError(f"padding.{key} must be above 0, not {value:g}.")
        if not all(0 < edge < inf for edge in self.buckets):
            raise RequestError(f"padding.buckets must all be above 0, not {list(self.buckets)}.")
        if not 0 <= self.overlap_seconds < inf:
            raise RequestError("padding.overlap_seconds cannot be negative.")

    def batch_limit(self, batch_size: int, samples: int, sample_rate: int) -> int:
        """Return the most utterances that a batch may hold if each is padded to `samples`."""
        if self.batch_seconds is None:
            return batch_size
        return max(1, min(batch_size, round(self.batch_seconds * sample_rate) // samples))

    @property
    def limit_s(self) -> float:
        """The length above which audio is split, truncated or refused."""
        return self.seconds if self.name == "fixed" and self.seconds else self.max_seconds

    @property
    def edges_s(self) -> list[float]:
        """The upper limit of each length bucket, in ascending order."""
        if self.name == "fixed":
            return [self.limit_s]
        return [*sorted({edge for edge in self.buckets if edge < self.limit_s}), self.limit_s]


def round_up(seconds: float) -> float:
    """Round a duration up to a step: 0.5 s below 8 s, 1 s below 16 s, 2 s below 32 s, and so on."""
    step_s = max(_FINEST_STEP_S, 2.0 ** floor(log2(seconds)) / _STEPS_PER_DOUBLING)
    return ceil(seconds / step_s) * step_s
