"""Batches, planned before the model runs: from lengths, and from pauses in long recordings."""

import random
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from sys import maxsize

from speecheval.batching.padding import Padding, round_up
from speecheval.batching.segments import Span, choose_segments
from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError
from speecheval.lengths import LengthRule

UNBOUNDED = maxsize


@dataclass(frozen=True, slots=True)
class Chunk:
    """An utterance, or one of its `parts` chunks. Positions are samples at the model's rate.

    `segment` numbers the segments of an utterance that was cut at pauses, and is None for others.
    Chunks of one utterance overlap unless their segments differ.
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
    """The network gets `[size, frames]`. Rows beyond the chunks are padding rows.

    `segment_s` is this batch's share of the time that finding the pauses took.
    """

    chunks: tuple[Chunk, ...]
    size: int
    frames: int
    segment_s: float = 0.0


@dataclass(frozen=True)
class ShapeBounds:
    """A range of shapes that a runtime accepts, both ends included."""

    min_batch: int = 1
    max_batch: int = UNBOUNDED
    min_frames: int = 1
    max_frames: int = UNBOUNDED


@dataclass(frozen=True)
class ShapeRules:
    """The rules from samples to input frames and on to output frames, and the shapes on offer."""

    sample_rate: int
    to_input: LengthRule
    to_output: LengthRule
    bounds: Sequence[ShapeBounds] = (ShapeBounds(),)

    def samples(self, seconds: float) -> int:
        return round(seconds * self.sample_rate)

    def frames(self, seconds: float) -> int:
        return self.to_input(self.samples(seconds))

    def fit(self, size: int, frames: int) -> tuple[int, int] | None:
        """Return the smallest accepted shape that holds this one."""
        shapes = [
            (max(size, limits.min_batch), max(frames, limits.min_frames))
            for limits in self.bounds
            if size <= limits.max_batch and frames <= limits.max_frames
        ]
        return min(shapes, key=lambda shape: shape[0] * shape[1], default=None)


@dataclass(frozen=True)
class Plan:
    """`padding` and `padding_seconds` say what will happen, which a static shape can decide.

    `overflow` says how the `chunked` utterances were split: `vad`, `chunk` or `long-form`.
    """

    batches: Sequence[Batch]
    padding: str | None
    padding_seconds: float | None = None
    chunked: frozenset[str] = frozenset()
    cut: Mapping[str, float] | None = None
    rounded: bool = False
    overflow: str | None = None

    def with_segment_time(self, segment_s: float) -> "Plan":
        """Share the detector's time among the batches, by the segments' audio that each holds."""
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


# Gives the speech in each of several whole utterances.
SpeechFinder = Callable[[Sequence[Chunk]], Mapping[Chunk, Sequence[Span]]]


def build_plan(
    lengths: Mapping[str, int],
    padding: Padding,
    batch_size: int,
    shape_rules: ShapeRules,
    find_speech: SpeechFinder | None = None,
) -> Plan:
    """Plan utterances, given as id and samples. One too short for a frame is in no batch.

    Without `find_speech`, long audio goes into overlapping chunks in place of segments.
    """
    usable = shape_rules.bounds
    if all(
        limits.max_batch < _wanted(batch_size, limits.max_frames, padding, shape_rules)
        for limits in usable
    ):
        most = max(limits.max_batch for limits in shape_rules.bounds)
        raise UnsupportedError(
            f"batch_size={batch_size} is outside every shape that this graph or engine takes: "
            f"it holds at most {most}. Lower batch_size, or build it for more."
        )
    if padding.batch_seconds is not None and batch_size == 1:
        log.warning("padding.batch_seconds does nothing at batch_size=1. Raise batch_size.")
    widest = max(limits.max_frames for limits in usable)
    static = {(limits.min_frames, limits.max_frames) for limits in usable} == {(widest, widest)}
    limit = shape_rules.to_input.longest(widest) if static else shape_rules.samples(padding.limit_s)
    if padding.name == "fixed" and (asked := shape_rules.frames(padding.limit_s)) > widest:
        raise UnsupportedError(
            f"padding.seconds={padding.limit_s:g} makes {asked} frames, and this graph or engine "
            f"takes at most {widest}. Lower it, or build for that length."
        )
    limit = min(limit, shape_rules.to_input.longest(widest))
    rule = shape_rules.to_input.then(shape_rules.to_output)
    if not rule(limit):
        raise RequestError(f"{limit} samples of padding are too few to give this model one frame.")
    too_long = {name: samples for name, samples in lengths.items() if samples > limit}
    if padding.overflow == "error":
        refuse_overflow({name: n / shape_rules.sample_rate for name, n in too_long.items()},
                        limit / shape_rules.sample_rate)  # fmt: skip
    fixed = static or padding.name == "fixed"
    chunk_samples = limit if fixed else min(limit, shape_rules.samples(padding.chunk_seconds))
    overlap = shape_rules.samples(padding.overlap_seconds)
    cutting, speech = padding.overflow == "cut", None
    if find_speech and padding.overflow in ("auto", "vad"):
        speech = find_speech([Chunk(name, 0, samples) for name, samples in too_long.items()])
    chunks: list[Chunk] = []
    for name, samples in lengths.items():
        if name in too_long and speech:
            whole = Chunk(name, 0, samples)
            chunks += _split_at_pauses(
                whole, speech[whole], shape_rules, chunk_samples=chunk_samples, overlap=overlap
            )
        elif name in too_long and not cutting:
            chunks += split(name, samples, chunk_samples, overlap, rule)
        elif rule(samples):
            chunks.append(Chunk(name, 0, min(samples, limit)))
    edges = [min(shape_rules.frames(edge_s), widest) for edge_s in padding.edges_s]
    rounded = bool(padding.round_lengths) and padding.name == "longest" and not static
    edges = [widest] if static else edges
    batches = _batches(chunks, batch_size, edges, padding, shape_rules, rounded)
    fixed_s = (
        widest * shape_rules.to_input.stride / shape_rules.sample_rate
        if static
        else padding.limit_s
    )
    method = "vad" if speech else "chunk"
    return Plan(
        batches,
        "fixed" if fixed else padding.name,
        fixed_s if fixed else None,
        frozenset() if cutting else frozenset(too_long),
        dict.fromkeys(too_long, limit / shape_rules.sample_rate) if cutting else None,
        rounded,
        overflow=method if too_long and not cutting else None,
    )


def refuse_overflow(durations_s: Mapping[str, float], limit_s: float) -> None:
    if too_long := [f"  {name}: {s:.2f} s" for name, s in durations_s.items() if s > limit_s]:
        raise RequestError(
            "\n".join(
                [
                    f"Longer than the limit of {limit_s:g} s:",
                    *too_long,
                    "Use padding.overflow=vad, chunk or cut, or raise the limit "
                    "(padding.max_seconds, padding.seconds, or the engine's shape).",
                ]
            )
        )


def split(
    name: str, samples: int, chunk_samples: int, overlap: int, rule: LengthRule
) -> list[Chunk]:
    """Cover an utterance with chunks that each begin on one of its output frames."""
    if not rule(chunk_samples):
        raise RequestError(
            f"padding.chunk_seconds gives {chunk_samples} samples, too few for one frame."
        )
    overlap = min(overlap, chunk_samples // 2)
    # A chunk may step no further than its own frames reach, or some would be missing.
    step = max(1, min((chunk_samples - overlap) // rule.stride, rule(chunk_samples))) * rule.stride
    starts = [
        start
        for start in range(0, samples - chunk_samples + step, step)
        if rule(min(chunk_samples, samples - start))
    ]
    return [
        Chunk(name, start, min(chunk_samples, samples - start), len(starts)) for start in starts
    ]


def _split_at_pauses(
    whole: Chunk, speech: Sequence[Span], rules: ShapeRules, *, chunk_samples: int, overlap: int
) -> list[Chunk]:
    """Return an utterance's segments. One with no pause to cut at becomes overlapping chunks."""
    rule, rate = rules.to_input.then(rules.to_output), rules.sample_rate
    # Each cut moves back to the start of an output frame, which can lengthen a segment by one.
    longest_s = (chunk_samples - rule.stride) / rate
    chunks = []
    for number, span in enumerate(choose_segments(speech, whole.samples / rate, longest_s)):
        start, end = (rules.samples(edge_s) for edge_s in span)
        start -= start % rule.stride
        if end < whole.samples:
            end -= end % rule.stride
        if end - start > chunk_samples:
            overlapping = split(whole.id, end - start, chunk_samples, overlap, rule)
            chunks += [replace(c, start=start + c.start, segment=number) for c in overlapping]
        elif rule(end - start):
            chunks.append(Chunk(whole.id, start, end - start, segment=number))
    return [replace(chunk, parts=len(chunks)) for chunk in chunks]


def _wanted(batch_size: int, frames: int, padding: Padding, shape_rules: ShapeRules) -> int:
    """Return the batch size that the user's settings ask for at this many frames."""
    if frames == UNBOUNDED:
        return batch_size
    samples = shape_rules.to_input.shortest(frames)
    return padding.batch_limit(batch_size, samples, shape_rules.sample_rate)


def _batches(
    chunks: list[Chunk],
    batch_size: int,
    edges: list[int],
    padding: Padding,
    shape_rules: ShapeRules,
    rounded: bool,
) -> list[Batch]:
    chunks.sort(key=lambda chunk: -chunk.samples)
    rate, to_input = shape_rules.sample_rate, shape_rules.to_input
    groups: dict[int, list[Batch]] = {}
    first = smaller = 0
    while first < len(chunks):
        longest = chunks[first].samples
        frames = to_input(longest)
        edge = edges[bisect_left(edges, frames)]
        if padding.name != "longest":
            frames = edge
        elif rounded:
            frames = min(edge, shape_rules.frames(round_up(to_input.shortest(frames) / rate)))
        padded = max(longest, to_input.shortest(_shape(1, frames, shape_rules)[1]))
        wanted = min(padding.batch_limit(batch_size, padded, rate), len(chunks) - first)
        size = min(wanted, max(b.max_batch for b in shape_rules.bounds if b.max_frames >= frames))
        smaller += size < wanted
        group = groups.setdefault(frames if rounded or padding.name != "longest" else 0, [])
        group.append(Batch(tuple(chunks[first : first + size]), *_shape(size, frames, shape_rules)))
        first += size
    if smaller:
        log.warning(
            "%d batches hold fewer utterances than batch_size=%d, as this graph or engine takes no "
            "more at their length.", smaller, batch_size,
        )  # fmt: skip
    return _in_order(list(groups.values()), shuffle_groups=rounded)


def _in_order(groups: list[list[Batch]], *, shuffle_groups: bool) -> list[Batch]:
    """Put the largest batch first, so that memory is claimed once and runs out at once if at all.

    The rest are shuffled, the same way each time, so that a trend over the run cannot pass for an
    effect of length. Batches padded to one length stay together, as a change of shape costs time.
    """
    by_size = [sorted(group, key=_size, reverse=True) for group in groups]
    by_size.sort(key=lambda group: _size(group[0]), reverse=True)
    if shuffle_groups:
        by_size[1:] = random.Random(0).sample(by_size[1:], len(by_size[1:]))
    ordered: list[Batch] = []
    for largest, *rest in by_size:
        random.Random(0).shuffle(rest)
        ordered += [largest, *rest]
    return ordered


def _shape(size: int, frames: int, shape_rules: ShapeRules) -> tuple[int, int]:
    shape = shape_rules.fit(size, frames)
    assert shape is not None
    return shape


def _size(batch: Batch) -> int:
    return batch.size * batch.frames
