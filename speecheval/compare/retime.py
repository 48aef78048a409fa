"""`retime=true`: loads two stored runs' models again, and times them in alternation."""

import math
import random
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from msgspec import Meta

from speecheval.compare.interleaving import (
    SHORTEST_STEP_S,
    Timing,
    speed_ratio,
    step_contention,
    time_round,
)
from speecheval.compare.replay import reopen_for_timing
from speecheval.compare.speedup import Retimer, Speedup
from speecheval.compare.worker import (
    BatchContents,
    LoadedJob,
    run_on,
    start_job,
    worker_environment,
)
from speecheval.console import log, progress
from speecheval.errors import RequestError
from speecheval.execution.processes import Worker
from speecheval.results.run import Run
from speecheval.results.scenarios import has_overlapping_requests

# The indices of some baseline batches, and of the candidate batches with the same utterances.
BatchIndices = tuple[list[int], list[int]]

# A short corpus is repeated until a round has this many steps, if the time limit allows.
_WANTED_STEPS = 12
_FEWEST_STEPS = 3


@dataclass(frozen=True)
class RetimeKeys:
    """The options of `retime=true`: the number of timing rounds, and each round's time limit."""

    retime: bool = False
    retime_rounds: Annotated[int, Meta(ge=2)] = 4
    retime_s: Annotated[float, Meta(gt=0)] = 15.0

    def retimer(self) -> Retimer | None:
        if self.retime:
            return partial(retime, rounds=self.retime_rounds, round_s=self.retime_s)
        if self != RetimeKeys():
            log.warning("retime_rounds and retime_s do nothing without retime=true.")
        return None


def retime(baseline: Run, candidate: Run, rounds: int, round_s: float) -> Speedup:
    """Measure the candidate's speed-up by timing both runs' models again, in alternation.

    Each of the `rounds` rounds starts new processes. The first round stops after `round_s` seconds
    of timed work, and the later rounds time the same batches.
    """
    runs = baseline, candidate
    shortest_audio_s = SHORTEST_STEP_S / min(_stored_rtf(run) for run in runs)
    log.info("Timing %s and %s, interleaved", baseline.id, candidate.id)
    if sharded := [run.id for run in runs if (run.row["shards"] or 1) > 1]:
        log.warning(
            "%s ran in shards. Only one shard is timed, so this compares RTF and not throughput.",
            sharded[0],
        )
    env = worker_environment()
    steps: list[BatchIndices] = []
    timed: list[list[list[Timing]]] = []
    for number in range(rounds):
        with ExitStack() as stack:
            workers = _start_workers(stack, runs, env, reverse=number % 2 == 1)
            old_batches, new_batches = _plan_one_at_a_time(workers)
            if number == 0:
                steps = plan_steps(old_batches, new_batches, shortest_audio_s)
                steps *= math.ceil(_WANTED_STEPS / len(steps))
            limit_s = round_s if number == 0 else None
            timed.append(_time_one_round(workers, steps, number=number, limit_s=limit_s))
            steps = steps[: len(timed[0])]
            for worker in workers:
                worker.hang_up()  # Both then exit at the same time.
    found = speed_ratio(timed)
    if found.contended:
        log.warning("The machine was busy for most of the timing. Do not rely on this speed-up.")
    return Speedup(
        ratio=found.ratio, low=found.low, high=found.high, over="turns", contended=found.contended
    )


def plan_steps(
    baseline: BatchContents, candidate: BatchContents, shortest_audio_s: float
) -> list[BatchIndices]:
    """Divide the corpus into steps: sets of utterances on which both runs will be timed.

    The two runs may batch the corpus differently. Each step consists of whole batches in both runs.
    The steps come in a seeded random order. Every step except the last has at least
    `shortest_audio_s` seconds of audio.
    """
    from scipy.cluster.hierarchy import DisjointSet

    batches = {
        (side, index): batch
        for side, plan in enumerate((baseline, candidate))
        for index, batch in enumerate(plan)
    }
    # Batches that share an utterance must be in the same step.
    linked = DisjointSet(batches)
    first_batch_of: dict[str, tuple[int, int]] = {}
    for key, (utterances, _) in batches.items():
        for utterance in utterances:
            linked.merge(key, first_batch_of.setdefault(utterance, key))
    # Audio that is too short for one side's model is in none of its batches, and is left out.
    groups = [sorted(keys) for keys in linked.subsets() if len({side for side, _ in keys}) == 2]
    steps: list[BatchIndices] = []
    audio_s = shortest_audio_s
    for keys in random.Random(0).sample(sorted(groups), len(groups)):
        if audio_s >= shortest_audio_s:
            steps.append(([], []))
            audio_s = 0.0
        for side, index in keys:
            steps[-1][side].append(index)
        audio_s += sum(batches[key][1] for key in keys) / 2
    return steps


def _stored_rtf(run: Run) -> float:
    rtf = run.row["rtf"]
    if run.row["reuse_encoder"]:
        raise RequestError(
            f"retime=true needs timed runs, and {run.id} used reuse_encoder=true. "
            "Run it again without that key."
        )
    if has_overlapping_requests(run.row):
        raise RequestError(
            f"retime=true cannot keep several requests in flight, as {run.id} did. Leave out "
            "retime, or evaluate the service with batch_size=1."
        )
    if not rtf:
        raise RequestError(f"{run.id} has no audio long enough to time.")
    return rtf


def _start_workers(
    stack: ExitStack, runs: Sequence[Run], env: Mapping[str, str], *, reverse: bool
) -> list[Worker[None]]:
    """Start a worker process for each run, and return the workers in the order of `runs`.

    With `reverse`, the last run's process starts first. The caller alternates this between rounds,
    because the starting order affects a process's memory placement, and therefore its speed.
    """

    def start(run: Run) -> Worker[None]:
        open_job = partial(reopen_for_timing, Run(None, run.record))
        return stack.enter_context(start_job(open_job, env, context=f"Timing {run.id} again: "))

    if reverse:
        return [start(run) for run in reversed(runs)][::-1]
    return [start(run) for run in runs]


def _plan_one_at_a_time(workers: Sequence[Worker[None]]) -> list[BatchContents]:
    """Wait until both workers have loaded their models, then have each in turn batch the corpus.

    Batching may run a voice activity detector. The detector's time counts in the measured speed, so
    the other worker must be idle meanwhile.
    """
    run_on(workers, LoadedJob.is_loaded)
    return [run_on([worker], LoadedJob.plan_corpus)[0] for worker in workers]


def _time_one_round(
    workers: Sequence[Worker[None]],
    steps: Sequence[BatchIndices],
    *,
    number: int,
    limit_s: float | None,
) -> list[list[Timing]]:
    """Time both workers on each of `steps`, and return the timings as `[step][worker]`.

    A step is a set of batches that covers the same utterances in both workers. With `limit_s`, stop
    after that many seconds, not counting time lost to other processes.
    """

    def time_side(side: int, step: BatchIndices) -> Timing:
        return run_on([workers[side]], partial(LoadedJob.time_planned, indices=step[side]))[0]

    total = None if limit_s else len(steps)
    with progress(f"Round {number + 1}", total=total, unit="step") as bar:

        def is_finished(timed: Sequence[Sequence[Timing]]) -> bool:
            bar.update()
            if limit_s is None or len(timed) < _FEWEST_STEPS:
                return False
            spent_s = sum(t.seconds * (1 - step_contention(step)) for step in timed for t in step)
            return spent_s >= limit_s

        sides = [partial(time_side, 0), partial(time_side, 1)]
        return time_round(sides, steps, round_number=number, stop=is_finished)
