"""From the names that `compare` is given to its systems: stored runs, files, or texts in memory."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from speecheval.compare.systems import (
    System,
    read_system,
    require_comparable,
    score_system,
    why_not_comparable,
)
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.results.failures import (
    describe_failed,
    no_fallback,
    split_current,
    standing_failures,
)
from speecheval.results.run import Run
from speecheval.results.selectors import select_runs
from speecheval.results.store import Store
from speecheval.scoring.formats.recordings import holds_recordings
from speecheval.scoring.matching import Line, OnMismatch, Texts, match_systems
from speecheval.scoring.normalizers import Normalizer, built_in, warn_if_not_english
from speecheval.scoring.pairing import share_ids
from speecheval.scoring.transcript_files import Reading, check_not_copied

Source = Run | Texts


@dataclass(frozen=True)
class Rescoring:
    """What takes the place of the runs' own references, normaliser and speakers."""

    references: Texts | None = None
    normalizer: Normalizer | None = None
    on_mismatch: OnMismatch = "fail"
    speakers: Mapping[str, str] | None = None


def find_source(store: Store, name: str, reading: Reading) -> Source:
    if file := _transcript_file(store, name):
        return reading.hypotheses(file)
    run = store.find(name)
    run.require_ok()
    return run


def find_candidates(
    store: Store, baseline: Source, name: str | None, reading: Reading, *, rescored: bool
) -> tuple[Sequence[Source], list[Run]]:
    """Return the candidates, and the failed runs that have taken the place of others."""
    if name and (_transcript_file(store, name) or not isinstance(baseline, Run)):
        return [find_source(store, name, reading)], []
    if not isinstance(baseline, Run):
        raise RequestError("A baseline that is a file needs a candidate. Set candidate=...")

    def is_comparable(run: Run) -> bool:
        return run.id != baseline.id and not why_not_comparable(baseline, run, rescored=rescored)

    runs = store.attempts()
    if name:
        named, failures = store.find_with_failures(name)
        if len(named) == 1 and not failures:
            if named[0].id == baseline.id:
                log.warning("The baseline and the candidate are the same run.")
            return named, []
    else:
        named = split_current(runs, runs)[0]
        failures = split_current([run for run in runs if run.ok and is_comparable(run)], runs)[1]
        labelled = {
            run.row["label"]: run for run in named if run.row["label"] and is_comparable(run)
        }
        for run in standing_failures(runs):
            if run.row["status"] == "failed" and run not in failures:
                older = labelled.get(run.row["label"])
                if older and runs.index(older) < runs.index(run):
                    failures.append(run)
                else:
                    log.warning("%s", describe_failed(run))
    comparable = [run for run in named if is_comparable(run)]
    if failures and not comparable:
        raise no_fallback(name or "the candidate", failures[-1])
    if not comparable:
        raise RequestError(
            f"No other {name or 'ok'} run under {store.dir / 'runs'} has the data and the "
            f"normaliser of {baseline.id}."
        )
    if left_out := sum(run.id != baseline.id for run in named) - len(comparable):
        log.info("Runs left out for their other data or normaliser: %d", left_out)
    return comparable, failures


def pair_systems(
    baseline: Source, candidate: Source, rescoring: Rescoring
) -> tuple[System, System]:
    old, new = _score_both(baseline, candidate, rescoring)
    return (old.with_speakers(rescoring.speakers) if rescoring.speakers else old), new


def _score_both(baseline: Source, candidate: Source, rescoring: Rescoring) -> tuple[System, System]:
    """Take two runs as they were scored, and score anything else now."""
    sources, given = (baseline, candidate), rescoring.references
    runs = [each for each in sources if isinstance(each, Run)]
    if runs[1:]:
        require_comparable(*runs, rescored=rescoring.normalizer is not None)
        if not (given or rescoring.normalizer):
            return read_system(runs[0], runs), read_system(runs[1], runs)
    normalizer = rescoring.normalizer or _normalizer_of(runs)
    texts = [_texts(each, "pred_text") if isinstance(each, Run) else each for each in sources]
    references = given or (_texts(runs[0], "text") if runs else None)
    for each in sources:
        if references and isinstance(each, Texts):
            check_not_copied(references, each)
    references, (first, second) = share_ids(references, texts)
    matched = match_systems(references, first, second, rescoring.on_mismatch)
    warn_if_not_english(normalizer, [each.text or each.pred_text for each in matched[0]])
    old, new = (
        score_system(own.name, transcripts, normalizer, source if isinstance(source, Run) else None)
        for source, own, transcripts in zip(sources, texts, matched, strict=True)
    )
    return old, new


def _normalizer_of(runs: Sequence[Run]) -> Normalizer:
    label = runs[0].row["normalizer"] if runs else "basic"
    if (normalizer := built_in(label)) is None:
        raise RequestError(
            f"{runs[0].id} was scored with your own rules, {label}. Give normalizer= too."
        )
    return normalizer


def _texts(run: Run, key: str) -> Texts:
    lines = (
        Line(
            run.id,
            t.id,
            getattr(t, key),
            t.speaker,
            meta=t.meta,
            sclite=t.sclite and key == "text",
            words=t.words if key == "pred_text" else None,
        )
        for t in run.transcripts()
    )
    return Texts(run.id, {line.id: line for line in lines if line.text is not None})


def _transcript_file(store: Store, name: str) -> Path | None:
    """Return the file of transcripts, or the folder of recordings, that a name stands for.

    A stored run's name comes before a folder, since a model's folder has JSON and text files too.
    """
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return path
    return path if holds_recordings(path) and not _names_run(store, name) else None


def _names_run(store: Store, name: str) -> bool:
    runs = store.attempts()
    if any(name in (run.id, run.row["label"]) for run in runs):
        return True
    with suppress(RequestError):  # A folder such as beam=5 need not name a setting.
        return bool(select_runs(runs, name))
    return False
