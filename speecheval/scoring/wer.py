"""Error counts. Rates are derived from summed counts, and never averaged."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jiwer
from rapidfuzz.distance import Levenshtein

from speecheval.scoring.normalizers import Normalizer, characters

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


@dataclass(frozen=True, slots=True)
class Transcript:
    """An utterance's reference, which is None if it has none, and its hypothesis. Both are raw."""

    id: str
    text: str | None
    pred_text: str
    speaker: str | None = None
    duration_s: float | None = None


Pair = tuple[str, str]  # A reference word and the hypothesis's; either may be empty.


def align(references: Sequence[list[str]], hypotheses: Sequence[list[str]]) -> list[list[Pair]]:
    """Pair the words of each reference with those of its hypothesis."""
    result = jiwer.process_words(references, hypotheses, _as_given, _as_given)  # type: ignore[arg-type]
    return [
        [pair for chunk in chunks for pair in _pairs(chunk, reference, hypothesis)]
        for chunks, reference, hypothesis in zip(
            result.alignments, references, hypotheses, strict=True
        )
    ]


def _as_given(sentences: list[list[str]]) -> list[list[str]]:
    return sentences


def _pairs(
    chunk: jiwer.AlignmentChunk, reference: list[str], hypothesis: list[str]
) -> Iterator[Pair]:
    ref = reference[chunk.ref_start_idx : chunk.ref_end_idx]
    hyp = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
    return zip(ref or [""] * len(hyp), hyp or [""] * len(ref), strict=True)


def count_errors(
    transcripts: Sequence[Transcript], normalizer: Normalizer
) -> tuple[list[Counts], Counter[Pair]]:
    """Return each utterance's counts, and how often each word was taken for another."""
    counts: list[Counts] = []
    confusions: Counter[Pair] = Counter()
    for first in range(0, len(transcripts), _PAIRS_AT_ONCE):
        group = transcripts[first : first + _PAIRS_AT_ONCE]
        references = [normalizer.words(each.text or "") for each in group]
        hypotheses = [normalizer.words(each.pred_text) for each in group]
        alignments = align(references, hypotheses)
        for reference, hypothesis, pairs in zip(references, hypotheses, alignments, strict=True):
            wrong = [pair for pair in pairs if pair[0] != pair[1]]
            confusions.update(wrong)
            deletions = sum(not hyp for _, hyp in wrong)
            insertions = sum(not ref for ref, _ in wrong)
            ref_chars = characters(reference)
            # jiwer's own engine, asked for the distance alone. With a hint it searches a band
            # around the diagonal and widens it as needed, so a long transcript stays cheap.
            char_errors = Levenshtein.distance(
                ref_chars, characters(hypothesis), score_hint=2 * len(wrong)
            )
            substitutions = len(wrong) - deletions - insertions
            counts.append(
                Counts(
                    len(reference),
                    substitutions,
                    deletions,
                    insertions,
                    len(ref_chars),
                    char_errors,
                )
            )
    return counts, confusions
