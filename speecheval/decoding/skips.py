"""Stretches of long audio for which a transducer gave no token.

It can skip many seconds of speech in a chunk, and yet transcribe them when they stand alone.
"""

from dataclasses import replace

from speecheval.decoding.hypothesis import Hypothesis
from speecheval.decoding.vocabulary import Vocabulary

_LONGEST_PAUSE_S = 8.0
_WORTH_A_RETRY_S = 4.0
# A token's sound can outlast its frames by this much, and would be transcribed twice.
_MARGIN_S = 0.3


def wordless_s(hypothesis: Hypothesis, frame_s: float) -> float:
    """Sum the stretches with no token that are longer than a pause."""
    gaps = ((end - first) * frame_s for first, end in _gaps(hypothesis, 0))
    return sum(gap for gap in gaps if gap > _LONGEST_PAUSE_S)


def skipped_spans(hypothesis: Hypothesis, frame_s: float) -> list[tuple[int, int]]:
    """Return the frames to decode again. A chunk with no token at all would give the same."""
    gaps = _gaps(hypothesis, round(_MARGIN_S / frame_s)) if hypothesis.tokens else []
    return [(first, end) for first, end in gaps if (end - first) * frame_s >= _WORTH_A_RETRY_S]


def fill_in(whole: Hypothesis, part: Hypothesis, first: int, vocabulary: Vocabulary) -> Hypothesis:
    """Put in the tokens of a stretch that begins at the frame `first`."""
    at = sum(frame < first for frame in whole.frames)
    frames = [first + frame for frame in part.frames]
    tokens = [*whole.tokens[:at], *part.tokens, *whole.tokens[at:]]
    return replace(
        whole,
        text=vocabulary.detokenize(tokens),
        tokens=tokens,
        frames=[*whole.frames[:at], *frames, *whole.frames[at:]],
        durations=[*whole.durations[:at], *part.durations, *whole.durations[at:]],
        scores=[*whole.scores[:at], *part.scores, *whole.scores[at:]],
    )


def _gaps(hypothesis: Hypothesis, margin: int) -> list[tuple[int, int]]:
    """Return the frames around the tokens, less a margin beside each."""
    spans = zip(hypothesis.frames, hypothesis.durations, strict=True)
    firsts = [0, *(frame + max(1, duration) + margin for frame, duration in spans)]
    ends = [*(frame - margin for frame in hypothesis.frames), hypothesis.length]
    return list(zip(firsts, ends, strict=True))
