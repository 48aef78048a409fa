"""Split a long utterance into chunks that start on the boundaries of output frames."""

from collections.abc import Sequence
from dataclasses import replace

from speecheval.batching.plan import Chunk, ShapeRules
from speecheval.batching.segments import Span, choose_segments
from speecheval.errors import RequestError
from speecheval.lengths import LengthRule


def split(
    name: str, samples: int, *, chunk_samples: int, overlap: int, rule: LengthRule
) -> list[Chunk]:
    """Split an utterance into overlapping chunks, each starting on an output frame's boundary."""
    if not rule(chunk_samples):
        raise RequestError(
            f"padding.chunk_seconds gives {chunk_samples} samples, too few for one frame."
        )
    overlap = min(overlap, chunk_samples // 2)
    # The step must not exceed a chunk's own output frames, or frames would be lost between chunks.
    step = max(1, min((chunk_samples - overlap) // rule.stride, rule(chunk_samples))) * rule.stride
    starts = [
        start
        for start in range(0, samples - chunk_samples + step, step)
        if rule(min(chunk_samples, samples - start))
    ]
    return [
        Chunk(name, start, min(chunk_samples, samples - start), len(starts)) for start in starts
    ]


def split_at_pauses(
    whole: Chunk, speech: Sequence[Span], rules: ShapeRules, *, chunk_samples: int, overlap: int
) -> list[Chunk]:
    """Cut an utterance at its pauses. A segment that is still too long is split with overlap."""
    rule, rate = rules.samples_to_output, rules.sample_rate
    # Each cut moves back to the start of an output frame, so a segment can grow by one frame.
    longest_s = (chunk_samples - rule.stride) / rate
    chunks = []
    for number, span in enumerate(choose_segments(speech, whole.samples / rate, longest_s)):
        start, end = (rules.samples(edge_s) for edge_s in span)
        start -= start % rule.stride
        if end < whole.samples:
            end -= end % rule.stride
        if end - start > chunk_samples:
            overlapping = split(
                whole.id, end - start, chunk_samples=chunk_samples, overlap=overlap, rule=rule
            )
            chunks += [replace(c, start=start + c.start, segment=number) for c in overlapping]
        elif rule(end - start):
            chunks.append(Chunk(whole.id, start, end - start, segment=number))
    return [replace(chunk, parts=len(chunks)) for chunk in chunks]
