"""Choose where to cut a long recording, given the times at which it holds speech."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

# A pause longer than this is not transcribed, because a model can skip the speech after it.
LONGEST_KEPT_PAUSE_S = 2.0
# The audio that is kept before and after speech, in case the detector is late or early.
MARGIN_S = 0.3
# Segments are kept below this length if possible, since models are trained on short utterances.
PREFERRED_LENGTH_S = 20.0


class Span(NamedTuple):
    """A stretch of an utterance, in seconds from the utterance's start."""

    start_s: float
    end_s: float

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s


def choose_segments(speech: Sequence[Span], duration_s: float, longest_s: float) -> list[Span]:
    """Return segments that cover all the speech, in order, and that start and end in pauses.

    A segment is longer than `longest_s` only if it has no pause to cut at. If `speech` is empty,
    the whole recording is returned as one segment, because it may hold singing or a voice that the
    speech detector missed.
    """
    if not speech:
        return [Span(0.0, duration_s)]
    passages = [[speech[0]]]
    for previous, span in pairwise(speech):
        if span.start_s - previous.end_s > LONGEST_KEPT_PAUSE_S:
            passages.append([])
        passages[-1].append(span)
    segments = []
    for passage in passages:
        start_s, end_s = passage[0].start_s, passage[-1].end_s
        whole = Span(
            start_s - MARGIN_S if start_s > LONGEST_KEPT_PAUSE_S else 0.0,
            end_s + MARGIN_S if duration_s - end_s > LONGEST_KEPT_PAUSE_S else duration_s,
        )
        pauses = [
            Span(before.end_s, after.start_s)
            for before, after in pairwise(passage)
            if before.end_s < after.start_s
        ]
        segments += _cut_at_pauses(whole, pauses, longest_s)
    return segments


def _cut_at_pauses(passage: Span, pauses: Sequence[Span], longest_s: float) -> list[Span]:
    """Cut a passage of speech into consecutive segments, without dropping any audio.

    Each cut is made in the longest pause that comes PREFERRED_LENGTH_S / 3 to PREFERRED_LENGTH_S
    seconds after the previous cut. If there is no pause in that range, another pause is used.
    """
    preferred_s = min(PREFERRED_LENGTH_S, longest_s)
    # Most of a pause goes to the segment before it: Parakeet-TDT can give no words at all for
    # audio that starts with half a second of silence.
    cuts_s = [pause.end_s - min(MARGIN_S, pause.duration_s / 2) for pause in pauses]
    edges_s, first = [passage.start_s], 0
    while passage.end_s - edges_s[-1] > preferred_s and first < len(pauses):
        start_s = edges_s[-1]
        preferred = range(
            bisect_right(cuts_s, start_s + preferred_s / 3),
            bisect_right(cuts_s, start_s + preferred_s),
        )
        possible = range(first, bisect_right(cuts_s, start_s + longest_s))
        chosen = max(preferred or possible or [first], key=lambda i: pauses[i].duration_s)
        edges_s.append(cuts_s[chosen])
        first = chosen + 1
    return [Span(*edges) for edges in pairwise([*edges_s, passage.end_s])]
