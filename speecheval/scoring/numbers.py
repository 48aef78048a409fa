"""How many word errors come from a number in digits on one side and in words on the other."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import cast

import regex
from rapidfuzz.distance import Levenshtein

from speecheval.scoring.alignment import Pair, Transcript, error_kind
from speecheval.scoring.normalizers import Normalizer, basic, whisper
from speecheval.scoring.outputs import score_output

NOTICEABLE_SHARE = 0.05
# Errors this close may belong to one number, as in "$5 million" and "five million dollars".
_MOST_CORRECT_WORDS_BETWEEN = 2
_DIGIT = regex.compile(r"[0-9]")
_DIGIT_SEPARATOR = regex.compile(r"(?<=\d)[,:-](?=\d)")


def number_error_share(
    transcripts: Sequence[Transcript], errors: Sequence[int], normalizer: Normalizer
) -> float | None:
    """Return the share of the word errors that go away once English numbers are all in digits.

    `errors` has each transcript's word errors. Whisper's normaliser leaves none of this kind.
    """
    if normalizer.function is whisper or not any(errors):
        return None
    explained = 0
    for transcript, count in zip(transcripts, errors, strict=True):
        if count and _DIGIT.search(f"{transcript.text}{transcript.pred_text}"):
            pairs = score_output(transcript, normalizer).pairs("wer")
            explained += sum(map(_errors_explained, _stretches_with_errors(pairs)))
    return explained / sum(errors)


def describe_number_errors(share: float | None) -> str | None:
    """Return the summary's sentence about that share, or None if the share is small."""
    if share is None or share < NOTICEABLE_SHARE:
        return None
    return (
        f"{share:.0%} of the word errors come from numbers written as digits on one side and as "
        "words on the other. normalizer=whisper writes both as digits."
    )


def _stretches_with_errors(pairs: Sequence[Pair]) -> Iterator[Sequence[Pair]]:
    wrong = [index for index, pair in enumerate(pairs) if error_kind(pair)]
    start = 0
    for position, index in enumerate(wrong, 1):
        if position == len(wrong) or wrong[position] - index > _MOST_CORRECT_WORDS_BETWEEN + 1:
            yield pairs[wrong[start] : index + 1]
            start = position


def _errors_explained(stretch: Sequence[Pair]) -> int:
    """Count the errors of a stretch that go away when its numbers are written in digits."""
    if not any(_DIGIT.search("".join(pair)) for pair in stretch if error_kind(pair)):
        return 0
    texts = [basic(" ".join(side)) for side in zip(*stretch, strict=True)]
    plain = [_DIGIT_SEPARATOR.sub("", text) for text in texts]
    before, after = (
        Levenshtein.distance(reference.split(), hypothesis.split())
        for reference, hypothesis in (plain, map(_write_digits(), plain))
    )
    return max(0, before - after)


@cache
def _write_digits() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishNumberNormalizer

    return cast("Callable[[str], str]", EnglishNumberNormalizer())
