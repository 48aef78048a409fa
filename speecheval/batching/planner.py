"""Plan the batches before the model runs, from the audio's lengths and the pauses in it."""

import random
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace

from speecheval.batching.padding import Padding, round_up
from speecheval.batching.plan import UNBOUNDED, Batch, Chunk, Plan, ShapeRules, SpeechFinder
from speecheval.batching.splitting import split, split_at_pauses
from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError


def build_plan(
    lengths: Mapping[str, int],
    padding: Padding,
    batch_size: int,
    shape_rules: ShapeRules,
    find_speech: SpeechFinder | None = None,
) -> Plan:
    """Plan the batches for a set of utterances. `lengths` maps each id to a number of samples.

    An utterance too short to give one output frame is left out. `padding.overflow` decides what
    happens to long audio. If `find_speech` is None, overlapping chunks replace cuts at pauses.
    """
    _check_batch_size(batch_size, padding, shape_rules)
    rate, rule = shape_rules.sample_rate, shape_rules.samples_to_output
    limit = longest_whole_audio(padding, shape_rules)
    too_long = {name: samples for name, samples in lengths.items() if samples > limit}
    if padding.overflow == "error":
        refuse_overflow({name: samples / rate for name, samples in too_long.items()}, limit / rate)

    fixed_s = None
    if shape_rules.has_static_length:
        fixed_s = shape_rules.max_frames * shape_rules.to_input.stride / rate
    elif padding.name == "fixed":
        fixed_s = padding.limit_s
    chunk_samples = limit if fixed_s else min(limit, shape_rules.samples(padding.chunk_seconds))
    overlap = shape_rules.samples(padding.overlap_seconds)
    speech = None
    if find_speech and padding.overflow in ("auto", "vad"):
        speech = find_speech([Chunk(name, 0, samples) for name, samples in too_long.items()])
    chunks: list[Chunk] = []
    for name, samples in lengths.items():
        if name in too_long and speech:
            whole = Chunk(name, 0, samples)
            chunks += split_at_pauses(
                whole, speech[whole], shape_rules, chunk_samples=chunk_samples, overlap=overlap
            )
        elif name in too_long and padding.overflow != "cut":
            chunks += split(name, samples, chunk_samples=chunk_samples, overlap=overlap, rule=rule)
        elif rule(samples):
            chunks.append(Chunk(name, 0, min(samples, limit)))

    rounded = bool(padding.round_lengths) and padding.name == "longest" and not fixed_s
    plan = Plan(
        batches=_batches(
            chunks, batch_size=batch_size, padding=padding, shape_rules=shape_rules, rounded=rounded
        ),
        padding="fixed" if fixed_s else padding.name,
        padding_seconds=fixed_s,
        rounded=rounded,
    )
    if padding.overflow == "cut":
        return replace(plan, cut=dict.fromkeys(too_long, limit / rate))
    if too_long:
        return replace(plan, chunked=frozenset(too_long), overflow="vad" if speech else "chunk")
    return plan


def _check_batch_size(batch_size: int, padding: Padding, rules: ShapeRules) -> None:
    def wanted(frames: int) -> int:
        if frames == UNBOUNDED:
            return batch_size
        return padding.batch_limit(batch_size, rules.to_input.shortest(frames), rules.sample_rate)

    if all(limits.max_batch < wanted(limits.max_frames) for limits in rules.bounds):
        most = max(limits.max_batch for limits in rules.bounds)
        raise UnsupportedError(
            f"batch_size={batch_size} is outside every shape that this graph or engine takes: "
            f"it holds at most {most}. Lower batch_size, or build it for larger batches."
        )
    if padding.batch_seconds is not None and batch_size == 1:
        log.warning("padding.batch_seconds does nothing at batch_size=1. Raise batch_size.")


def longest_whole_audio(padding: Padding, rules: ShapeRules) -> int:
    """Return the most samples that can go through the network in one piece."""
    frames = rules.frames(padding.limit_s)
    if padding.name == "fixed" and frames > rules.max_frames:
        raise UnsupportedError(
            f"padding.seconds={padding.limit_s:g} makes {frames} frames, and this graph or engine "
            f"takes at most {rules.max_frames}. Lower padding.seconds, or build for that length."
        )
    limit = rules.to_input.longest(rules.max_frames)
    if not rules.has_static_length:
        limit = min(limit, rules.samples(padding.limit_s))
    if not rules.samples_to_output(limit):
        raise RequestError(f"{limit} samples of padding are too few to give this model one frame.")
    return limit


def refuse_overflow(durations_s: Mapping[str, float], limit_s: float) -> None:
    too_long = "".join(f"  {name}: {s:.2f} s\n" for name, s in durations_s.items() if s > limit_s)
    if too_long:
        raise RequestError(
            f"Longer than the limit of {limit_s:g} s:\n{too_long}"
            "Use padding.overflow=vad, chunk or cut, or raise the limit "
            "(padding.max_seconds, padding.seconds, or the engine's shape)."
        )


def _batches(
    chunks: list[Chunk],
    *,
    batch_size: int,
    padding: Padding,
    shape_rules: ShapeRules,
    rounded: bool,
) -> list[Batch]:
    """Group chunks of audio into batches by length, and set the padded shape of each batch."""
    edges = [shape_rules.max_frames]
    if not shape_rules.has_static_length:
        edges = [min(shape_rules.frames(s), shape_rules.max_frames) for s in padding.edges_s]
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
            "more at their length.",
            smaller,
            batch_size,
        )
    return _in_order(list(groups.values()), shuffle_groups=rounded)


def _in_order(groups: list[list[Batch]], *, shuffle_groups: bool) -> list[Batch]:
    """Return the batches in the order in which they will run.

    The largest batch runs first, so that a lack of memory shows at once. The others are shuffled,
    so that a drift in the machine's speed is not mistaken for an effect of audio length. The
    batches of each group run consecutively, because switching between padded lengths costs time.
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
