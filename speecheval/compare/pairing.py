"""Scores a baseline and a candidate on the same utterances, with the same normaliser."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from speecheval.compare.sources import Source
from speecheval.compare.systems import System, read_system, score_system, why_not_comparable
from speecheval.errors import RequestError
from speecheval.results.run import Run
from speecheval.scoring.formats.texts import Line, Texts
from speecheval.scoring.matching.by_id import OnMismatch, match_systems
from speecheval.scoring.matching.files import check_not_copied
from speecheval.scoring.matching.without_ids import share_ids
from speecheval.scoring.normalizers import Normalizer, built_in, warn_if_not_english


@dataclass(frozen=True)
class Rescoring:
    """References, a normaliser and speakers to use in place of those that the runs stored."""

    references: Texts | None = None
    normalizer: Normalizer | None = None
    on_mismatch: OnMismatch = "fail"
    speakers: Mapping[str, str] | None = None


def pair_systems(
    baseline: Source, candidate: Source, rescoring: Rescoring
) -> tuple[System, System]:
    """Return the baseline and the candidate, scored on the same utterances and references.

    If both are stored runs, their stored scores are used where possible. Otherwise the raw texts
    are scored again.
    """
    sources = baseline, candidate
    runs = [source for source in sources if isinstance(source, Run)]
    if len(runs) == 2:
        for run in runs:
            run.require_ok()
        if reason := why_not_comparable(*runs, rescored=rescoring.normalizer is not None):
            raise RequestError(f"{runs[0].id} and {runs[1].id} cannot be compared: {reason}")
        if not (rescoring.references or rescoring.normalizer):
            return read_system(runs[0], runs), read_system(runs[1], runs)

    normalizer = rescoring.normalizer or _normalizer_of(runs)
    hypotheses = [
        _stored_texts(source, "pred_text") if isinstance(source, Run) else source
        for source in sources
    ]
    references = rescoring.references
    if runs and not references:
        references = _stored_texts(runs[0], "text")
    for source in sources:
        if references and isinstance(source, Texts):
            check_not_copied(references, source)
    references, (first, second) = share_ids(references, hypotheses)
    matched = match_systems(references, first, second, rescoring.on_mismatch)
    warn_if_not_english(normalizer, [each.text or each.pred_text for each in matched[0]])
    old, new = (
        score_system(
            texts.name, transcripts, normalizer, run=source if isinstance(source, Run) else None
        )
        for source, texts, transcripts in zip(sources, hypotheses, matched, strict=True)
    )
    return old, new


def _normalizer_of(runs: Sequence[Run]) -> Normalizer:
    label = runs[0].row["normalizer"] if runs else "basic"
    normalizer = built_in(label)
    if normalizer is None:
        raise RequestError(
            f"{runs[0].id} was scored with your own rules, {label}. Give normalizer= too."
        )
    return normalizer


def _stored_texts(run: Run, key: Literal["text", "pred_text"]) -> Texts:
    """Return a run's references (`text`) or its hypotheses (`pred_text`), as if from a file."""
    lines = (
        Line(
            run.id,
            transcript.id,
            getattr(transcript, key),
            speaker=transcript.speaker,
            meta=transcript.meta,
            sclite=transcript.sclite and key == "text",
            words=transcript.words if key == "pred_text" else None,
        )
        for transcript in run.transcripts()
    )
    return Texts(run.id, {line.id: line for line in lines if line.text is not None})
