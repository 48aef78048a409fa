"""One job, from its config to its stored run."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from speecheval.batching.plan import refuse_overflow
from speecheval.config.components import load_corpus
from speecheval.config.job import Job, storing_failure
from speecheval.console import log
from speecheval.corpus.utterance import Reader
from speecheval.errors import RequestError, UnsupportedError
from speecheval.evaluation.session import Session
from speecheval.execution.shards import ShardedRun
from speecheval.io.cache import cache_in
from speecheval.measure.memory import forget_peak
from speecheval.results.failures import would_supersede
from speecheval.results.run import Run
from speecheval.results.store import complete
from speecheval.results.warnings import collect_warnings
from speecheval.scoring.alignment import require_alignable

OpenSession = Callable[[Job], Session]

_ABANDONED = "It was killed before it had a result."


def run_job(job: Job, open_session: OpenSession | None = None, reader: Reader | None = None) -> Run:
    """Evaluate and store. A failure is stored too, and raised.

    A session from `open_session` stays open. `reader` takes the place of the config's data.
    """
    if not job.keep:
        return _run(job, open_session, reader)
    store = job.store
    store.check()
    try:
        with store.journals.started(complete(job.record("failed", {"error": _ABANDONED}))):
            run = _run(job, open_session, reader)
    except RequestError as error:
        # A wrong request adds no row, unless it used to run: its old result must not pass for new.
        status = "unsupported" if isinstance(error, UnsupportedError) else "failed"
        refusal = replace(job, keep=False).save_failure(status, str(error))
        with suppress(RequestError):
            if would_supersede(refusal, store.runs()):
                store.save(refusal.record, refusal.files)
        raise
    store.forget_attempts(run)
    return run


def _run(job: Job, open_session: OpenSession | None, reader: Reader | None) -> Run:
    with storing_failure(lambda *failure: job.save_failure(*failure).folder), ExitStack() as stack:
        forget_peak()
        warnings = stack.enter_context(collect_warnings())
        session = open_session(job) if open_session else stack.enter_context(closing(Session(job)))
        job = session.settle(job)
        if session.options.resume and not job.keep:
            raise RequestError("resume=true needs the stored results. Leave out store=False.")
        session.refresh()
        sharded = None
        if session.options.shards > 1 or job.launcher:
            sharded = stack.enter_context(closing(ShardedRun(job, session)))
        else:
            session.target  # noqa: B018 - A device that cannot run this is refused before the data is read.
        spool = sharded.scratch if sharded else None
        corpus, split = stack.enter_context(load_corpus(job.config["data"], reader, spool))
        require_alignable(corpus.join(corpus.transcripts({})), session.scoring.normalizer)
        padding = session.components.padding
        if padding.overflow == "error" and session.components.backend:
            durations_s = {name: clip.duration_s for name, clip in corpus.clips.items()}
            refuse_overflow(durations_s, padding.limit_s)
        since = time.perf_counter() - session.loading_s
        session.loading_s = 0.0
        stack.enter_context(cache_in(session.cache_folder))
        journals = job.store.journals if job.keep else None
        calibration = session.calibration_columns(corpus)
        if sharded:
            outcome = sharded.evaluate(corpus)
        else:
            outcome = session.find_done(job, corpus) or session.evaluator.evaluate(
                corpus, session.scoring, session.journal(job, corpus, journals), since
            )
        if isinstance(outcome, Run):
            log.info("Already done as %s", outcome.id)
            job.store.results_csv.add([outcome.row])
            return outcome
        printed = list(dict.fromkeys([*warnings, *(sharded.warnings if sharded else ())]))
        outcome = replace(outcome, metadata={**outcome.metadata, "warnings": printed})
        run = session.save(job, outcome, split, calibration)
    if journals:
        journals.remove(job.run_id)
    return run
