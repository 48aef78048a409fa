"""Join a transducer's hypotheses of overlapping chunks, with no word lost or doubled.

Words that the two chunks place at the same time are rivals, and the chunk with more audio around
them wins. A transducer can also skip seconds of speech, so a word with no rival is kept, unless it
lies at the very edge of its chunk, where words are cut in two and endings are made up.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.vocabulary import UNSPACED, Vocabulary

# With other audio around it, a transducer may give a token this much earlier or later.
_DRIFT_S = 0.25
# The same word, with nothing between, is taken for one at this many times that distance.
_SAME_WORD_REACH = 3
# The share of the overlap, at each end, that is a chunk's edge.
_EDGE = 0.25


class _Token(NamedTuple):
    id: int
    frame: int
    duration: int
    score: float


_Word = list[_Token]


def join_at_seams(
    parts: Sequence[Hypothesis], starts: Sequence[int], vocabulary: Vocabulary, frame_s: float
) -> Hypothesis:
    """Join chunks that begin at the frames `starts`, which count from the first's start."""
    words: list[_Word] = []
    end, drift = 0, _DRIFT_S / frame_s
    for part, start in zip(parts, starts, strict=True):
        own, first = _words(part, start, vocabulary), len(words)
        while first and words[first - 1][-1].frame >= start - drift:
            first -= 1
        # Chunks that meet at a pause share no speech, though their frames may overlap by one.
        if end > start + 1:
            words[first:] = _merge(words[first:], own, start, end, drift)
        else:
            words += own
        end = start + part.length
    kept = [token for word in words for token in word]
    tokens, frames = [each.id for each in kept], [each.frame for each in kept]
    durations, scores = [each.duration for each in kept], [each.score for each in kept]
    return Hypothesis(vocabulary.detokenize(tokens), tokens, frames, durations, scores, end)


def _words(part: Hypothesis, start: int, vocabulary: Vocabulary) -> list[_Word]:
    """In a script with no spaces, each token is a word. A character's bytes stay together."""
    words, frames = list[_Word](), (start + frame for frame in part.frames)
    is_spaced = any(" " in vocabulary.piece(token) for token in part.tokens)
    for token in map(_Token, part.tokens, frames, part.durations, part.scores):
        so_far = vocabulary.detokenize(each.id for each in words[-1]) if words else ""
        piece = vocabulary.piece(token.id)
        is_apart = UNSPACED.match(so_far[-1:]) or (so_far and UNSPACED.match(piece))
        is_whole = not so_far.endswith("\ufffd")
        if not words or piece.startswith(" ") or is_apart or (is_whole and not is_spaced):
            words.append([])
        words[-1].append(token)
    return words


def _merge(
    left: list[_Word], right: list[_Word], start: int, end: int, drift: float
) -> list[_Word]:
    merged, middle, edge = [], (start + end) / 2, (end - start) * _EDGE
    for old, new in _rivals(left, right, drift):
        if old and new:
            merged += old if old[0][0].frame + new[-1][-1].frame <= 2 * middle else new
        else:
            merged += [word for word in old if word[0].frame < end - edge]
            merged += [word for word in new if word[0].frame >= start + edge]
    return merged


def _rivals(
    left: list[_Word], right: list[_Word], drift: float
) -> Iterator[tuple[list[_Word], list[_Word]]]:
    """Yield, in order, what each chunk has for one stretch of time.

    A word that both have is a stretch of its own. Each must be the other's nearest of its kind, or
    a repeated word could be paired with its twin.
    """

    def nearest(word: _Word, among: list[_Word]) -> int | None:
        apart = {
            i: abs(each[0].frame - word[0].frame)
            for i, each in enumerate(among)
            if each[0].id == word[0].id
        }
        return min((i for i in apart if apart[i] <= drift), key=apart.__getitem__, default=None)

    old = new = 0
    for i, word in enumerate(left):
        j = nearest(word, right)
        if j is not None and j >= new and nearest(right[j], left) == i:
            yield from _by_time(left[old:i], right[new:j], drift)
            yield [word], [right[j]]
            old, new = i + 1, j + 1
    yield from _by_time(left[old:], right[new:], drift)


def _by_time(
    left: list[_Word], right: list[_Word], drift: float
) -> Iterator[tuple[list[_Word], list[_Word]]]:
    """A word joins a stretch if it begins by the end of the other chunk's words there."""
    sides: tuple[list[_Word], list[_Word]] = [], []
    for _, side, word in sorted(
        ((word[0].frame, side, word) for side, words in enumerate((left, right)) for word in words),
        key=lambda each: each[:2],
    ):
        others = sides[1 - side]
        is_same = others and not sides[side] and _ids(others[-1]) == _ids(word)
        reach = drift * (_SAME_WORD_REACH if is_same else 1)
        if not (others and word[0].frame <= others[-1][-1].frame + reach):
            yield sides
            sides = [], []
        sides[side].append(word)
    yield sides


def _ids(word: _Word) -> list[int]:
    return [token.id for token in word]
