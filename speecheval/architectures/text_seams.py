"""Join the transcripts of a recording's chunks, for decoders that give no word times."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from math import ceil

import regex

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.vocabulary import UNSPACED
from speecheval.batching.plan import Chunk

# A word, or one character of a script that is written without spaces.
_WORD = regex.compile(
    rf"{UNSPACED.pattern}|[[\p{{L}}\p{{M}}\p{{N}}']--{UNSPACED.pattern}]+", regex.V1
)
_CHINESE_OR_JAPANESE = regex.compile(r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\uff01-\uff1f]+")
# Speech in an overlap may be this many times as fast as in the rest of its chunk.
_RATE_VARIATION = 2


def join_in_order(texts: Iterable[str]) -> str:
    """Join consecutive transcripts with spaces, except between Chinese or Japanese characters."""
    joined: list[str] = []
    for text in filter(None, texts):
        if joined and not _CHINESE_OR_JAPANESE.fullmatch(joined[-1][-1] + text[0]):
            joined.append(" ")
        joined.append(text)
    return "".join(joined)


def join_by_text(parts: Sequence[tuple[Chunk, Hypothesis]]) -> Hypothesis:
    """Join the hypotheses of overlapping chunks by matching the words in each overlap."""
    kept, start = [], 0
    for (left_chunk, left), (right_chunk, right) in pairwise(parts):
        shared = left_chunk.end - right_chunk.start
        end, next_start = trim_overlap(
            left.text, right.text, shared / left_chunk.samples, shared / right_chunk.samples
        )
        kept.append(left.text[start:end].strip())
        start = next_start
    hypotheses = [hypothesis for _, hypothesis in parts]
    kept.append(hypotheses[-1].text[start:])
    return combined(hypotheses, join_in_order(kept))


def combined(parts: Sequence[Hypothesis], text: str) -> Hypothesis:
    """Return the hypothesis for `text`, which was joined from the chunk hypotheses `parts`.

    The result takes the most common language in `parts`, and sets `truncated` if any part does.
    """
    ((language, _),) = Counter(part.language for part in parts).most_common(1)
    flags = [part.truncated for part in parts if part.truncated is not None]
    return Hypothesis(text, truncated=any(flags) if flags else None, language=language)


def trim_overlap(left: str, right: str, left_share: float, right_share: float) -> tuple[int, int]:
    """Return where to end `left` and start `right`, so that the words they share appear once.

    The two texts are transcripts of overlapping audio. Each `*_share` is the fraction of that
    text's audio that lies in the overlap. The cut falls in the middle of the longest run of
    matching words. Without a match, both texts are kept whole.
    """
    left_words, right_words = list(_WORD.finditer(left)), list(_WORD.finditer(right))
    tail = left_words[max(0, len(left_words) - _most_words(len(left_words), left_share)) :]
    head = right_words[: _most_words(len(right_words), right_share)]
    ends = [word[0].casefold() for word in tail]
    starts = [word[0].casefold() for word in head]
    match = SequenceMatcher(None, ends, starts, autojunk=False).find_longest_match()
    # A single word in common may be chance, unless it ends one text and starts the other.
    is_at_edges = match.a == len(tail) - 1 and match.b == 0
    if match.size < (1 if is_at_edges else 2):
        return len(left), 0
    middle = match.size // 2
    return tail[match.a + middle].start(), head[match.b + middle].start()


def _most_words(words: int, share: float) -> int:
    return ceil(words * share * _RATE_VARIATION)
