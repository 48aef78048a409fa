"""Which error rate suits a corpus: words, characters, or each where the script calls for it."""

from collections.abc import Iterable, Sequence
from typing import Literal

from rapidfuzz.distance import Levenshtein

from speecheval.console import log
from speecheval.scoring.scripts import VISIBLE_SPACE, characters, count_unspaced, mixed_units

Metric = Literal["wer", "cer", "mer"]
MetricChoice = Literal["auto", "wer", "cer", "mer"]

UNITS = {"wer": "word", "cer": "character", "mer": "token"}
# What one difference that a corpus did not show may cost, in each metric's units.
UNSEEN_ERRORS = {"wer": 5, "cer": 10, "mer": 10}
# Below this share of the tokens, a few foreign words do not make a corpus code-switched.
_MINORITY = 0.03
_REASONS = {
    "cer": "the text is in a script written without spaces",
    "mer": "the text is code-switched: each character of a script without spaces, and each other "
    "word, is a token",
}


def choose_metric(choice: MetricChoice, texts: Iterable[str]) -> Metric:
    """Settle `auto` by the texts' script, and say so unless that gives WER."""
    if choice != "auto":
        return choice
    if (metric := _suited(list(texts))) != "wer":
        log.info("Using metric=%s, since %s.", metric, _REASONS[metric])
    return metric


def _suited(texts: Sequence[str]) -> Metric:
    if not (unspaced := sum(count_unspaced(text) for text in texts if not text.isascii())):
        return "wer"
    units = (unit for text in texts for unit in mixed_units(text.split()))
    others = sum(any(map(str.isalpha, unit)) and not count_unspaced(unit) for unit in units)
    share = unspaced / (unspaced + others)
    return "wer" if share < _MINORITY else "cer" if share > 1 - _MINORITY else "mer"


def split_units(words: list[str], metric: Metric) -> list[str]:
    """Split normalised words into what a metric counts."""
    if metric == "cer":
        return list(characters(words).replace(" ", VISIBLE_SPACE))
    return words if metric == "wer" else mixed_units(words)


def tally(reference: list[str], hypothesis: list[str], metric: Metric) -> tuple[int, int]:
    """Return the errors and the reference's length, both in the metric's units."""
    ref, hyp = split_units(reference, metric), split_units(hypothesis, metric)
    return 0 if ref == hyp else Levenshtein.distance(ref, hyp, score_hint=1), len(ref)
