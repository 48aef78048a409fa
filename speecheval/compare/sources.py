"""Finds what `baseline=` and `candidate=` name: stored runs, or files of transcripts."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from speecheval.compare.systems import why_not_comparable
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
from speecheval.scoring.formats.texts import Texts
from speecheval.scoring.matching.files import TranscriptReader

Source = Run | Texts


def find_source(store: Store, name: str, reading: TranscriptReader) -> Source:
    """Return the one run or transcript file that `name` stands for."""
    if file := _transcript_file(store, name):
        return reading.hypotheses(file)
    run = store.find(name)
    run.require_ok()
    return run


def find_candidates(
    store: Store, baseline: Source, name: str | None, reading: TranscriptReader, *, rescored: bool
) -> tuple[Sequence[Source], list[Run]]:
    """Return the candidates that `name` selects, as two lists: the usable and the failed ones.

    Without a `name`, every stored run that can be compared with the baseline is a candidate.
    """
    if name and (_transcript_file(store, name) or not isinstance(baseline, Run)):
        return [find_source(store, name, reading)], []
    if not isinstance(baseline, Run):
        raise RequestError("A baseline that is a file needs a candidate. Set candidate=...")

    def is_comparable(run: Run) -> bool:
        return run.id != baseline.id and not why_not_comparable(baseline, run, rescored=rescored)

    if name:
        runs, failures = store.find_with_failures(name)
        if len(runs) == 1 and not failures:
            if runs[0].id == baseline.id:
                log.warning("The baseline and the candidate are the same run.")
            return runs, []
    else:
        runs, failures = _current_runs_and_failures(store.attempts(), is_comparable)
    comparable = [run for run in runs if is_comparable(run)]
    if failures and not comparable:
        raise no_fallback(name or "the candidate", failures[-1])
    if not comparable:
        raise RequestError(
            f"No other {name or 'ok'} run under {store.dir / 'runs'} has the same data and "
            f"normaliser as {baseline.id}."
        )
    if left_out := sum(run.id != baseline.id for run in runs) - len(comparable):
        log.info("Runs left out because they have other data or normaliser: %d", left_out)
    return comparable, failures


def _current_runs_and_failures(
    attempts: Sequence[Run], is_comparable: Callable[[Run], bool]
) -> tuple[list[Run], list[Run]]:
    """Return the usable successful runs, and the failed runs to report as failed candidates.

    A successful run is unusable if the latest run with the same settings failed. A failed run is
    reported only if it retried a run that can be compared with the baseline. A retry is a later run
    with the same settings or label. Other failed runs only cause a warning.
    """
    current, _ = split_current(attempts, attempts)
    _, failures = split_current([r for r in attempts if r.ok and is_comparable(r)], attempts)
    by_label = {run.row["label"]: run for run in current if run.row["label"] and is_comparable(run)}
    for run in standing_failures(attempts):
        if run.row["status"] == "failed" and run not in failures:
            same_label = by_label.get(run.row["label"] or "")
            if same_label and attempts.index(same_label) < attempts.index(run):
                failures.append(run)
            else:
                log.warning("%s", describe_failed(run))
    return current, failures


def _transcript_file(store: Store, name: str) -> Path | None:
    """Return `name` as a path if it is a transcript file or a folder of transcripts, else None.

    Return None also if `name` is both a folder and the name of a stored run. That folder probably
    holds the run's model, and a model's JSON and text files could be mistaken for transcripts.
    """
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path):
        return path
    return path if holds_recordings(path) and not _names_run(store, name) else None


def _names_run(store: Store, name: str) -> bool:
    runs = store.attempts()
    if any(name in (run.id, run.row["label"]) for run in runs):
        return True
    with suppress(RequestError):  # A folder's name, such as beam=5, need not be a valid selector.
        return bool(select_runs(runs, name))
    return False
