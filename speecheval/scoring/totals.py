"""What `score` gives, on the command line and in Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.console import log
from speecheval.scoring.matching import Matched
from speecheval.scoring.score import Score


@dataclass(frozen=True)
class Scores:
    """These fields are score's JSON. Rates are fractions, and None with no reference words."""

    normalizer: str
    utterances: int
    wer: float | None
    cer: float | None
    ref_words: int
    substitutions: int
    deletions: int
    insertions: int
    wer_low: float | None
    wer_high: float | None
    drawn_by: str | None
    missing: Sequence[str]
    extra: Sequence[str]
    unscored: Sequence[str]
    metric: str
    cer_low: float | None
    cer_high: float | None
    mer: float | None = None
    mer_low: float | None = None
    mer_high: float | None = None


def total_scores(matched: Matched, score: Score) -> Scores:
    """Sum up a scoring, and warn of the ids that were not paired."""
    lists: dict[str, Any] = {
        "missing": matched.missing,
        "extra": matched.extra,
        "unscored": matched.unscored,
    }
    fates = ("have no hypothesis and count as empty", "have no reference", "ask to be ignored")
    for names, fate in zip(lists.values(), fates, strict=True):
        if names:
            log.warning("%d ids %s: %s", len(names), fate, " ".join(map(str, names)))
    drawn_by = score.interval.unit if score.interval else None
    return Scores(
        score.normalizer.label,
        len(score.transcripts),
        drawn_by=drawn_by,
        **score.columns(),
        **lists,
    )
