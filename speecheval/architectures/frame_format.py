"""The meaning of a model's per-frame log-probabilities, and how to join them over chunks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from speecheval.architectures.ctc.search import join_chunks
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.batching.plan import Chunk


@dataclass(frozen=True)
class FrameFormat:
    """The vocabulary and frame duration of a model's per-frame log-probabilities.

    Two models' log-probabilities can be compared only if their formats are equal.
    `depends_on_tokens` is true if a frame's scores depend on the tokens emitted earlier, as in a
    transducer.
    """

    vocabulary: Vocabulary
    frame_s: float
    depends_on_tokens: bool
    sample_rate: int = field(compare=False)

    def join(self, chunks: Mapping[Chunk, np.ndarray]) -> np.ndarray:
        """Join the `[frames, tokens]` log-probabilities of an utterance's chunks into one array.

        Frames that no chunk covers are filled with NaN.
        """
        stride = round(self.frame_s * self.sample_rate)
        ordered = sorted(chunks, key=lambda chunk: chunk.start)
        last = chunks[ordered[-1]]
        shape = (ordered[-1].start // stride + len(last), last.shape[1])
        joined = np.full(shape, np.nan, last.dtype)
        for _, members in groupby(ordered, key=lambda chunk: chunk.segment):
            by_start = {chunk.start // stride: chunks[chunk] for chunk in members}
            first = min(by_start)
            starts = [start - first for start in by_start]
            segment = _join_overlapping(list(by_start.values()), starts)
            destination = joined[first : first + len(segment)]
            destination[:] = segment[: len(destination)]
        return joined


def _join_overlapping(chunks: Sequence[np.ndarray], starts: Sequence[int]) -> np.ndarray:
    """Join the `[frames, tokens]` scores of overlapping chunks that begin at the frames `starts`.

    In an overlap, `join_chunks` picks each frame's token. The frame's scores come from the last
    chunk that ranks this token first.
    """
    path = join_chunks([chunk.argmax(1) for chunk in chunks], starts)
    joined = np.zeros((len(path), chunks[0].shape[1]), chunks[0].dtype)
    for chunk, start in zip(chunks, starts, strict=True):
        destination = joined[start : start + len(chunk)]
        frames = chunk[: len(destination)]
        agrees = frames.argmax(1) == path[start : start + len(destination)]
        destination[agrees] = frames[agrees]
    return joined
