"""What `score` gives, on the command line and in Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.console import log
from speecheval.scoring.keywords import Keywords, Missed
from speecheval.scoring.matching import Matched
from speecheval.scoring.outputs import score_output
from speecheval.scoring.score import Score
from speecheval.scoring.subsets import Subset, break_down
from speecheval.scoring.word_times import TimingError, timing_error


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
    cased_wer: float | None = None
    punctuation_error_rate: float | None = None
    with_notation: int = 0
    keyword_recall: float | None = None
    keyword_precision: float | None = None
    keyword_occurrences: int | None = None
    keywords_missed: Sequence[Missed] = ()
    by: Sequence[Subset] = ()
    timing: TimingError | None = None
    number_error_share: float | None = None


def total_scores(
    matched: Matched, score: Score, by: Sequence[str] = (), keywords: Sequence[str] = ()
) -> Scores:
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
    timed = ((matched.reference_words.get(t.id), t.words) for t in score.transcripts)
    return Scores(
        score.normalizer.label,
        len(score.transcripts),
        drawn_by=drawn_by,
        **score.columns(),
        timing=timing_error(timed, score.normalizer),
        **lists,
        **_analysis(score, by, keywords),
    )


def _analysis(score: Score, by: Sequence[str], keywords: Sequence[str]) -> dict[str, Any]:
    if not (by or keywords):
        return {}
    outputs = [score_output(each, score.normalizer) for each in score.transcripts]
    fields: dict[str, Any] = {"by": break_down(by, outputs, score.metric)}
    if keywords:
        found = Keywords(keywords, score.normalizer).score(outputs)
        if not found.occurrences:
            log.warning("No keyword occurs in the references.")
        fields |= {"keyword_recall": found.recall, "keyword_precision": found.precision}
        fields |= {"keyword_occurrences": found.occurrences, "keywords_missed": found.missed}
    return fields
