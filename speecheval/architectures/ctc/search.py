"""Greedy CTC, for characters and subwords alike."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.vocabulary import Vocabulary


def best_path(logits: Tensor) -> Tensor:
    """Reduce `[batch, frames, tokens]` to `[2, batch, frames]`, on the logits' device.

    That is each frame's best token and its log-probability, together so that one copy takes both.
    The score is NaN for a frame that holds NaN or +inf, or nothing above -inf.
    """
    logits = logits.float()
    scores, tokens = logits.max(-1)
    return torch.stack([tokens.float(), scores - logits.logsumexp(-1)])


def collapse(path: np.ndarray, lengths: Sequence[int], vocabulary: Vocabulary) -> list[Hypothesis]:
    """Turn a batch's best path into hypotheses. `lengths` counts each row's frames of speech."""
    tokens, width = path[0].astype(np.int32), path.shape[2]
    # Padding becomes blanks, and one more blank ends every row.
    valid = np.arange(width) < np.asarray(lengths)[:, None]
    flat = np.full((len(tokens), width + 1), vocabulary.blank, np.int32)
    np.copyto(flat[:, :width], tokens, where=valid)
    flat = flat.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=vocabulary.blank))
    emitted = flat[starts] != vocabulary.blank
    durations = np.diff(starts, append=len(flat))[emitted]
    rows, frames = np.divmod(starts[emitted], width + 1)
    columns = [
        each.tolist() for each in (tokens[rows, frames], frames, durations, path[1][rows, frames])
    ]
    ends = np.searchsorted(rows, np.arange(len(tokens) + 1)).tolist()
    hypotheses = []
    for (first, last), length in zip(pairwise(ends), lengths, strict=True):
        ids, begins, counts, scores = (column[first:last] for column in columns)
        hypotheses.append(
            Hypothesis(vocabulary.detokenize(ids), ids, begins, counts, scores, length)
        )
    return hypotheses


def frame_tokens(hypothesis: Hypothesis, blank: int) -> np.ndarray:
    """Undo `collapse`: return the token of every frame."""
    path = np.full(hypothesis.length, blank)
    for token, start, count in zip(
        hypothesis.tokens, hypothesis.frames, hypothesis.durations, strict=True
    ):
        path[start : start + count] = token
    return path


def join_hypotheses(
    parts: Sequence[Hypothesis], starts: Sequence[int], vocabulary: Vocabulary
) -> Hypothesis:
    """Join the hypotheses of overlapping chunks, with frames counted from the first's start."""
    tokens, paths = [frame_tokens(part, vocabulary.blank) for part in parts], []
    for part, own, kept in zip(parts, tokens, _kept_frames(tokens, starts), strict=True):
        scores = np.zeros(len(own))
        scores[own != vocabulary.blank] = np.repeat(part.scores, np.array(part.durations, int))
        paths.append(np.stack([own, scores])[:, None, kept])
    path = np.concatenate(paths, 2)
    return collapse(path, [path.shape[2]], vocabulary)[0]


def join_chunks(chunks: Sequence[np.ndarray], starts: Sequence[int]) -> np.ndarray:
    """Join the frames of overlapping chunks, which begin at the frames `starts`."""
    kept = _kept_frames(chunks, starts)
    return np.concatenate([chunk[own] for chunk, own in zip(chunks, kept, strict=True)])


def _kept_frames(chunks: Sequence[np.ndarray], starts: Sequence[int]) -> list[slice]:
    """Each seam goes where two chunks agree, as near as can be to the middle of their overlap.

    So a token which they place a frame apart is neither lost nor doubled.
    """
    kept, begin = [], 0
    for left, right, start, following in zip(chunks, chunks[1:], starts, starts[1:], strict=False):
        step = following - start
        first = max(begin, step)
        seam = first + _seam(left[first:], right[first - step :])
        kept.append(slice(begin, seam))
        begin = seam - step
    return [*kept, slice(begin, None)]


def _seam(left: np.ndarray, right: np.ndarray) -> int:
    shared = min(len(left), len(right))
    same = left[:shared] == right[:shared]
    agreed = np.flatnonzero(same[:-1] & same[1:]) + 1
    middle = shared // 2
    return int(agreed[np.abs(agreed - middle).argmin()]) if agreed.size else middle
