"""How figures are formatted, the same way on screen, in tables and on the page."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from speecheval.compare.comparison import Change, Comparison
from speecheval.console import counted
from speecheval.scoring.alignment import Pair, align
from speecheval.scoring.metrics import Metric, split_units
from speecheval.scoring.word_times import CLOSE_MS, FARTHEST_S, TimingError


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


def error_difference(found: Comparison) -> str:
    return percent(found.error_diff, found.error_diff_low, found.error_diff_high, "+")


def disagreement(found: Comparison) -> str:
    return percent(found.disagreement, found.disagreement_low, found.disagreement_high)


def speedup(found: Comparison) -> str:
    """The spread of separate runs is left out, as it would pass for the whole uncertainty."""
    spread = (found.speedup_low, found.speedup_high) if found.speedup_reliable else (None, None)
    return bounded(found.speedup, *spread, ".2f")


def timing(found: TimingError) -> str:
    return (
        f"starts are {found.start_mean_ms:.0f} ms off on average and ends "
        f"{found.end_mean_ms:.0f} ms; {found.close:.1%} of {found.words:,} matching words are "
        f"within {CLOSE_MS} ms"
    ) + f", and {found.distant:,} more are over {FARTHEST_S} s away" * bool(found.distant)


def scored_units(row: Mapping[str, Any]) -> str:
    """Write `24 utterances`, or `3 groups` for a run under `data.group_by`."""
    return counted(row["utterances"], "group" if row["data_group_by"] else "utterance")


def points(margin: float) -> str:
    return f"{100 * margin:g} point{'' if margin == 0.01 else 's'}"


def joined(values: Iterable[object], conjunction: str = "and", most: int = 12) -> str:
    """Write `a, b and c`, each once."""
    words = [str(value) for value in dict.fromkeys(values) if value is not None]
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def numbered(numbers: Sequence[int]) -> str:
    """Write `run 3`, or `runs 1 to 4 and 7`."""
    spans = ([n for _, n in own] for _, own in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    parts = [part for s in spans for part in ([f"{s[0]} to {s[-1]}"] if s[2:] else map(str, s))]
    if len(parts) > 12:
        return f"{len(numbers):,} of the runs"
    return f"run{'s' * bool(numbers[1:])} {joined(parts)}"


def unit_pairs(change: Change, metric: Metric) -> list[Pair]:
    """Pair the baseline's normalised words, or characters, with the candidate's."""
    texts = change.baseline_normalized, change.candidate_normalized
    old, new = (split_units(text.split(), metric) for text in texts)
    return align([old], [new])[0]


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
