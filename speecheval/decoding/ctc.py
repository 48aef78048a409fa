"""Greedy CTC, for characters and subwords alike."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from speecheval.decoding.vocabulary import Vocabulary

NOT_FINITE = -1


def best_tokens(logits: Tensor) -> Tensor:
    """Reduce `[batch, frames, tokens]` to each frame's best token, on the logits' device.

    A frame that holds NaN or +inf, or nothing above -inf, gets `NOT_FINITE`.
    """
    scores, tokens = logits.max(-1)
    return torch.where(scores.isfinite(), tokens, NOT_FINITE).int()


def transcribe(frames: np.ndarray, vocabulary: Vocabulary) -> str:
    """Merge repeats, and only then drop blanks: a blank is what keeps the two e's of `see`."""
    merged = frames[np.diff(frames, prepend=NOT_FINITE) != 0]
    return vocabulary.detokenize(merged[merged != vocabulary.blank].tolist())


def join_chunks(windows: Sequence[np.ndarray], starts: Sequence[int]) -> np.ndarray:
    """Join the frames of overlapping windows, which begin at the frames `starts`.

    Each seam goes where the two windows agree, as near as can be to the middle of their overlap,
    so that a token which they place a frame apart is neither lost nor doubled.
    """
    kept, begin = [], 0
    for left, right, start, following in zip(
        windows, windows[1:], starts, starts[1:], strict=False
    ):
        step = following - start
        first = max(begin, step)
        seam = first + _seam(left[first:], right[first - step :])
        kept.append(left[begin:seam])
        begin = seam - step
    return np.concatenate([*kept, windows[-1][begin:]])


def _seam(left: np.ndarray, right: np.ndarray) -> int:
    shared = min(len(left), len(right))
    same = left[:shared] == right[:shared]
    agreed = np.flatnonzero(same[:-1] & same[1:]) + 1
    middle = shared // 2
    return int(agreed[np.abs(agreed - middle).argmin()]) if agreed.size else middle
