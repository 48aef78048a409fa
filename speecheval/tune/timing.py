"""Two settings take turns on the same utterances. No more than two are loaded at a time."""

import gc
import logging
import random
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, TypeVar

from speecheval.config.job import Job, Placement
from speecheval.config.objects import checked
from speecheval.console import NO_PROGRESS, log
from speecheval.errors import SpeechevalError, UnsupportedError
from speecheval.execution.child import Row
from speecheval.execution.slots import divide_machine
from speecheval.execution.workers import Worker, start_worker
from speecheval.measure.spinning import spin_setting
from speecheval.results.caveats import ran_elsewhere
from speecheval.tune.request import Request
from speecheval.tune.search import OutOfTimeError, RuledOutError, Setting, Status

# After each turn, a difference beyond this settles a race.
_DECISIVE = (2.0, 1.4, 1.2, 1.1, 1.0)
_FINAL_TURNS = 8
_SHORTEST_TURN_S = 10.0
_LONGEST_WAIT_S = 86400.0
_Result = TypeVar("_Result")


class Lap(NamedTuple):
    """One side's turn. `latency_ms` is its median batch's."""

    seconds: float
    latency_ms: float
    memory_mb: float


@dataclass
class _Team:
    """A setting's processes, one for each shard."""

    workers: Sequence[Worker]
    resources: ExitStack


class Stopwatch:
    """`durations_s` are the corpus's. `on_gpu` holds the arithmetics that run on one."""

    def __init__(
        self,
        request: Request,
        durations_s: Mapping[str, float],
        on_gpu: set[tuple[str, ...]],
        deadline: float,
    ) -> None:
        self._request, self._on_gpu, self._deadline = request, on_gpu, deadline
        self._durations_s = durations_s
        self._by_length = sorted(durations_s, key=durations_s.__getitem__)
        self._teams: dict[Setting, _Team] = {}
        self._random = random.Random(0)
        self.ran_elsewhere: dict[tuple[str, ...], str | None] = {}  # By a setting's `arithmetic`.

    def race(
        self, challenger: Setting, leader: Setting, *, final: bool = False
    ) -> list[tuple[Lap, Lap]]:
        """Return both sides' laps. A `final` race takes all its turns, however clear it is."""
        self._keep_only(challenger, leader)
        laps: list[tuple[Lap, Lap]] = []
        turns = self._turns(max(challenger.batch_size, leader.batch_size))
        for limit, names in zip([] if final else _DECISIVE, turns, strict=False):
            laps.append(self._turn(challenger, leader, names, len(laps)))
            if not 1 / limit < speed_ratio(laps) < limit:
                break
        for _ in range(_FINAL_TURNS * final):
            laps.append(self._turn(challenger, leader, next(turns), len(laps)))
        return laps

    def peak_memory_mb(self, setting: Setting) -> float:
        """Run the corpus's longest batch, which no sample need hold."""
        longest = self._by_length[-setting.batch_size :]
        self._keep_only(setting)
        return self._guarded(setting, partial(self._lap, names=longest)).memory_mb

    def close(self) -> None:
        self._keep_only()

    def _keep_only(self, *settings: Setting) -> None:
        for key in self._teams.keys() - set(map(self._key, settings)):
            self._teams.pop(key).resources.close()

    def _turn(
        self, challenger: Setting, leader: Setting, names: list[str], number: int
    ) -> tuple[Lap, Lap]:
        for setting in (leader, challenger):
            self._guarded(setting, self._team)
        sides = (leader, challenger) if number % 2 else (challenger, leader)
        laps = {each: self._guarded(each, partial(self._lap, names=names)) for each in sides}
        return laps[challenger], laps[leader]

    def _guarded(self, setting: Setting, work: Callable[[Setting], _Result]) -> _Result:
        try:
            return work(setting)
        except OutOfTimeError:
            self.close()  # Closed amid an error, workers are stopped and not waited for.
            raise
        except SpeechevalError as error:
            if team := self._teams.pop(self._key(setting), None):
                team.resources.close()
            status: Status = "unsupported" if isinstance(error, UnsupportedError) else "failed"
            raise RuledOutError(status, str(error), setting) from error

    def _turns(self, batch_size: int) -> Iterator[list[str]]:
        """Yield neighbours in length, as a sorted corpus would batch them.

        Each turn is new to both sides, since a runtime may be quicker on a shape that it has met.
        The first is of the median length, and the others spread out from there.
        """
        names, place = self._by_length, 0.5
        while True:
            at = (place + self._random.uniform(-0.05, 0.05)) % 1
            each_s = self._durations_s[names[int(at * (len(names) - 1))]]
            count = batch_size * max(1, round(_SHORTEST_TURN_S / max(each_s, 0.1) / batch_size))
            first = int(at * max(0, len(names) - count))
            yield names[first : first + count]
            place += 0.382

    def _lap(self, setting: Setting, names: list[str]) -> Lap:
        """Every shard takes the whole turn, so that none is left idle at its end."""
        workers = self._team(setting).workers
        for worker in workers:
            worker.send((names, setting.batch_size))
        laps = [Lap(*self._receive(worker)) for worker in workers]
        memory = [each.memory_mb for each in laps]
        return Lap(
            statistics.mean(each.seconds for each in laps) / len(laps),
            max(each.latency_ms for each in laps),
            max(memory) if setting.arithmetic in self._on_gpu else sum(memory),
        )

    def _receive(self, worker: Worker) -> Sequence[Any]:
        while not worker.connection.poll(
            min(_LONGEST_WAIT_S, max(0, self._deadline - time.monotonic()))
        ):
            if time.monotonic() >= self._deadline:
                raise OutOfTimeError
        return worker.receive()

    def _key(self, setting: Setting) -> Setting:
        """On a CPU one process serves every batch size, unless its memory is being watched."""
        apart = setting.arithmetic in self._on_gpu or self._request.limits.max_memory_mb
        return setting if apart else replace(setting, batch_size=1)

    def _team(self, setting: Setting) -> _Team:
        if (key := self._key(setting)) not in self._teams:
            job, env = self._request.job(setting.words), {NO_PROGRESS: "1", **spin_setting()}
            asked, on_gpu = checked(Placement, job.config), setting.arithmetic in self._on_gpu
            with ExitStack() as stack:
                workers = []
                for slot in divide_machine(setting.shards, asked, on_gpu=on_gpu):
                    own = replace(job, config=job.config | dict(slot.settings))
                    workers.append(
                        stack.enter_context(start_worker(_serve, own, "", env, slot.cores))
                    )
                for worker in workers:
                    worker.send(self._by_length[0])
                    (self.ran_elsewhere[setting.arithmetic],) = self._receive(worker)
                self._teams[key] = _Team(workers, stack.pop_all())
        return self._teams[key]


def speed_ratio(laps: Sequence[tuple[Lap, Lap]]) -> float:
    return sum(theirs.seconds for _, theirs in laps) / sum(own.seconds for own, _ in laps)


def _serve(descriptor: int, job: Job) -> Row:
    """Load, warm up on the utterance that is sent first, and then time whichever are asked for."""
    from speecheval.config.components import load_corpus
    from speecheval.evaluation.session import Session
    from speecheval.measure.memory import peak_rss_mb

    log.setLevel(logging.ERROR)  # The stored runs give the same warnings.
    with (
        Connection(descriptor) as parent,
        closing(Session(job)) as session,
        load_corpus(job.config["data"]) as (corpus, _),
        session.evaluator.active() as loaded,
        suppress(EOFError, BrokenPipeError),
    ):
        evaluator, rate = session.evaluator, session.model.sample_rate
        lengths, load, device = corpus.lengths(rate), corpus.loader(rate), session.target.device
        shortest = parent.recv()
        evaluator.warm_up(
            dict(enumerate(evaluator.plan({shortest: lengths[shortest]}, load).batches)), load
        )
        columns = {
            "runtime": job.config["runtime"]["name"],
            "precision": loaded.recognizer.label.precision,
            "float_precision": loaded.recognizer.label.float_precision,
            "decoder": loaded.recognizer.decoder,
            "networks": loaded.networks,
        }
        parent.send([ran_elsewhere(columns)])
        while True:
            names, batch_size = parent.recv()
            evaluator.settings = replace(evaluator.settings, batch_size=batch_size)
            batches = dict(enumerate(evaluator.plan({k: lengths[k] for k in names}, load).batches))
            if device.is_gpu:
                evaluator.warm_up(batches, load)  # As a run does, for every shape.
            started = time.perf_counter()
            timed_s = [each.timing.timed_s for each in evaluator.transcribe(batches, load, "")]
            elapsed_s, memory_mb = time.perf_counter() - started, device.watch_memory()
            elapsed_s += sum(batch.segment_s for batch in batches.values())
            parent.send(
                (elapsed_s, 1000 * statistics.median(timed_s or [0]), memory_mb or peak_rss_mb())
            )
    gc.freeze()  # Collecting torch's modules on the way out would take a second.
    return {}
