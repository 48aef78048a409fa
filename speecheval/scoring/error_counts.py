"""Count word and character errors. Rates are computed from summed counts, and never averaged."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from speecheval.scoring.alignment import Pair, Transcript, align_words, normalize, wrong_pairs
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.text.writing_systems import join_words

MAX_CHARACTERS = 5_000_000  # The longest reference or hypothesis that is accepted.


class Counts(NamedTuple):
    """The errors and reference length of an utterance or a corpus, in words and in characters."""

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
    transcripts: Iterable[Transcript], normalizer: Normalizer
) -> tuple[list[Counts], Counter[Pair]]:
    """Return each utterance's error counts, and the corpus's word confusions with their counts."""
    counts = []
    confusions: Counter[Pair] = Counter()
    for transcript in transcripts:
        reference, hypothesis, omitted = normalize(transcript, normalizer)
        wrong = wrong_pairs(align_words(reference, hypothesis, normalizer.merge_compounds))
        confusions.update(wrong)
        ref_text, hyp_text = join_words(reference), join_words(hypothesis)
        counts.append(
            Counts(
                ref_words=len(reference) + omitted,
                substitutions=sum(1 for ref, hyp in wrong if ref and hyp),
                deletions=sum(1 for _, hyp in wrong if not hyp),
                insertions=sum(1 for ref, _ in wrong if not ref),
                ref_chars=len(ref_text),
                # score_hint does not change the result. It makes long transcripts much faster.
                char_errors=Levenshtein.distance(ref_text, hyp_text, score_hint=2 * len(wrong)),
            )
        )
    return counts, confusions
