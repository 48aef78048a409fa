"""Scoring and comparing from Python."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from speecheval.api.results import Result, as_run
from speecheval.config.arguments import Arguments
from speecheval.errors import RequestError

if TYPE_CHECKING:
    from speecheval.report.comparison import Comparison
    from speecheval.scoring.totals import Scores


def score(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    *,
    normalizer: str = "basic",
    replacements: str | Path | None = None,
    speakers: Mapping[str, str] | None = None,
    on_mismatch: Literal["fail", "score"] = "fail",
) -> "Scores":
    """Score hypotheses against references, each by utterance id, as the `score` command does.

    With `speakers`, the interval is drawn by speaker. With `on_mismatch="score"`, a missing
    hypothesis counts as empty.
    """
    from speecheval.config.compose import load_config
    from speecheval.config.objects import build
    from speecheval.scoring.score import score as score_transcripts
    from speecheval.scoring.totals import total_scores
    from speecheval.scoring.transcript_files import match_texts

    if on_mismatch not in ("fail", "score"):
        raise RequestError(f"on_mismatch={on_mismatch} is unknown. Choose from: fail, score.")
    node = load_config("score", Arguments([f"normalizer={normalizer}"]))["normalizer"]
    chosen = build(node | {"replacements": replacements and str(replacements)}, "normalizer")
    matched = match_texts(references, hypotheses, speakers, on_mismatch)
    result = score_transcripts(matched.transcripts, chosen)
    assert result is not None
    return total_scores(matched, result)


def compare(
    baseline: Result | str | Path,
    candidate: Result | str | Path,
    *,
    margin: float = 0.002,
    trace: bool = False,
    folder: str | Path = "outputs",
) -> "Comparison":
    """Set two runs on the same data side by side, as the `compare` command does.

    Each is a `Result`, or a run id, a label or a selector under `folder`, or a run's own folder.
    `margin` is the rise in WER that is accepted, as a fraction.
    """
    from speecheval.report import comparison
    from speecheval.results.store import Store

    if not -1 <= margin <= 1:
        raise RequestError(f"margin={margin} must be a fraction from -1 to 1: 0.002 is 0.2 points.")
    path = Path(folder).expanduser()
    old, new = (
        as_run(each)
        if isinstance(each, Result)
        else Store(path, path / "results.csv").find(str(each))
        for each in (baseline, candidate)
    )
    found = comparison.compare(old, new, margin)
    if trace:
        from speecheval.evaluation.isolation import isolated
        from speecheval.evaluation.trace import traces

        with isolated(plain_torch=True):
            (traced,) = traces(old, [new])
        found = replace(found, trace=traced)
    return found
