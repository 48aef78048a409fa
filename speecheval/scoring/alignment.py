"""An utterance's normalised words, and how they pair up."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jiwer
from rapidfuzz.distance import Levenshtein

from speecheval.errors import RequestError
from speecheval.io.nist import Word
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.notation import has_notation, plain_words, settle
from speecheval.scoring.scripts import mixed_units

# kaldialign fills a whole table, at 20 bytes for each pair of words.
_MOST_MERGED_WORDS = 10_000
# A reference that was accepted before a run must still be scored if its hypothesis is longer.
_MOST_MERGED_HYPOTHESIS_WORDS = 15_000

Pair = tuple[str, str]  # A reference word and the hypothesis's; either may be empty.


@dataclass(frozen=True, slots=True)
class Transcript:
    """An utterance's reference, which is None if it has none, and its hypothesis. Both are raw.

    `meta` has the corpus's further columns. `sclite` says that the reference is from a format
    that has sclite's notation. `words` are the hypothesis's, with their times. A generative model's
    has `faults`.
    """

    id: str
    text: str | None
    pred_text: str
    speaker: str | None = None
    duration_s: float | None = None
    meta: Mapping[str, Any] = field(default_factory=dict, hash=False)
    sclite: bool = False
    words: Sequence[Word] | None = field(default=None, hash=False)
    faults: Sequence[str] | None = field(default=None, hash=False)
    detected_language: str | None = None

    @property
    def uses_notation(self) -> bool:
        return self.sclite and has_notation(self.text or "")


class Words(NamedTuple):
    """`forgiven` optional words are in neither list, and count as correct reference words."""

    reference: list[str]
    hypothesis: list[str]
    forgiven: int = 0


def settled_texts(transcript: Transcript, normalizer: Normalizer) -> tuple[str, str, list[str]]:
    """Return both raw texts with no notation in them, and the optional words left out."""
    if not transcript.uses_notation:
        return transcript.text or "", transcript.pred_text, []

    def split(text: str) -> list[str]:
        return mixed_units(normalizer.words(text))

    def errors(text: str) -> int:
        if normalizer.merge_compounds:
            return sum(bool(error_kind(pair)) for pair in _align_compounds(split(text), units))
        return Levenshtein.distance(split(text), units)

    units = split(hypothesis := plain_words(transcript.pred_text, split))
    reference, left_out = settle(transcript.text or "", units, split, errors)
    return reference, hypothesis, left_out


def normalize(transcript: Transcript, normalizer: Normalizer) -> Words:
    reference, hypothesis, left_out = settled_texts(transcript, normalizer)
    forgiven = sum(len(normalizer.words(word)) for word in left_out)
    return Words(normalizer.words(reference), normalizer.words(hypothesis), forgiven)


def align(
    references: Sequence[list[str]], hypotheses: Sequence[list[str]], merge_compounds: bool = False
) -> list[list[Pair]]:
    """Pair the words of each reference with those of its hypothesis.

    With `merge_compounds`, one side of a pair may hold several words that spell the other.
    """
    if merge_compounds:
        return [_align_compounds(*sides) for sides in zip(references, hypotheses, strict=True)]
    result = jiwer.process_words(references, hypotheses, _as_given, _as_given)  # type: ignore[arg-type]
    return [
        [pair for chunk in chunks for pair in _pairs(chunk, reference, hypothesis)]
        for chunks, reference, hypothesis in zip(
            result.alignments, references, hypotheses, strict=True
        )
    ]


def error_kind(pair: Pair) -> str:
    """Return S, D or I, and nothing for a pair that is right."""
    ref, hyp = pair
    if ref == hyp or " " in ref or " " in hyp:
        return ""
    return "S" if ref and hyp else "D" if ref else "I"


def require_alignable(transcripts: Iterable[Transcript], normalizer: Normalizer) -> None:
    """Refuse a reference that is too long for `merge_compounds`, before it is transcribed."""
    if not normalizer.merge_compounds:
        return
    for each in transcripts:
        if len(each.text or "") <= _MOST_MERGED_WORDS:
            continue
        if (words := len(normalize(each, normalizer).reference)) > _MOST_MERGED_WORDS:
            raise _too_long_to_merge(each.id, words)


def _too_long_to_merge(name: str, words: int) -> RequestError:
    return RequestError(
        f"normalizer.merge_compounds takes utterances of up to {_MOST_MERGED_WORDS:,} words, and "
        f"{name} has {words:,}. Score it in segments, or set normalizer.merge_compounds=false."
    )


def _align_compounds(reference: list[str], hypothesis: list[str]) -> list[Pair]:
    import kaldialign

    is_long = len(reference) > _MOST_MERGED_WORDS or len(hypothesis) > _MOST_MERGED_HYPOTHESIS_WORDS
    if is_long and len(reference) * len(hypothesis) > _MOST_MERGED_WORDS**2:
        raise _too_long_to_merge("one", max(len(reference), len(hypothesis)))
    return kaldialign.align(reference, hypothesis, "", merge_compounds=True)


def _as_given(sentences: list[list[str]]) -> list[list[str]]:
    return sentences


def _pairs(
    chunk: jiwer.AlignmentChunk, reference: list[str], hypothesis: list[str]
) -> Iterator[Pair]:
    ref = reference[chunk.ref_start_idx : chunk.ref_end_idx]
    hyp = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
    return zip(ref or [""] * len(hyp), hyp or [""] * len(ref), strict=True)
