"""Starts and stops the worker processes in which settings transcribe and are timed."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from speecheval.compare.worker import (
    BatchesTiming,
    LoadedJob,
    run_each,
    run_on,
    start_job,
    worker_environment,
)
from speecheval.config.components import Components
from speecheval.config.spec import JobSpec
from speecheval.corpus.corpus import Corpus
from speecheval.errors import SpeechevalError, UnsupportedError
from speecheval.execution.processes import Worker
from speecheval.tune.request import TuneRequest
from speecheval.tune.search import OutOfTimeError, RuledOutError, Status
from speecheval.tune.setting import Setting, Variant

if TYPE_CHECKING:
    from speecheval.evaluation.evaluator import ModelEvaluator


@dataclass(frozen=True)
class _Shards:
    """The worker processes of one setting, one for each shard. Closing `resources` stops them."""

    workers: Sequence[Worker[None]]
    resources: ExitStack


class Workers:
    """Runs settings in worker processes, which keep their model loaded until they are unloaded.

    `gpus` maps each variant (a runtime and a precision) to its number of GPUs, or 0 for the CPU.
    `deadline` is a value of `time.monotonic()`.
    """

    def __init__(
        self,
        request: TuneRequest,
        corpus: Corpus,
        *,
        gpus: Mapping[Variant, int],
        deadline: float | None,
    ) -> None:
        self._request, self._corpus, self._gpus, self._deadline = request, corpus, gpus, deadline
        self._loaded: dict[Setting, _Shards] = {}
        self._env = worker_environment()

    def load_only(self, *settings: Setting) -> None:
        """Stop the workers of all other settings, and start and warm up those of these settings."""
        for key in self._loaded.keys() - set(map(self._worker_key, settings)):
            self._loaded.pop(key).resources.close()
        for setting in settings:
            if self._worker_key(setting) not in self._loaded:
                with self._blaming(setting):
                    self._loaded[self._worker_key(setting)] = self._start(setting)

    def run(
        self, setting: Setting, utterances: Sequence[str], *, max_s: float | None
    ) -> BatchesTiming:
        """Transcribe and time utterances, which are listed in order of duration, in one setting.

        Only the first `max_s` seconds of each are used. The batches are dealt out to the shards.
        The time is the shards' mean, because over a whole corpus they finish together.
        """
        size, count = setting.batch_size, setting.shards
        shares: list[list[str]] = [[] for _ in range(count)]
        for place, name in enumerate(utterances):
            shares[place // size % count].append(name)
        tasks = [
            partial(LoadedJob.time_utterances, utterances=share, batch_size=size, max_s=max_s)
            for share in shares
            if share
        ]
        workers = self._loaded[self._worker_key(setting)].workers[: len(tasks)]
        with self._blaming(setting):
            shards = run_each(workers, tasks, self._deadline)
        memory_mb = max(shard.memory_mb for shard in shards)
        return BatchesTiming(
            seconds=statistics.mean(shard.seconds for shard in shards),
            contention=max(shard.contention for shard in shards),
            latencies_ms=[latency for shard in shards for latency in shard.latencies_ms],
            memory_mb=memory_mb if self._gpus[setting.variant] else memory_mb * count,
            texts={name: text for shard in shards for name, text in shard.texts.items()},
            ran_elsewhere=shards[0].ran_elsewhere,
        )

    def split_utterances(self, setting: Setting) -> frozenset[str]:
        """Return the ids of the utterances that a loaded setting splits into pieces."""
        workers = self._loaded[self._worker_key(setting)].workers[:1]
        with self._blaming(setting):
            return run_on(workers, LoadedJob.split_utterances, self._deadline)[0]

    def close(self) -> None:
        self.load_only()

    @contextmanager
    def _blaming(self, setting: Setting) -> Iterator[None]:
        """Turn a worker's failure into a RuledOutError, and its timeout into an OutOfTimeError."""
        try:
            yield
        except TimeoutError as error:
            self.close()  # While an exception is being handled, this kills the workers at once.
            raise OutOfTimeError from error
        except SpeechevalError as error:
            if shards := self._loaded.pop(self._worker_key(setting), None):
                shards.resources.close()
            status: Status = "unsupported" if isinstance(error, UnsupportedError) else "failed"
            raise RuledOutError(setting, status, str(error)) from error

    def _start(self, setting: Setting) -> _Shards:
        from speecheval.execution.slots import divide_machine

        job = self._request.job_for(setting)
        with ExitStack() as stack:
            workers = []
            for slot in divide_machine(setting.shards, job, on_gpu=self._gpus[setting.variant] > 0):
                open_job = partial(_open, slot.place(job), self._corpus)
                workers.append(
                    stack.enter_context(start_job(open_job, self._env, cores=slot.cores))
                )
            run_on(workers, LoadedJob.warm_up_briefly, self._deadline)
            return _Shards(workers, stack.pop_all())

    def _worker_key(self, setting: Setting) -> Setting:
        """Return a key that is equal for settings which can share their worker processes.

        On a CPU, settings that differ only in batch size share workers. If `max_memory_mb` is set,
        each setting has its own workers, because peak memory is measured per process.
        """
        if self._gpus[setting.variant] or self._request.options.max_memory_mb:
            return setting
        return replace(setting, batch_size=1)


@contextmanager
def _open(job: JobSpec, corpus: Corpus) -> Iterator[tuple["ModelEvaluator", Corpus]]:
    """Load a job's model in a worker. The corpus comes from the parent, which has checked it."""
    with Components(job).evaluator() as evaluator:
        evaluator.use_corpus(corpus)
        yield evaluator, corpus
