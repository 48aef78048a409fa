"""Find the word errors that come only from how a number is written, as in "5" against "five"."""

from collections.abc import Sequence

import regex
from rapidfuzz.distance import Levenshtein

from speecheval.scoring.alignment import Pair, Transcript, error_kind, wrong_pairs
from speecheval.scoring.error_counts import Counts
from speecheval.scoring.normalizers import Normalizer, basic, whisper, whisper_rules
from speecheval.scoring.scored_utterances import score_utterance

_NOTICEABLE_SHARE = 0.05
# Errors this close may belong to one number, as in "$5 million" and "five million dollars".
_MAX_CORRECT_WORDS_BETWEEN = 2
_DIGIT = regex.compile(r"[0-9]")
_DIGIT_SEPARATOR = regex.compile(r"(?<=\d)[,:-](?=\d)")


def number_error_share(
    transcripts: Sequence[Transcript], counts: Sequence[Counts], normalizer: Normalizer
) -> float | None:
    """Return the share of word errors that disappear if English numbers are written as digits.

    The result is None if there are no errors, or if the normaliser already writes digits.
    """
    errors = sum(each.errors for each in counts)
    if normalizer.function is whisper or not errors:
        return None
    explained = 0
    for transcript, own in zip(transcripts, counts, strict=True):
        if own.errors and _DIGIT.search(f"{transcript.text}{transcript.pred_text}"):
            pairs = score_utterance(transcript, normalizer).pairs("wer")
            explained += sum(map(_errors_explained, _stretches_with_errors(pairs)))
    return explained / errors


def describe_number_errors(share: float | None) -> str | None:
    """Say what share of the word errors is due to number formatting. Return None if it is small."""
    if share is None or share < _NOTICEABLE_SHARE:
        return None
    return (
        f"{share:.0%} of the word errors come from numbers written as digits on one side and as "
        "words on the other. normalizer=whisper writes both as digits."
    )


def _stretches_with_errors(pairs: Sequence[Pair]) -> list[Sequence[Pair]]:
    """Group an alignment's errors that lie close together, and return one slice for each group."""
    spans: list[slice] = []
    for index, pair in enumerate(pairs):
        if error_kind(pair):
            is_near = spans and index - spans[-1].stop <= _MAX_CORRECT_WORDS_BETWEEN
            spans.append(slice(spans.pop().start if is_near else index, index + 1))
    return [pairs[span] for span in spans]


def _errors_explained(stretch: Sequence[Pair]) -> int:
    """Count the word errors in `stretch` that disappear if all numbers are written as digits."""
    if not any(_DIGIT.search(ref + hyp) for ref, hyp in wrong_pairs(stretch)):
        return 0
    ref, hyp = (
        _DIGIT_SEPARATOR.sub("", basic(" ".join(side))) for side in zip(*stretch, strict=True)
    )
    to_digits = whisper_rules().standardize_numbers
    before = Levenshtein.distance(ref.split(), hyp.split())
    after = Levenshtein.distance(to_digits(ref).split(), to_digits(hyp).split())
    return max(0, before - after)
