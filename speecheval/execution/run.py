"""Run one job from start to end: resume it, or evaluate it and store the result."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from speecheval.batching.planner import refuse_overflow
from speecheval.config.components import Components, load_corpus
from speecheval.config.failure import storing_failure
from speecheval.config.spec import JobSpec
from speecheval.console import log
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.utterance import Reader
from speecheval.evaluation.summary import summarize
from speecheval.execution.attempts import attempting
from speecheval.execution.recording import calibration_columns, save_run
from speecheval.execution.resume import measure_or_resume, require_resumable
from speecheval.execution.shards import ShardedRun
from speecheval.io.cache import cache_in
from speecheval.measure.memory import forget_peak
from speecheval.results.run import Run
from speecheval.results.warnings import collect_warnings
from speecheval.scoring.alignment import require_alignable
from speecheval.scoring.score import Scoring

OpenComponents = Callable[[JobSpec], Components[JobSpec]]


def run_job(
    job: JobSpec, open_components: OpenComponents | None = None, reader: Reader | None = None
) -> Run:
    """Evaluate a job, and store and return its run. An error is stored as a failed run and raised.

    To keep a model loaded between jobs, pass `open_components`, a function that supplies the job's
    `Components`. The caller must then close those components. If `reader` is given, it supplies the
    corpus, and the job's `data` keys do not.
    """
    with attempting(job) if job.keep else nullcontext():
        return _run(job, open_components, reader)


def _run(job: JobSpec, open_components: OpenComponents | None, reader: Reader | None) -> Run:
    with storing_failure(lambda *failure: job.save_failure(*failure).folder), ExitStack() as stack:
        forget_peak()
        warnings = stack.enter_context(collect_warnings())
        scoring = job.scoring()
        if open_components:
            parts = open_components(job)
        else:
            parts = stack.enter_context(closing(Components(job)))
        job = parts.job
        if job.resume:
            require_resumable(job)
        parts.code_hashes()  # Hash the code now, as the user may edit it during the run.
        sharded = None
        if job.is_sharded or job.launcher:
            sharded = stack.enter_context(closing(ShardedRun(parts)))
        else:
            parts.target()  # Refuse an unsuitable device before the corpus is read.
        spool = sharded.scratch if sharded else None
        corpus, split = stack.enter_context(load_corpus(job, reader, spool))
        _check_corpus(corpus, parts, scoring)
        started = time.perf_counter() - parts.loading_s
        parts.loading_s = 0.0
        if job.model.target is None:
            # The graphs and engines of a model in memory are never needed again.
            folder = stack.enter_context(TemporaryDirectory(prefix="speecheval-"))
            stack.enter_context(cache_in(Path(folder)))
        columns = {**calibration_columns(parts, corpus), **parts.scenario().setting_columns(corpus)}
        if sharded:
            result = sharded.measure(corpus)
            warnings += sharded.warnings
        else:
            journals = job.store.journals if job.keep else None
            measured = measure_or_resume(parts, corpus, scoring, journals=journals, since=started)
            result = measured if isinstance(measured, Run) else [measured]
        if isinstance(result, Run):
            log.info("Already done as %s", result.id)
            job.store.results_csv.add([result.row])
            return result
        summary = summarize(
            corpus,
            parts.model(),
            scoring,
            result,
            job.timestamps,
            scenario=parts.scenario(),
            timed=not job.reuse_encoder,
        )
        run = save_run(parts, summary, split=split, columns=columns, warnings=warnings)
    if job.keep:
        job.store.journals.remove(job.run_id)
    return run


def _check_corpus(corpus: Corpus, parts: Components[JobSpec], scoring: Scoring) -> None:
    """Refuse a corpus with a reference that is too long to align for scoring.

    With `padding.overflow=error`, also refuse audio that is longer than the padding limit. This
    check runs before the model is loaded, so that the user sees the error early.
    """
    require_alignable(corpus.join(corpus.transcripts({})), scoring.normalizer)
    if parts.padding.overflow == "error" and parts.backend:
        durations_s = {name: clip.duration_s for name, clip in corpus.model_inputs.items()}
        refuse_overflow(durations_s, parts.padding.limit_s)
