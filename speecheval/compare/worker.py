"""Keeps a job's model and corpus loaded in a worker process, and times batches on request.

`retime` and `tune` give each candidate a worker, so that candidates share no threads or caches.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, TypeVar

from speecheval.batching.plan import UNBOUNDED, Batch
from speecheval.compare.interleaving import Timing
from speecheval.console import NO_PROGRESS, log
from speecheval.execution.processes import Worker, start_worker
from speecheval.measure.memory import peak_rss_mb
from speecheval.measure.spinning import spin_setting
from speecheval.results.caveats import ran_elsewhere

if TYPE_CHECKING:
    from speecheval.corpus.corpus import Corpus
    from speecheval.evaluation.evaluator import ModelEvaluator
    from speecheval.evaluation.records import BatchRecord

OpenJob = Callable[[], AbstractContextManager[tuple["ModelEvaluator", "Corpus"]]]
# For each batch of a plan, the ids of its utterances and its seconds of audio.
BatchContents = Sequence[tuple[Sequence[str], float]]
_Result = TypeVar("_Result")
_BRIEF_WARM_UP_S = 5


@dataclass(frozen=True)
class BatchesTiming(Timing):
    """The timing of some batches, with their latencies and the process's peak memory.

    `texts` has the transcripts by utterance id. `ran_elsewhere` names any parts of the model that
    did not use the requested runtime and precision.
    """

    latencies_ms: Sequence[float]
    memory_mb: float
    texts: Mapping[str, str]
    ran_elsewhere: str | None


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
        records, elapsed = self._transcribe({index: self._batches[index] for index in indices})
        return replace(elapsed, seconds=sum(record.timing.timed_s for record in records))

    def split_utterances(self) -> frozenset[str]:
        """Return the ids of the utterances that are too long to be transcribed in one piece."""
        return self._evaluator.plan(self._lengths).chunked

    def warm_up_briefly(self) -> None:
        """Check the runtime's outputs, and warm up on the start of the longest utterance."""
        with self._evaluator.opened() as recognizer:
            recognizer.check_outputs()
        longest = max(self._lengths, key=self._lengths.__getitem__)
        self.time_utterances([longest], batch_size=1, max_s=_BRIEF_WARM_UP_S)

    def time_utterances(
        self, utterances: Sequence[str], batch_size: int, max_s: float | None
    ) -> BatchesTiming:
        """Batch some utterances, and time them by the wall clock, including reading the audio.

        An utterance that is longer than `max_s` is cut short, and gets no transcript.
        """
        from speecheval.evaluation.joining import join_texts

        evaluator, device = self._evaluator, self._evaluator.target.device
        evaluator.settings = replace(evaluator.settings, batch_size=batch_size)
        most = round(max_s * self._rate) if max_s else UNBOUNDED
        lengths = {name: min(self._lengths[name], most) for name in utterances}
        plan = evaluator.plan(lengths, self._load)
        batches = dict(enumerate(plan.batches))
        if device.is_gpu:
            evaluator.warm_up(batches, self._load)  # An evaluation warms up every shape on a GPU.
        records, elapsed = self._transcribe(batches)
        texts = join_texts(records, evaluator.model)
        whole = [name for name in utterances if self._lengths[name] <= most]
        return BatchesTiming(
            seconds=elapsed.seconds + sum(batch.segment_s for batch in plan.batches),
            contention=elapsed.contention,
            latencies_ms=[1000 * record.timing.timed_s for record in records],
            memory_mb=device.watch_memory() or peak_rss_mb(),
            texts={name: texts.get(name, "") for name in whole},
            ran_elsewhere=ran_elsewhere(asdict(evaluator.conditions(plan))),
        )

    def _transcribe(self, batches: Mapping[int, Batch]) -> tuple[list["BatchRecord"], Timing]:
        """Transcribe the batches. Return each batch's record, and the overall time."""
        meter = self._evaluator.target.device.contention_meter(warn=False)
        started = time.perf_counter()
        records = list(self._evaluator.transcribe(batches, self._load, ""))
        elapsed_s = time.perf_counter() - started
        meter.poll(last=True)
        return records, Timing(elapsed_s, meter.share or 0.0)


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
    return run_each(workers, [task] * len(workers), deadline)


def run_each(
    workers: Sequence[Worker[None]],
    tasks: Sequence[Callable[[LoadedJob], _Result]],
    deadline: float | None = None,
) -> list[_Result]:
    """Like `run_on`, but each worker has a task of its own."""
    for worker, task in zip(workers, tasks, strict=True):
        worker.send(task)
    return [
        worker.receive(None if deadline is None else max(0.0, deadline - time.monotonic()))
        for worker in workers
    ]


def _serve(open_job: OpenJob, parent: Connection) -> None:
    log.setLevel(logging.ERROR)  # An evaluation of the job gives the same warnings.
    with open_job() as (evaluator, corpus), evaluator.opened():
        job = LoadedJob(evaluator, corpus)
        with suppress(EOFError, BrokenPipeError):
            while True:
                task = parent.recv()
                parent.send(task(job))
