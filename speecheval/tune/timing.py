"""Times two settings in alternation, on the same utterances. At most two are loaded at a time."""

import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from speecheval.compare.interleaving import is_quiet, speed_ratio, time_round
from speecheval.compare.replay import open_job
from speecheval.compare.worker import (
    BatchesTiming,
    LoadedJob,
    run_on,
    start_job,
    worker_environment,
)
from speecheval.errors import SpeechevalError, UnsupportedError
from speecheval.execution.processes import Worker
from speecheval.tune.request import TuneRequest
from speecheval.tune.search import OutOfTimeError, RuledOutError, Status
from speecheval.tune.setting import Setting, Variant

# `[step][setting]`, where setting 1 is under test, and setting 0 is the one it is timed against.
StepTimings = list[list[BatchesTiming]]

# A quick timing stops after n undisturbed steps if the speeds differ by the nth of these ratios.
_DECISIVE_RATIOS = (2.0, 1.4, 1.2, 1.1, 1.0)
_FINAL_STEPS = 8
_STEP_AUDIO_S = 10.0
# Adding 2 minus the golden ratio, modulo 1, spreads any number of points evenly over [0, 1).
_QUANTILE_STRIDE = 0.382


@dataclass(frozen=True)
class _Shards:
    """The worker processes of one setting, one for each shard. Closing `resources` stops them."""

    workers: Sequence[Worker[None]]
    resources: ExitStack


class SettingTimer:
    """Times pairs of settings, and starts and stops their worker processes as needed.

    `gpus` maps each variant (a runtime and a precision) to its number of GPUs, or 0 for the CPU.
    `deadline` is a value of `time.monotonic()`.
    """

    def __init__(
        self,
        request: TuneRequest,
        *,
        durations_s: Mapping[str, float],
        gpus: Mapping[Variant, int],
        deadline: float | None,
    ) -> None:
        self._request, self._gpus, self._deadline = request, gpus, deadline
        self._durations_s = durations_s
        self._by_duration = sorted(durations_s, key=durations_s.__getitem__)
        self._loaded: dict[Setting, _Shards] = {}
        self._env = worker_environment()
        self._random = random.Random(0)
        self.ran_elsewhere: dict[Variant, str | None] = {}

    def time_against(self, setting: Setting, other: Setting, *, final: bool) -> StepTimings:
        """Time two settings. Unless `final`, stop as soon as one is clearly faster."""
        self._unload_except(setting, other)
        for each in (other, setting):
            with self._blaming(each):
                self._load(each)
        samples = self._draw_utterances(max(setting.batch_size, other.batch_size))
        # A disturbed step is not repeated, since a runtime may be faster on shapes it has seen.
        return time_round(
            [partial(self._time, other), partial(self._time, setting)],
            islice(samples, _FINAL_STEPS if final else len(_DECISIVE_RATIOS)),
            attempts=1,
            stop=None if final else _is_decided,
        )

    def peak_memory_mb(self, setting: Setting) -> float:
        """Return a setting's peak memory on a batch of the corpus's longest utterances.

        A random sample may miss those utterances, and so understate the peak.
        """
        self._unload_except(setting)
        return self._time(setting, self._by_duration[-setting.batch_size :]).memory_mb

    def close(self) -> None:
        self._unload_except()

    def _draw_utterances(self, batch_size: int) -> Iterator[list[str]]:
        """Yield lists of utterance ids without end. A list's length is a multiple of `batch_size`.

        The utterances in a list have similar durations, as in a corpus that is sorted by length.
        The first list is near the median duration. Later lists cover shorter and longer durations.
        """
        names, quantile = self._by_duration, 0.5
        while True:
            position = (quantile + self._random.uniform(-0.05, 0.05)) % 1
            duration_s = self._durations_s[names[int(position * (len(names) - 1))]]
            batches = max(1, round(_STEP_AUDIO_S / max(duration_s, 0.1) / batch_size))
            count = batches * batch_size
            first = int(position * max(0, len(names) - count))
            yield names[first : first + count]
            quantile += _QUANTILE_STRIDE

    def _time(self, setting: Setting, utterances: Sequence[str]) -> BatchesTiming:
        """Time a setting on some utterances.

        Every shard transcribes all the utterances, so that the shards are equally busy. The mean
        time is then divided by the number of shards.
        """
        task: Callable[[LoadedJob], BatchesTiming] = partial(
            LoadedJob.time_utterances, utterances=utterances, batch_size=setting.batch_size
        )
        with self._blaming(setting):
            shards = run_on(self._load(setting), task, self._deadline)
        memory_mb = [shard.memory_mb for shard in shards]
        return BatchesTiming(
            seconds=statistics.mean(shard.seconds for shard in shards) / len(shards),
            contention=max(shard.contention for shard in shards),
            latency_ms=max(shard.latency_ms for shard in shards),
            memory_mb=max(memory_mb) if self._gpus[setting.variant] else sum(memory_mb),
        )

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
            raise RuledOutError(status, str(error), setting) from error

    def _load(self, setting: Setting) -> Sequence[Worker[None]]:
        """Return a setting's workers, starting them and warming them up if necessary."""
        from speecheval.execution.slots import divide_machine

        key = self._worker_key(setting)
        if key not in self._loaded:
            job = self._request.job_for(setting)
            slots = divide_machine(setting.shards, job, on_gpu=self._gpus[setting.variant] > 0)
            with ExitStack() as stack:
                workers = [
                    stack.enter_context(
                        start_job(partial(open_job, slot.place(job)), self._env, cores=slot.cores)
                    )
                    for slot in slots
                ]
                warm_up = partial(LoadedJob.warm_up_on, utterance=self._by_duration[0])
                self.ran_elsewhere[setting.variant] = run_on(workers, warm_up, self._deadline)[0]
                self._loaded[key] = _Shards(workers, stack.pop_all())
        return self._loaded[key].workers

    def _unload_except(self, *settings: Setting) -> None:
        for key in self._loaded.keys() - set(map(self._worker_key, settings)):
            self._loaded.pop(key).resources.close()

    def _worker_key(self, setting: Setting) -> Setting:
        """Return a key that is equal for settings which can share their worker processes.

        On a CPU, settings that differ only in batch size share workers. If `max_memory_mb` is set,
        each setting has its own workers, because peak memory is measured per process.
        """
        if self._gpus[setting.variant] or self._request.options.max_memory_mb:
            return setting
        return replace(setting, batch_size=1)


def _is_decided(steps: Sequence[Sequence[BatchesTiming]]) -> bool:
    quiet = [step for step in steps if is_quiet(step)]
    if not quiet:
        return False
    ratio = speed_ratio([quiet]).ratio
    return max(ratio, 1 / ratio) >= _DECISIVE_RATIOS[len(quiet) - 1]
