"""Keeps a job's model and corpus loaded in a worker process, and times batches on request.

`retime` and `tune` give each candidate a worker, so that candidates share no threads or caches.
"""

import logging
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, TypeVar

from speecheval.batching.plan import Batch
from speecheval.compare.interleaving import Timing
from speecheval.console import NO_PROGRESS, log
from speecheval.execution.processes import Worker, start_worker
from speecheval.measure.memory import peak_rss_mb
from speecheval.measure.spinning import spin_setting
from speecheval.results.caveats import ran_elsewhere

if TYPE_CHECKING:
    from speecheval.corpus.corpus import Corpus
    from speecheval.evaluation.evaluator import ModelEvaluator

OpenJob = Callable[[], AbstractContextManager[tuple["ModelEvaluator", "Corpus"]]]
# For each batch of a plan, the ids of its utterances and its seconds of audio.
BatchContents = Sequence[tuple[Sequence[str], float]]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class BatchesTiming(Timing):
    """The timing of some batches, with their median latency and the process's peak memory."""

    latency_ms: float
    memory_mb: float


class LoadedJob:
    """A job in its worker process. The parent calls these methods through `run_on`."""

    def __init__(self, evaluator: "ModelEvaluator", corpus: "Corpus") -> None:
        self._evaluator, self._rate = evaluator, evaluator.model.sample_rate
        self._lengths, self._load = corpus.lengths(self._rate), corpus.loader(self._rate)
        self._batches: Sequence[Batch] = ()

    def is_loaded(self) -> bool:
        """Return True. Calling this through `run_on` waits until the worker has loaded the job."""
        return True

    def plan_corpus(self) -> BatchContents:
        """Batch the whole corpus and warm up, as an evaluation does."""
        self._batches = self._evaluator.plan(self._lengths, self._load).batches
        self._evaluator.warm_up(dict(enumerate(self._batches)), self._load)
        return [
            ([c.id for c in batch.chunks], sum(c.samples for c in batch.chunks) / self._rate)
            for batch in self._batches
        ]

    def time_planned(self, indices: Sequence[int]) -> Timing:
        """Time the batches with these indices in the list that `plan_corpus` returned.

        Only the stages that count in the real-time factor are timed.
        """
        latencies_s, elapsed = self._transcribe({index: self._batches[index] for index in indices})
        return replace(elapsed, seconds=sum(latencies_s))

    def warm_up_on(self, utterance: str) -> str | None:
        """Warm up on one utterance, and name the model parts that use another runtime or precision.

        Return None if every part uses the requested runtime and precision.
        """
        plan = self._evaluator.plan({utterance: self._lengths[utterance]}, self._load)
        self._evaluator.warm_up(dict(enumerate(plan.batches)), self._load)
        return ran_elsewhere(asdict(self._evaluator.conditions(plan)))

    def time_utterances(self, utterances: Sequence[str], batch_size: int) -> BatchesTiming:
        """Batch some utterances, and time them by the wall clock, including reading the audio."""
        evaluator, device = self._evaluator, self._evaluator.target.device
        evaluator.settings = replace(evaluator.settings, batch_size=batch_size)
        plan = evaluator.plan({name: self._lengths[name] for name in utterances}, self._load)
        batches = dict(enumerate(plan.batches))
        if device.is_gpu:
            evaluator.warm_up(batches, self._load)  # An evaluation warms up every shape on a GPU.
        latencies_s, elapsed = self._transcribe(batches)
        return BatchesTiming(
            seconds=elapsed.seconds + sum(batch.segment_s for batch in plan.batches),
            contention=elapsed.contention,
            latency_ms=1000 * statistics.median(latencies_s or [0]),
            memory_mb=device.watch_memory() or peak_rss_mb(),
        )

    def _transcribe(self, batches: Mapping[int, Batch]) -> tuple[list[float], Timing]:
        """Transcribe the batches. Return each batch's latency in seconds, and the overall time."""
        meter = self._evaluator.target.device.contention_meter(warn=False)
        started = time.perf_counter()
        records = list(self._evaluator.transcribe(batches, self._load, ""))
        elapsed_s = time.perf_counter() - started
        meter.poll(last=True)
        return [record.timing.timed_s for record in records], Timing(elapsed_s, meter.share or 0.0)


def worker_environment() -> dict[str, str]:
    """Return the environment variables for worker processes.

    The values depend on the machine's current load. Call this once and reuse the result, so that
    workers whose speeds will be compared get the same values.
    """
    return {NO_PROGRESS: "1", **spin_setting()}


def start_job(
    open_job: OpenJob, env: Mapping[str, str], *, context: str = "", cores: Sequence[int] = ()
) -> AbstractContextManager[Worker[None]]:
    """Start a worker that loads a job. `context` is a prefix for the worker's error messages."""
    return start_worker(partial(_serve, open_job), context=context, env=env, cores=cores)


def run_on(
    workers: Sequence[Worker[None]],
    task: Callable[[LoadedJob], _Result],
    deadline: float | None = None,
) -> list[_Result]:
    """Run a task in all the workers at once, and return their results.

    Raise TimeoutError if `time.monotonic()` reaches `deadline` first.
    """
    for worker in workers:
        worker.send(task)
    return [
        worker.receive(None if deadline is None else max(0.0, deadline - time.monotonic()))
        for worker in workers
    ]


def _serve(open_job: OpenJob, parent: Connection) -> None:
    log.setLevel(logging.ERROR)  # The job's stored runs give the same warnings.
    with open_job() as (evaluator, corpus), evaluator.opened():
        job = LoadedJob(evaluator, corpus)
        with suppress(EOFError, BrokenPipeError):
            while True:
                task = parent.recv()
                parent.send(task(job))
