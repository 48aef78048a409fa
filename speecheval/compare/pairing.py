"""Scores a baseline and a candidate on the same utterances, with the same normaliser."""

from dataclasses import replace
from itertools import chain
from typing import Literal

from speecheval.compare.references import ReferenceFile, leave_out_incomplete_groups
from speecheval.compare.rescoring import Rescoring
from speecheval.compare.sources import Source
from speecheval.compare.stored_normalizer import stored_normalizer
from speecheval.compare.systems import System, read_system, score_system
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.results.run import Run
from speecheval.scoring.formats.texts import Line, Texts
from speecheval.scoring.matching.by_id import match_systems
from speecheval.scoring.matching.files import TranscriptReader, check_not_copied
from speecheval.scoring.matching.without_ids import share_ids
from speecheval.scoring.normalizers import (
    BASIC_LABEL,
    Normalizer,
    basic,
    warn_if_not_english,
    warn_of_suspect_rules,
)


def pair_systems(
    baseline: Source, candidate: Source, rescoring: Rescoring
) -> tuple[System, System]:
    """Return the baseline and the candidate, scored on the same utterances and references.

    Two runs must be comparable, and already scored as `rescoring` asks. If either side is a
    transcript file, the raw texts of both sides are scored here.
    """
    sources = baseline, candidate
    runs = [source for source in sources if isinstance(source, Run)]
    if len(runs) == 2:
        return read_system(runs[0], runs), read_system(runs[1], runs)
    if len(rescoring.references) > 1 or any(file.test_set for file in rescoring.references):
        raise RequestError("A transcript file has no test sets. Give one file as ref=FILE.")
    normalizer = rescoring.chosen_normalizer or (
        stored_normalizer(runs[0]) if runs else Normalizer(BASIC_LABEL, basic)
    )
    hypotheses = [
        _stored_texts(source, "pred_text") if isinstance(source, Run) else source
        for source in sources
    ]
    references = next(iter(rescoring.reference_texts), None)
    if runs and not references:
        references = _stored_texts(runs[0], "text")
    for source in sources:
        if references and isinstance(source, Texts):
            check_not_copied(references, source)
    references, (first, second) = share_ids(references, hypotheses)
    if incomplete := leave_out_incomplete_groups(runs):
        references = references and _without(references, incomplete)
        first, second = _without(first, incomplete), _without(second, incomplete)
    matched = match_systems(references, first, second, rescoring.on_mismatch)
    warn_if_not_english(normalizer, [each.text or each.pred_text for each in matched[0]])
    if rescoring.normalizer:
        raw = (text for each in chain(*matched) for text in (each.text, each.pred_text))
        warn_of_suspect_rules(normalizer, list(filter(None, raw)))
    old, new = (
        score_system(
            texts.name, transcripts, normalizer, run=source if isinstance(source, Run) else None
        )
        for source, texts, transcripts in zip(sources, hypotheses, matched, strict=True)
    )
    return old, new


def with_own_references(
    rescoring: Rescoring, baseline: Source, reading: TranscriptReader
) -> Rescoring:
    """Use the references in the baseline's own file, such as icefall's, if none were given."""
    if rescoring.references or isinstance(baseline, Run):
        return rescoring
    own = reading.own_references(baseline)
    return replace(rescoring, references=[ReferenceFile(own)] if own else [])


def _without(texts: Texts, ids: set[str]) -> Texts:
    lines = {name: line for name, line in texts.lines.items() if plain_id(name) not in ids}
    return replace(texts, lines=lines)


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
