"""Find the finished run that `resume=true` may return in place of evaluating a job."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from speecheval.config.spec import JobSpec
from speecheval.corpus.corpus import Corpus
from speecheval.results.folders import DamagedRunError
from speecheval.results.history import History
from speecheval.results.identity import Identity, identify
from speecheval.results.migrations import former_defaults, stores_normalized_texts
from speecheval.results.requests import read_request
from speecheval.results.run import Run
from speecheval.results.run_files import ctm_sources, scored_fields
from speecheval.results.scenarios import is_service
from speecheval.results.selectors import setting
from speecheval.scoring.normalizers import current_label
from speecheval.scoring.score import Scoring, score

_RATES = ("wer", "cer", "mer", "cased_wer", "punctuation_error_rate")


def find_finished(job: JobSpec, identity: Identity, corpus: Corpus, scoring: Scoring) -> Run | None:
    """Return a current, successful run that stored what this job would store, if there is one."""
    attempts = job.store.history().attempts
    finished = [run for run in attempts if run.row["status"] != "running" and run.id != job.run_id]
    history = History.of(finished)
    # Only a new attempt can give a label back to the model that had it before.
    newest = [run for run in history.newest() if not history.has_lost_label(run)]
    # A run of the same job under other settings, such as another path, may be reused only if these
    # settings have no attempt of their own. That attempt would go on standing for them.
    keys = set(read_request(job.record("ok", {})).keys)
    own = [run for run in newest if keys & set(run.request.keys) and _could_run(run)]
    in_doubt = job.store.unknown_attempts(after=newest)
    for run in reversed(own or newest):
        if run.id in in_doubt:
            continue
        if not run.ok or identity.job not in _todays_jobs(run) or not run.is_whole():
            continue
        # With other settings, such as a longer time limit, a failed request might succeed.
        if run.row["failed_requests"] and not (job.on_failure == "count" and own):
            continue
        if job.on_failure == "count" and _is_less_patient(job, run):
            continue
        if job.profile and not (job.store.folder(run.id) / "profile.txt").exists():
            continue
        with suppress(DamagedRunError):
            if _has_todays_utterances(run, corpus, scoring) and _has_todays_segments(run, corpus):
                return run
    return None


def _is_less_patient(job: JobSpec, run: Run) -> bool:
    """Tell whether a job might give up on a request that succeeded in a run of the same service."""
    keys = ("timeout_s", "retries") if is_service(run.row) else ()
    return any(job.model.get(key) < setting(run, f"model.{key}") for key in keys)


def _could_run(run: Run) -> bool:
    return run.row["status"] != "unsupported"


def _todays_jobs(run: Run) -> list[str]:
    """Return the hashes of the jobs that may reuse this stored run.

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


def _has_todays_utterances(run: Run, corpus: Corpus, scoring: Scoring) -> bool:
    """Score the run's hypotheses against today's corpus, and compare with what the run stored.

    This finds the changes that no hash covers: to speakers and metadata, to a file that a
    normaliser reads, and to the scoring rules of an earlier release.
    """
    stored = run.utterances()
    transcripts = [
        replace(transcript, pred_text=line["pred_text"])
        for transcript, line in zip(corpus.join(corpus.transcripts({})), stored, strict=True)
    ]
    scores = score(transcripts, scoring.normalizer, scoring.metric)
    keys = ["speaker", "meta"]
    if stores_normalized_texts(run.row):
        keys += ["normalized_text", "normalized_pred_text"]
    elif run.row["normalizer"] != scoring.normalizer.label:
        return False
    scored = scored_fields(transcripts, scoring.normalizer, scores)
    for line, transcript, fields in zip(stored, transcripts, scored, strict=True):
        today = {"speaker": transcript.speaker, **fields}
        if any(line.get(key) != today.get(key) for key in keys):
            return False
    columns = scores.columns() if scores else {}
    rates = [(run.column(name), columns.get(name)) for name in _RATES]
    return all(old is None or (new is not None and math.isclose(old, new)) for old, new in rates)


def _has_todays_segments(run: Run, corpus: Corpus) -> bool:
    """Compare the speakers in segments.jsonl, and the recordings in hyp.ctm, with the corpus's."""
    for segment in run.segments():
        if segment["speaker"] != corpus.clips[segment["id"]].utterance.speaker:
            return False
    ctm = Path(run.folder or "", "hyp.ctm")
    lines = ctm.read_bytes().splitlines() if ctm.exists() else []
    sources = {(source.name, source.side) for source in ctm_sources(corpus).values()}
    return all(tuple(line.decode().split()[:2]) in sources for line in lines)
