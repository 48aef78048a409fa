"""Join a transducer's hypotheses of overlapping chunks, with no word lost or doubled.

Where both chunks have words at the same time, the words come from the chunk that has more audio
context around them. A word that only one chunk has is kept, because a transducer can skip seconds
of speech. However, such a word is dropped if it is near the edge of its chunk, where the audio may
be cut in mid-word and the model tends to invent an ending.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.vocabulary import UNSPACED, Vocabulary

# Two chunks may place the same token this far apart.
_DRIFT_S = 0.25
# If the two chunks have the same word with no other between, it counts as one word even when they
# place it up to this many times `_DRIFT_S` apart.
_SAME_WORD_DRIFTS = 3
# The fraction of the overlap, at each end, that counts as the edge of a chunk.
_EDGE = 0.25


class _Token(NamedTuple):
    id: int
    frame: int
    duration: int
    score: float


_Word = list[_Token]
# The words that the left and the right chunk have for the same stretch of time.
_Stretch = tuple[list[_Word], list[_Word]]


def join_at_seams(
    parts: Sequence[Hypothesis], starts: Sequence[int], vocabulary: Vocabulary, frame_s: float
) -> Hypothesis:
    """Join the hypotheses of chunks that begin at the frames `starts`."""
    words: list[_Word] = []
    end, drift = 0, _DRIFT_S / frame_s
    for part, start in zip(parts, starts, strict=True):
        new_words = _words(part, start, vocabulary)
        first_shared = len(words)
        while first_shared and words[first_shared - 1][-1].frame >= start - drift:
            first_shared -= 1
        # Chunks that meet at a pause share no speech, though they may share one frame.
        if end > start + 1:
            words[first_shared:] = _merge(words[first_shared:], new_words, (start, end), drift)
        else:
            words += new_words
        end = start + part.length
    kept = [token for word in words for token in word]
    ids = [token.id for token in kept]
    return Hypothesis(
        text=vocabulary.detokenize(ids),
        tokens=ids,
        frames=[token.frame for token in kept],
        durations=[token.duration for token in kept],
        scores=[token.score for token in kept],
        length=end,
    )


def _words(part: Hypothesis, start: int, vocabulary: Vocabulary) -> list[_Word]:
    """Group tokens into words. In a script without spaces, each whole character is a word."""
    words: list[_Word] = []
    frames = (start + frame for frame in part.frames)
    has_spaces = any(" " in vocabulary.piece(token) for token in part.tokens)
    for token in map(_Token, part.tokens, frames, part.durations, part.scores):
        so_far = vocabulary.detokenize(_ids(words[-1])) if words else ""
        piece = vocabulary.piece(token.id)
        is_beside_unspaced = UNSPACED.match(so_far[-1:]) or (so_far and UNSPACED.match(piece))
        is_mid_character = so_far.endswith("\ufffd")
        begins_word = piece.startswith(" ") or not (has_spaces or is_mid_character)
        if not words or begins_word or is_beside_unspaced:
            words.append([])
        words[-1].append(token)
    return words


def _merge(
    left: list[_Word], right: list[_Word], overlap: tuple[int, int], drift: float
) -> list[_Word]:
    start, end = overlap
    edge = (end - start) * _EDGE
    merged = []
    for from_left, from_right in _stretches(left, right, drift):
        if from_left and from_right:
            centre = (from_left[0][0].frame + from_right[-1][-1].frame) / 2
            merged += from_left if centre <= (start + end) / 2 else from_right
        else:
            merged += [word for word in from_left if word[0].frame < end - edge]
            merged += [word for word in from_right if word[0].frame >= start + edge]
    return merged


def _stretches(left: list[_Word], right: list[_Word], drift: float) -> Iterator[_Stretch]:
    """Align two chunks' words in their overlap, and yield pairs of (left words, right words).

    The pairs come in time order, and each covers one stretch of time. If the chunks have the same
    word within `drift` frames, that word forms its own pair. A repeated word, as in "no no", is
    matched with its nearest occurrence in the other chunk.
    """

    def nearest_match(word: _Word, among: list[_Word]) -> int | None:
        distances = {
            i: abs(other[0].frame - word[0].frame)
            for i, other in enumerate(among)
            if other[0].id == word[0].id
        }
        near = [i for i, distance in distances.items() if distance <= drift]
        return min(near, key=distances.__getitem__, default=None)

    next_left = next_right = 0
    for i, word in enumerate(left):
        j = nearest_match(word, right)
        if j is not None and j >= next_right and nearest_match(right[j], left) == i:
            yield from _by_time(left[next_left:i], right[next_right:j], drift)
            yield [word], [right[j]]
            next_left, next_right = i + 1, j + 1
    yield from _by_time(left[next_left:], right[next_right:], drift)


def _by_time(left: list[_Word], right: list[_Word], drift: float) -> Iterator[_Stretch]:
    """Split two chunks' unmatched words into time spans, yielding (left words, right words).

    A word joins the current span if it starts within `drift` frames of the other chunk's last word
    in that span. Identical words are allowed a larger gap.
    """
    words = [(0, word) for word in left] + [(1, word) for word in right]
    stretch: _Stretch = [], []
    for side, word in sorted(words, key=lambda entry: entry[1][0].frame):
        others = stretch[1 - side]
        is_same_word = others and not stretch[side] and _ids(others[-1]) == _ids(word)
        reach = drift * _SAME_WORD_DRIFTS if is_same_word else drift
        if not (others and word[0].frame <= others[-1][-1].frame + reach):
            yield stretch
            stretch = [], []
        stretch[side].append(word)
    yield stretch


def _ids(word: _Word) -> list[int]:
    return [token.id for token in word]
