"""Case and punctuation, which the normalisers take out of the WER."""

import re
from collections.abc import Callable, Iterator, Sequence

from rapidfuzz.distance import Levenshtein

from speecheval.scoring.metrics import tally
from speecheval.scoring.normalizers import cased

MARKS = ".,?"
_TOKENS = re.compile(rf"[\w']+|[{MARKS}]")
_MARK_AFTER_WORD = re.compile(rf"[{MARKS}](?<!\.\w\.)(?!\w)")
# With fewer references than this that show it, a corpus is not taken for cased or punctuated.
_FEWEST = 0.1

Texts = Sequence[tuple[str, str]]  # References and hypotheses, both raw.


def formatting_rates(texts: Texts) -> dict[str, float | None]:
    """Return each of the two rates, where the references allow for it."""

    def shows(trait: Callable[[str], object]) -> bool:
        return sum(bool(trait(reference)) for reference, _ in texts) >= _FEWEST * len(texts) > 0

    return {
        "cased_wer": cased_wer(texts) if shows(_has_both_cases) else None,
        "punctuation_error_rate": (
            punctuation_error_rate(texts) if shows(_MARK_AFTER_WORD.search) else None
        ),
    }


def _has_both_cases(text: str) -> bool:
    def is_mixed(text: str) -> bool:
        return text.lower() != text != text.upper()

    return is_mixed(text) and is_mixed(cased(text))


def cased_wer(texts: Texts) -> float:
    tallies = [tally(cased(ref).split(), cased(hyp).split(), "wer") for ref, hyp in texts]
    return sum(errors for errors, _ in tallies) / sum(length for _, length in tallies)


def punctuation_error_rate(texts: Texts) -> float:
    """(S + D + I) / (S + D + I + correct) over the marks alone, as NeMo defines it."""
    correct = total = 0
    for sides in texts:
        ref, hyp = (_TOKENS.findall(text) for text in sides)
        pairs = list(_paired_marks(ref, hyp))
        correct += sum(ours == theirs for ours, theirs in pairs)
        total += sum(token in MARKS for token in (*ref, *hyp)) - len(pairs)
    return (total - correct) / total if total else 0.0


def _paired_marks(reference: list[str], hypothesis: list[str]) -> Iterator[tuple[str, str]]:
    """Align with any mark matching any other, and yield the marks that meet.

    Which alignment is taken changes the rate, so ties go NeMo's way: from the end, a match
    before a substitution, an insertion and a deletion.
    """
    numbers = dict.fromkeys(MARKS, 0)
    ref, hyp = (
        [numbers.setdefault(token, len(numbers)) for token in side]
        for side in (reference, hypothesis)
    )
    left, i, j = Levenshtein.distance(ref, hyp), len(ref), len(hyp)
    while i and j:
        if ref[i - 1] == hyp[j - 1]:
            i, j = i - 1, j - 1
            if not ref[i]:
                yield reference[i], hypothesis[j]
            continue
        left -= 1
        cheaper = (
            (a, b)
            for a, b in ((i - 1, j - 1), (i, j - 1))
            if Levenshtein.distance(ref[:a], hyp[:b], score_cutoff=left) <= left
        )
        i, j = next(cheaper, (i - 1, j))
