"""How far two settings part, from logits to transcripts to word errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A token this unlikely decides nothing, and its log-probability may be anything down to -inf.
FLOOR = -100.0


@dataclass(frozen=True)
class Divergence:
    """One utterance. `largest_difference` is between logits after the log-softmax."""

    id: str
    frames: int
    largest_difference: float
    flipped_frames: int
    changed: bool
    errors_diff: int | None


@dataclass(frozen=True)
class Trace:
    """These fields are `trace` in compare's JSON. `utterances` come worst first."""

    same_batches: bool
    frames: int
    largest_difference: float
    flipped_frames: int
    changed: int
    errors_diff: int | None
    utterances: Sequence[Divergence]


def logits_apart(baseline: np.ndarray, candidate: np.ndarray) -> tuple[int, float, int]:
    """Return the frames that two `[frames, tokens]` share, their largest difference, and flips."""
    frames = min(len(baseline), len(candidate))
    old, new = baseline[:frames], candidate[:frames]
    largest = np.abs(np.maximum(old, FLOOR) - np.maximum(new, FLOOR)).max(initial=0)
    return frames, float(largest), int((old.argmax(1) != new.argmax(1)).sum())


def build_trace(utterances: Sequence[Divergence], same_batches: bool) -> Trace:
    def harm(each: Divergence) -> tuple[float, ...]:
        return each.errors_diff or 0, each.changed, each.flipped_frames, each.largest_difference

    added = [each.errors_diff for each in utterances if each.errors_diff is not None]
    return Trace(
        same_batches,
        sum(each.frames for each in utterances),
        max(each.largest_difference for each in utterances),
        sum(each.flipped_frames for each in utterances),
        sum(each.changed for each in utterances),
        sum(added) if added else None,
        sorted(utterances, key=harm, reverse=True),
    )
