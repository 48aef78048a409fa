"""Error counts. Rates are derived from summed counts, and never averaged."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from speecheval.scoring.alignment import Pair, Transcript, Words, align, error_kind, normalize
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.scripts import characters

MAX_CHARACTERS = 5_000_000
_PAIRS_AT_ONCE = 500


class Counts(NamedTuple):
    """Characters include the single spaces between words, in scripts that are written so."""

    ref_words: int = 0
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    ref_chars: int = 0
    char_errors: int = 0

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def wer(self) -> float | None:
        return self.errors / self.ref_words if self.ref_words else None

    @property
    def cer(self) -> float | None:
        return self.char_errors / self.ref_chars if self.ref_chars else None


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


def count_errors(
    transcripts: Sequence[Transcript], normalizer: Normalizer
) -> tuple[list[Counts], Counter[Pair]]:
    """Return each utterance's counts, and how often each word was taken for another."""
    counts: list[Counts] = []
    confusions: Counter[Pair] = Counter()
    for first in range(0, len(transcripts), _PAIRS_AT_ONCE):
        group = [normalize(t, normalizer) for t in transcripts[first : first + _PAIRS_AT_ONCE]]
        sides = [each.reference for each in group], [each.hypothesis for each in group]
        for words, pairs in zip(group, align(*sides, normalizer.merge_compounds), strict=True):
            wrong = [pair for pair in pairs if pair[0] != pair[1] and error_kind(pair)]
            confusions.update(wrong)
            counts.append(_count(words, wrong))
    return counts, confusions


def _count(words: Words, wrong: Sequence[Pair]) -> Counts:
    deletions = sum(not hyp for _, hyp in wrong)
    insertions = sum(not ref for ref, _ in wrong)
    ref_chars = characters(words.reference)
    # jiwer's own engine, asked for the distance alone. With a hint it searches a band around the
    # diagonal and widens it as needed, so a long transcript stays cheap.
    char_errors = Levenshtein.distance(
        ref_chars, characters(words.hypothesis), score_hint=2 * len(wrong)
    )
    return Counts(
        len(words.reference) + words.forgiven, len(wrong) - deletions - insertions, deletions,
        insertions, len(ref_chars), char_errors,
    )  # fmt: skip
