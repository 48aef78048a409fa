"""`resume=true`: reuse a job's finished run, or continue its interrupted run."""

from speecheval.batching.shards import WHOLE, Shard
from speecheval.config.components import Components
from speecheval.config.spec import JobSpec
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError
from speecheval.evaluation.journal import FileJournal, Journal
from speecheval.evaluation.records import Measurement
from speecheval.execution.recording import expected_identity
from speecheval.results.failures import superseded_runs
from speecheval.results.identity import Identity, identify
from speecheval.results.journals import Journals
from speecheval.results.migrations import former_defaults, stores_normalized_texts
from speecheval.results.run import Run
from speecheval.scoring.alignment import normalize
from speecheval.scoring.normalizers import built_in, current_label
from speecheval.scoring.score import Scoring

# The columns that `speecheval runs` shows for an interrupted run.
_LISTED = (
    "started_at",
    "label",
    "model",
    "model_path",
    "runtime",
    "precision",
    "test_set",
    "overrides",
)


def require_resumable(job: JobSpec) -> None:
    if not job.keep:
        raise RequestError("resume=true needs the stored results. Leave out store=False.")
    if job.model.target is None:
        raise RequestError(
            "resume=true cannot tell whether a module or function in memory is the one that ran "
            "before. Save the module's weights and use model=custom, or name the function with "
            "model=function model._target_=MODULE.NAME."
        )


def measure_or_resume(
    parts: Components[JobSpec],
    corpus: Corpus,
    scoring: Scoring,
    *,
    journals: Journals | None,
    since: float,
    shard: Shard = WHOLE,
    may_skip: bool = True,
) -> Measurement | Run:
    """Run and time a job or one shard of it, saving each batch's result in `journals` if given.

    With `resume=true`, an interrupted run of the same job is continued, and a finished run of it is
    returned without measuring anything. `may_skip=False` prevents the reuse of a finished run.
    `since` is the `time.perf_counter()` value at which the job's set-up began.
    """
    job, rate, journal = parts.job, parts.model().sample_rate, Journal()
    if journals:
        identity = expected_identity(parts, corpus, scoring)
        finished = _find_finished(job, identity) if job.resume and may_skip else None
        if finished:
            return finished
        row = job.record("interrupted", {"model_path": parts.model().path})["row"]
        journal = FileJournal(
            journals.path(job.run_id, shard.index),
            [identity.job, shard.index, shard.count],
            {"row": {name: row[name] for name in _LISTED}},
            resume=job.resume,
        )
    return parts.evaluator().measure(
        corpus.lengths(rate), corpus.loader(rate), journal, shard=shard, since=since
    )


def _find_finished(job: JobSpec, identity: Identity) -> Run | None:
    """Return the job's latest successful run, or None if there is none or a later run failed."""
    runs = job.store.runs()
    superseded = superseded_runs(runs)
    for run in reversed(runs):
        if not run.ok or run.id in superseded:
            continue
        if job.profile and not (job.store.folder(run.id) / "profile.txt").exists():
            continue
        if identity.job in _todays_jobs(run) and run.is_whole() and _is_scored_as_today(run):
            return run
    return None


def _todays_jobs(run: Run) -> list[str]:
    """Return the hashes of the jobs that may reuse this stored run under `resume=true`.

    The hashes are recomputed with the current version of the run's text normaliser, so that a run
    from an older release stays reusable.
    """
    config, row = run.record["config"], run.row
    configs = [config]
    former_overflow = former_defaults(run.record).get("padding.overflow")
    padding = config.get("padding", {})
    # If the run split no long audio, a change in the default way of splitting does not affect it.
    if former_overflow and padding.get("overflow") == former_overflow and not row["chunked"]:
        configs.append(config | {"padding": padding | {"overflow": None}})
    record = {**run.record, "row": {**row, "normalizer": current_label(row["normalizer"])}}
    return [identify(record | {"config": each}).job for each in configs]


def _is_scored_as_today(run: Run) -> bool:
    """Tell whether a stored run's scores still hold under the current version of its normaliser.

    They hold if the normalised references and hypotheses come out exactly as they were stored.
    """
    if run.row["normalizer"] == current_label(run.row["normalizer"]):
        return True
    normalizer = built_in(run.row["normalizer"])
    if normalizer is None or not stores_normalized_texts(run.row):
        return False
    utterances = run.utterances()
    for stored, transcript in zip(utterances, run.transcripts(utterances), strict=True):
        today = normalize(transcript, normalizer)
        if " ".join(today.hypothesis) != stored["normalized_pred_text"]:
            return False
        if " ".join(today.reference) != (stored["normalized_text"] or ""):
            return False
    return True
