"""The result of `trace=true`: how two runs differ in logits, frames, transcripts and errors."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class UtteranceTrace:
    """How the two runs differ on one utterance.

    `largest_difference` is the largest absolute difference between their log-probabilities.
    `flipped_frames` counts the frames in which the runs have different most likely tokens.
    """

    id: str
    frames: int
    largest_difference: float
    flipped_frames: int
    changed: bool
    errors_diff: int | None


@dataclass(frozen=True, kw_only=True)
class Trace:
    """How two runs differ, over all utterances. The fields are the keys of `trace` in the JSON."""

    same_batches: bool
    frames: int
    largest_difference: float
    flipped_frames: int
    changed: int
    errors_diff: int | None
    utterances: Sequence[UtteranceTrace]


def build_trace(utterances: Sequence[UtteranceTrace], *, same_batches: bool) -> Trace:
    """Add up the utterances' differences, and list the worst utterances first."""

    def harm(each: UtteranceTrace) -> tuple[float, ...]:
        return each.errors_diff or 0, each.changed, each.flipped_frames, each.largest_difference

    added = [each.errors_diff for each in utterances if each.errors_diff is not None]
    return Trace(
        same_batches=same_batches,
        frames=sum(each.frames for each in utterances),
        largest_difference=max(each.largest_difference for each in utterances),
        flipped_frames=sum(each.flipped_frames for each in utterances),
        changed=sum(each.changed for each in utterances),
        errors_diff=sum(added) if added else None,
        utterances=sorted(utterances, key=harm, reverse=True),
    )
