"""Batches, planned from lengths alone before any audio is decoded."""

import random
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from sys import maxsize

from speecheval.batching.padding import Padding, round_up
from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError
from speecheval.lengths import LengthRule

UNBOUNDED = maxsize


@dataclass(frozen=True, slots=True)
class Chunk:
    """An utterance, or one of its `parts` chunks. Positions are samples at the model's rate."""

    id: str
    start: int
    samples: int
    parts: int = 1


@dataclass(frozen=True, slots=True)
class Batch:
    """The network gets `[size, frames]`. Rows beyond the chunks are padding rows."""

    chunks: tuple[Chunk, ...]
    size: int
    frames: int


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
    """`padding` and `padding_seconds` say what will happen, which a static shape can decide."""

    batches: Sequence[Batch]
    padding: str | None
    padding_seconds: float | None = None
    chunked: frozenset[str] = frozenset()
    cut: Mapping[str, float] | None = None
    rounded: bool = False


PauseFinder = Callable[[Chunk], int | None]


def build_plan(
    lengths: Mapping[str, int],
    padding: Padding,
    batch_size: int,
    shape_rules: ShapeRules,
    pause_in: PauseFinder | None = None,
) -> Plan:
    """Plan utterances, given as id and samples. One too short for a frame is in no batch."""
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
    chunks: list[Chunk] = []
    for name, samples in lengths.items():
        if samples > limit and padding.overflow == "chunk":
            overlap = shape_rules.samples(padding.overlap_seconds)
            fixed_cuts = split(name, samples, chunk_samples, overlap, rule)
            chunks += _at_pauses(fixed_cuts, samples, pause_in, rule) if pause_in else fixed_cuts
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
    cutting = padding.overflow == "cut"
    return Plan(
        batches,
        "fixed" if fixed else padding.name,
        fixed_s if fixed else None,
        frozenset() if cutting else frozenset(too_long),
        dict.fromkeys(too_long, limit / shape_rules.sample_rate) if cutting else None,
        rounded,
    )


def refuse_overflow(durations_s: Mapping[str, float], limit_s: float) -> None:
    if too_long := [f"  {name}: {s:.2f} s" for name, s in durations_s.items() if s > limit_s]:
        raise RequestError(
            "\n".join(
                [
                    f"Longer than the limit of {limit_s:g} s:",
                    *too_long,
                    "Use padding.overflow=chunk or cut, or raise the limit "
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


def _at_pauses(
    fixed_cuts: list[Chunk], samples: int, pause_in: PauseFinder, rule: LengthRule
) -> list[Chunk]:
    """End each chunk at a pause in its last two thirds. With none, it overlaps the next."""
    if len(fixed_cuts) < 2:
        return fixed_cuts
    name, most, step = fixed_cuts[0].id, fixed_cuts[0].samples, fixed_cuts[1].start
    spans, start, skipped = [], 0, most // 3
    while samples - start > most:
        pause = pause_in(Chunk(name, start + skipped, most - skipped))
        own = 0 if pause is None else (skipped + pause) // rule.stride * rule.stride
        spans.append((start, own if rule(own) else most))
        start += own if rule(own) else step
    spans += [(start, samples - start)] * bool(rule(samples - start))
    return [Chunk(name, *span, len(spans)) for span in spans]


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
