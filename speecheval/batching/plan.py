"""A plan of batches, its chunks of audio, and the input shapes that it must fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from sys import maxsize

from speecheval.batching.segments import Span
from speecheval.lengths import LengthRule

UNBOUNDED = maxsize


@dataclass(frozen=True, slots=True)
class Chunk:
    """The audio of one batch item: a whole utterance, or one piece of a split utterance.

    `start` and `samples` are in samples at the model's sample rate. `parts` is the number of chunks
    in the utterance. Cutting an utterance at its pauses gives segments, and `segment` says which
    one holds this chunk. An overlong segment is split further, into overlapping chunks.
    """

    id: str
    start: int
    samples: int
    parts: int = 1
    segment: int | None = None

    @property
    def end(self) -> int:
        return self.start + self.samples

    @property
    def is_part(self) -> bool:
        return self.parts > 1 or self.segment is not None

    def span(self, sample_rate: int) -> Span:
        return Span(self.start / sample_rate, self.end / sample_rate)


@dataclass(frozen=True, slots=True)
class Batch:
    """Chunks of audio that run together, padded to `size` items of `frames` input frames.

    `segment_s` is this batch's share of the time spent on finding pauses.
    """

    chunks: tuple[Chunk, ...]
    size: int
    frames: int
    segment_s: float = 0.0


@dataclass(frozen=True)
class ShapeBounds:
    """An inclusive range of batch sizes and input lengths that a runtime accepts."""

    min_batch: int = 1
    max_batch: int = UNBOUNDED
    min_frames: int = 1
    max_frames: int = UNBOUNDED


@dataclass(frozen=True)
class ShapeRules:
    """How a model's frame counts follow from audio length, and the shapes its runtime accepts.

    `to_input` maps samples to input frames, and `to_output` maps input frames to output frames.
    """

    sample_rate: int
    to_input: LengthRule
    to_output: LengthRule
    bounds: Sequence[ShapeBounds] = (ShapeBounds(),)

    @property
    def samples_to_output(self) -> LengthRule:
        return self.to_input.then(self.to_output)

    @property
    def max_frames(self) -> int:
        return max(limits.max_frames for limits in self.bounds)

    @property
    def has_static_length(self) -> bool:
        return all(limits.min_frames == self.max_frames for limits in self.bounds)

    def samples(self, seconds: float) -> int:
        return round(seconds * self.sample_rate)

    def frames(self, seconds: float) -> int:
        return self.to_input(self.samples(seconds))

    def fit(self, size: int, frames: int) -> tuple[int, int] | None:
        """Return the smallest (batch size, frames) that the runtime can pad a batch to.

        Return None if the batch is too large for every shape that the runtime accepts.
        """
        shapes = [
            (max(size, limits.min_batch), max(frames, limits.min_frames))
            for limits in self.bounds
            if size <= limits.max_batch and frames <= limits.max_frames
        ]
        return min(shapes, key=lambda shape: shape[0] * shape[1], default=None)


@dataclass(frozen=True)
class Plan:
    """The batches of an evaluation, and how its audio is padded and split.

    - `padding` and `padding_seconds` are the padding mode and length in effect. A graph or engine
      with a fixed input length overrides the user's settings for them.
    - `chunked` has the ids of the utterances that were split.
    - `overflow` is the method of splitting: `vad`, `chunk` or `long-form`.
    - `cut` maps the id of each truncated utterance to the seconds of audio that were kept.
    """

    batches: Sequence[Batch]
    padding: str | None
    padding_seconds: float | None = None
    chunked: frozenset[str] = frozenset()
    cut: Mapping[str, float] | None = None
    rounded: bool = False
    overflow: str | None = None

    def with_segment_time(self, segment_s: float) -> "Plan":
        """Return a copy of the plan in which the batches share `segment_s`, the VAD's running time.

        A batch's share is proportional to how much of its audio comes from utterances that were
        split at pauses.
        """
        samples = [
            sum(chunk.samples for chunk in batch.chunks if chunk.segment is not None)
            for batch in self.batches
        ]
        total = sum(samples)
        batches = [
            replace(batch, segment_s=segment_s * own / total) if own else batch
            for batch, own in zip(self.batches, samples, strict=True)
        ]
        return replace(self, batches=batches)


# Takes whole utterances, and returns the spans of speech in each.
SpeechFinder = Callable[[Sequence[Chunk]], Mapping[Chunk, Sequence[Span]]]
