"""Finds what `baseline=` and `candidate=` name: stored runs, or files of transcripts."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from speecheval.compare.conditions import (
    asks_for_other_condition,
    has_better_match,
    is_on_test_set_of,
    is_same_model,
)
from speecheval.compare.grid import build_grid, given_name
from speecheval.compare.systems import why_not_comparable
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.results.failures import describe_failed, no_fallback, unusable
from speecheval.results.formatting import joined
from speecheval.results.history import History, is_newest, start_order
from speecheval.results.run import Run
from speecheval.results.store import Store, without_repeats
from speecheval.scoring.formats.recordings import holds_recordings
from speecheval.scoring.formats.texts import Texts
from speecheval.scoring.matching.files import TranscriptReader

Source = Run | Texts


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The runs or files on both sides of a comparison, and the candidates' unusable attempts.

    `lists_baseline` and `lists_candidate` mean that the user listed the runs of that side one by
    one. Such runs count as one system, even if their settings differ.
    """

    baselines: Sequence[Source]
    candidates: Sequence[Source]
    failures: Sequence[Run] = ()
    lists_baseline: bool = False
    lists_candidate: bool = False

    @property
    def files(self) -> list[Texts]:
        return [each for each in (*self.baselines, *self.candidates) if isinstance(each, Texts)]


def find_source(store: Store, name: str, reading: TranscriptReader) -> Source:
    """Return the one run or transcript file that `name` stands for."""
    if file := _transcript_file(store, name):
        return reading.hypotheses(file)
    run = store.find(name)
    run.require_ok()
    return run


def find_baselines(store: Store, name: str, reading: TranscriptReader) -> Sequence[Source]:
    """Return the transcript file that `name` stands for, or its newest run on each test set."""
    if file := _transcript_file(store, name):
        return [reading.hypotheses(file)]
    _note_reused_label(store, name)
    runs = store.find_all(name)
    for run in runs:
        run.require_ok()
    if not store.find_exact(name):
        _require_every_test_set(store.history(), name, runs)
    return runs


def _require_every_test_set(history: History, name: str, baselines: Sequence[Run]) -> None:
    """Raise if the baseline failed on a test set or a perturbation, which the gate would miss.

    An unnamed test set on which no run has ever succeeded does not count, because its path was
    probably mistyped.
    """
    readable = {run.request.test_set for run in history.attempts if run.ok}
    for attempt in history.named(name).newest():
        if attempt.row["status"] in ("ok", "unsupported"):
            continue
        is_own = any(is_same_model(attempt, run) for run in baselines)
        is_wanted = given_name(attempt) or (is_own and attempt.request.test_set in readable)
        if is_wanted and not any(is_on_test_set_of(attempt, run) for run in baselines):
            raise no_fallback(name, attempt)


def find_candidates(
    store: Store,
    baselines: Sequence[Source],
    name: str | None,
    reading: TranscriptReader,
    *,
    rescored: bool,
    new_references: bool = False,
) -> tuple[Sequence[Source], list[Run]]:
    """Return the candidates that `name` selects, as two lists: the usable and the failed ones.

    Without a `name`, every stored run that can be compared with the baseline is a candidate.
    `rescored` and `new_references` are as for `why_not_comparable`.
    """
    baseline_runs = {each.id: each for each in baselines if isinstance(each, Run)}
    if name and (_transcript_file(store, name) or not baseline_runs):
        return [find_source(store, name, reading)], []
    if not baseline_runs:
        raise RequestError("A baseline that is a file needs a candidate. Set candidate=...")

    if name:
        _note_reused_label(store, name)
        if named_run := store.find_exact(name):
            return [_only_candidate(named_run, baseline_runs)], []
    history = store.history()
    if name and len(baseline_runs) == 1:
        (baseline,) = baseline_runs.values()
        runs, failures = store.find_with_failures(name)
        runs = [run for run in runs if not _is_mismatched(history, baseline, run, name)]
        if len(runs) == 1 and not failures:
            return [_only_candidate(runs[0], baseline_runs)], []
    usable: dict[str, Run] = {}
    failed: dict[str, Run] = {}
    for baseline in baseline_runs.values():
        runs, failures = candidates_on_test_set(
            history, baseline, name, rescored=rescored, new_references=new_references
        )
        usable |= {run.id: run for run in runs if run.id not in baseline_runs}
        failed |= {run.id: run for run in failures if run.id not in baseline_runs}
    if not (usable or failed):
        require_one_system(list(baseline_runs.values()))
        if name:
            store.find_with_failures(name)  # This raises a better error if no run has the name.
        raise RequestError(
            f"No other {name or 'ok'} run under {store.dir / 'runs'} has the same test set, "
            f"perturbation and normaliser as {joined(baseline_runs, 'or')}."
        )
    store.refuse_unknown_attempts(after=list(usable.values()))
    newest = (history.named(name) if name else history).newest()
    if left_out := {run.id for run in newest if run.ok} - {*baseline_runs, *usable, *failed}:
        log.info(
            "Runs left out for another test set, perturbation or normaliser: %d", len(left_out)
        )
    return sorted(usable.values(), key=start_order), list(failed.values())


def _only_candidate(run: Run, baseline_ids: Collection[str]) -> Run:
    """Check the one run that `candidate=` names, and return it."""
    if run.id in baseline_ids:
        log.warning("The baseline and the candidate are the same run.")
    run.require_ok()
    return run


def require_one_system(baselines: Sequence[Run], *, is_declared: bool = False) -> None:
    """Refuse a baseline unless it is one system, with one run on each of its test sets."""
    grid = build_grid(baselines)
    is_one_system = is_declared or len(set(grid.systems.values())) == 1
    if not is_one_system or len(grid.sets) < len(baselines):
        listing = "".join(f"\n  {run.id}  {run.row['overrides'] or ''}" for run in baselines)
        raise RequestError(
            "The baseline fits several runs that differ in more than their test set. "
            f"Narrow the selector, or give a run id:{listing}"
        )


def candidates_on_test_set(
    history: History, baseline: Run, name: str | None, *, rescored: bool, new_references: bool
) -> tuple[list[Run], list[Run]]:
    """Return the newest attempts on the baseline's test set, as (usable runs, failures).

    `name` is a label or a selector. A run that was meant for this test set but cannot be compared
    with the baseline, for example because it skipped a file, is a failure.
    """

    def obstacle(run: Run) -> str | None:
        return why_not_comparable(baseline, run, rescored=rescored, new_references=new_references)

    def is_relevant(run: Run) -> bool:
        if run.ok and not obstacle(run):
            return True
        is_scored_alike = rescored or run.request.normalizer == baseline.request.normalizer
        is_on_test_set = run.request.test_set == baseline.request.test_set
        return is_on_test_set and (is_scored_alike or not run.ok)

    named = history.named(name) if name else history
    relevant = named.where(is_relevant).where(
        lambda run: not _is_mismatched(history, baseline, run, name)
    )
    newest, failures = relevant.split()
    runs = [run for run in newest if run.id != baseline.id and not obstacle(run)]
    for run in newest:
        if reason := obstacle(run):
            failure = incomparable(run, baseline, reason)
            is_recent = start_order(run) > start_order(baseline) or is_newest(run, runs)
            if name or is_recent:
                failures.append(failure)
            else:
                log.warning("%s", describe_failed(failure))
    failures += _moved_labels(history, baseline, runs)
    return without_repeats(runs), [run for run in failures if run.id != baseline.id]


def _is_mismatched(history: History, baseline: Run, run: Run, name: str | None) -> bool:
    """Tell whether to leave `run` out because its condition is not the baseline's."""
    if name and asks_for_other_condition(name, baseline, run):
        return False
    return has_better_match(baseline, run, history.attempts)


def incomparable(run: Run, baseline: Run, reason: str) -> Run:
    """Return `run` as a failure. `reason` comes from `why_not_comparable`."""
    return unusable(run, "incomparable", f"The baseline is {baseline.id}, and {reason}")


def _note_reused_label(store: Store, name: str) -> None:
    history = store.history()
    labelled = [run for run in history.newest() if run.ok and run.row["label"] == name]
    if earlier := [run.id for run in labelled if history.has_lost_label(run)]:
        log.info(
            "The label %s means the model that it was last given to. Runs of earlier models with "
            "this label are left out: %s.",
            name,
            joined(earlier),
        )


def _moved_labels(history: History, baseline: Run, candidates: Sequence[Run]) -> list[Run]:
    """Return as failures the candidates whose label now means a model with no run on this set."""
    holders = [run for run in (baseline, *candidates) if not history.has_lost_label(run)]
    present = {run.row["label"] for run in holders}
    moved = {}
    for run in candidates:
        if (label := run.row["label"]) not in present:
            last = history.last_with_label(run)
            reason = f"The label {label} now means {last.row['model_path']}, as {last.id} shows."
            moved[label] = unusable(run, "outdated", reason)
    return list(moved.values())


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
    history = store.history()
    if any(run.id == name for run in history.attempts):
        return True
    with suppress(RequestError):  # A folder's name, such as beam=5, need not be a valid selector.
        return bool(history.named(name).attempts)
    return False
