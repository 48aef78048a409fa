"""An utterance's reference and hypothesis, and the alignment of their normalised words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from speecheval.errors import RequestError
from speecheval.io.nist import Word
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.sclite_notation import has_notation, resolve_notation, strip_notation
from speecheval.scoring.text.writing_systems import mixed_units

# To merge compounds, kaldialign needs 20 bytes for each reference word times each hypothesis word.
_MAX_MERGED_WORDS = 10_000
# Only references can be checked before a run, so hypotheses get a higher limit for insertions.
_MAX_MERGED_HYPOTHESIS_WORDS = 15_000

# A reference word and its hypothesis word. An insertion or deletion has "" on one side.
Pair = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Transcript:
    """One utterance's reference and hypothesis, before normalisation."""

    id: str
    text: str | None  # The reference, if the utterance has one.
    pred_text: str
    speaker: str | None = None
    duration_s: float | None = None
    meta: Mapping[str, Any] = field(default_factory=dict, hash=False)  # Further corpus columns.
    sclite: bool = False  # The reference comes from a format that allows sclite's notation.
    words: Sequence[Word] | None = field(default=None, hash=False)  # The hypothesis's word times.
    faults: Sequence[str] | None = field(default=None, hash=False)  # Only for generative models.
    detected_language: str | None = None

    @property
    def uses_notation(self) -> bool:
        return self.sclite and has_notation(self.text or "")


class NormalizedWords(NamedTuple):
    """The words of a reference and its hypothesis after normalisation.

    `omitted` counts the optional reference words, such as `(uh)`, that the hypothesis leaves out.
    Omitted words are absent from the `reference` list, but are scored as correct.
    """

    reference: list[str]
    hypothesis: list[str]
    omitted: int


def normalize(transcript: Transcript, normalizer: Normalizer) -> NormalizedWords:
    reference, hypothesis, omitted = texts_without_notation(transcript, normalizer)
    omitted_count = sum(len(normalizer.words(word)) for word in omitted)
    return NormalizedWords(normalizer.words(reference), normalizer.words(hypothesis), omitted_count)


def texts_without_notation(
    transcript: Transcript, normalizer: Normalizer
) -> tuple[str, str, list[str]]:
    """Return the reference and hypothesis as plain text, and the optional words that were omitted.

    If the reference uses sclite's notation, such as `{ ok / okay }` or an optional `(uh)`, the
    wording nearest to the hypothesis is chosen.
    """
    if not transcript.uses_notation:
        return transcript.text or "", transcript.pred_text, []

    def split(text: str) -> list[str]:
        return mixed_units(normalizer.words(text))

    hypothesis = strip_notation(transcript.pred_text, split)
    units = split(hypothesis)

    def errors(text: str) -> int:
        return len(wrong_pairs(align_words(split(text), units, normalizer.merge_compounds)))

    reference, omitted = resolve_notation(
        transcript.text or "", units, split=split, count_errors=errors
    )
    return reference, hypothesis, omitted


def align_words(
    reference: list[str], hypothesis: list[str], merge_compounds: bool = False
) -> list[Pair]:
    """Return the (reference word, hypothesis word) pairs of an alignment with the fewest errors.

    Ties are broken as in jiwer. With `merge_compounds`, several words may be paired with the one
    word that they spell together, as in ("any one", "anyone").
    """
    if merge_compounds:
        return _align_compounds(reference, hypothesis)
    pairs: list[Pair] = []
    for block in Levenshtein.opcodes(reference, hypothesis):
        ref_words = reference[block.src_start : block.src_end]
        hyp_words = hypothesis[block.dest_start : block.dest_end]
        pairs += zip_longest(ref_words, hyp_words, fillvalue="")
    return pairs


def error_kind(pair: Pair) -> str:
    """Return "S", "D" or "I" for a substitution, deletion or insertion, and "" if correct."""
    ref, hyp = pair
    if ref == hyp or " " in ref or " " in hyp:  # Only a merged compound has a space.
        return ""
    if not hyp:
        return "D"
    return "S" if ref else "I"


def wrong_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair[0] != pair[1] and error_kind(pair)]


def require_alignable(transcripts: Iterable[Transcript], normalizer: Normalizer) -> None:
    """Raise an error if a reference is too long to be aligned with `merge_compounds` turned on.

    Call this before transcribing, so that a run does not fail at its end.
    """
    if not normalizer.merge_compounds:
        return
    for each in transcripts:
        if len(each.text or "") > _MAX_MERGED_WORDS:
            words = len(normalize(each, normalizer).reference)
            if words > _MAX_MERGED_WORDS:
                raise _too_long_to_merge(each.id, words)


def _align_compounds(reference: list[str], hypothesis: list[str]) -> list[Pair]:
    import kaldialign

    is_long = len(reference) > _MAX_MERGED_WORDS or len(hypothesis) > _MAX_MERGED_HYPOTHESIS_WORDS
    if is_long and len(reference) * len(hypothesis) > _MAX_MERGED_WORDS**2:
        raise _too_long_to_merge("one", max(len(reference), len(hypothesis)))
    return kaldialign.align(reference, hypothesis, "", merge_compounds=True)


def _too_long_to_merge(name: str, words: int) -> RequestError:
    return RequestError(
        f"normalizer.merge_compounds takes utterances of up to {_MAX_MERGED_WORDS:,} words, and "
        f"{name} has {words:,}. Score it in segments, or set normalizer.merge_compounds=false."
    )
