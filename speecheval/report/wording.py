"""How figures are formatted, the same way on screen, in tables and on the page."""

from collections.abc import Sequence

from speecheval.report.comparison import Change, Comparison
from speecheval.scoring.wer import Pair, align


def bounded(value: float | None, low: float | None, high: float | None, spec: str) -> str:
    """Return `value [low, high]`, or as much of it as there is."""
    if value is None:
        return ""
    interval = "" if low is None or high is None else f" [{low:{spec}}, {high:{spec}}]"
    return f"{value:{spec}}{interval}"


def percent(value: float | None, low: float | None, high: float | None, sign: str = "") -> str:
    """Format fractions as percentages, or as points of one, without the unit."""
    scaled = [None if each is None else 100 * each for each in (value, low, high)]
    return bounded(scaled[0], scaled[1], scaled[2], f"{sign}z.2f")


def wer_difference(comparison: Comparison) -> str:
    return percent(comparison.wer_diff, comparison.wer_diff_low, comparison.wer_diff_high, "+")


def speedup(comparison: Comparison) -> str:
    return bounded(comparison.speedup, comparison.speedup_low, comparison.speedup_high, ".2f")


def points(margin: float) -> str:
    return f"{100 * margin:g} point{'' if margin == 0.01 else 's'}"


def word_pairs(change: Change) -> list[Pair]:
    """Pair the baseline's words with the candidate's. Two models may differ in case throughout."""
    old, new = change.baseline.split(), change.candidate.split()
    folded = [[word.casefold() for word in words] for words in (old, new)]
    if folded[0] == folded[1]:
        return list(zip(old, new, strict=True))
    (aligned,) = align(folded[:1], folded[1:])
    left, right = iter(old), iter(new)
    pairs = [(a and next(left), b and next(right)) for a, b in aligned]
    return [(b, b) if a.casefold() == b.casefold() else (a, b) for a, b in pairs]


def marked(pairs: Sequence[Pair], context: int = 2) -> str:
    """Format the differences as `[old -> new]`, with a few words around each."""
    differs = [old != new for old, new in pairs]
    words: list[str] = []
    for index, (old, new) in enumerate(pairs):
        if differs[index]:
            words.append(f"[{old or '*'} -> {new or '*'}]")
        elif any(differs[max(0, index - context) : index + context + 1]):
            words.append(new)
        elif words[-1:] != ["..."]:
            words.append("...")
    return " ".join(words)
