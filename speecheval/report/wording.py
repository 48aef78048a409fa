"""How figures are formatted, the same way on screen, in tables and on the page."""

# TRANSITION: results.formatting, compare.wording and cli.score

from collections.abc import Sequence

from speecheval.compare.comparison import Change, Comparison
from speecheval.results.formatting import bounded as bounded
from speecheval.results.formatting import joined as joined
from speecheval.results.formatting import numbered as numbered
from speecheval.results.formatting import percent as percent
from speecheval.results.formatting import points as points
from speecheval.results.formatting import scored_units as scored_units
from speecheval.scoring.alignment import Pair, align
from speecheval.scoring.metrics import Metric, split_units
from speecheval.scoring.word_times import CLOSE_MS, FARTHEST_S, TimingError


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
