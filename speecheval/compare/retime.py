"""`retime=true`: two stored settings take turns on the same utterances, each in its own process."""

import gc
import logging
import math
import random
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Annotated

from msgspec import Meta

from speecheval.compare.interleaving import Timing, speed_ratio, step_contention, time_round
from speecheval.compare.speedup import Retimer, Speedup
from speecheval.config.job import Job
from speecheval.console import NO_PROGRESS, log, progress
from speecheval.errors import RequestError
from speecheval.execution.child import Row
from speecheval.execution.workers import Worker, start_worker
from speecheval.measure.spinning import spin_setting
from speecheval.results.run import Run

# Each side's places in its own batch plan, which hold the same utterances.
Places = tuple[list[int], list[int]]
# For each batch of a plan, its utterances and its seconds of audio.
Layout = Sequence[tuple[Sequence[str], float]]

# The kernel accounts for other work in steps of 10 ms.
_SHORTEST_TURN_S = 0.05
# A short corpus is gone through again, as far as the time allows.
_WANTED_TURNS = 12
_FEWEST_STEPS = 3


@dataclass(frozen=True)
class RetimeKeys:
    """Each round starts new processes, and times up to `retime_s` of the two sides' work."""

    retime: bool = False
    retime_rounds: Annotated[int, Meta(ge=2)] = 4
    retime_s: Annotated[float, Meta(gt=0)] = 15.0

    def retimer(self) -> Retimer | None:
        if not self.retime and self != RetimeKeys():
            log.warning("retime_rounds and retime_s do nothing without retime=true.")
        return (
            partial(retime, rounds=self.retime_rounds, round_s=self.retime_s)
            if self.retime
            else None
        )


def retime(baseline: Run, candidate: Run, rounds: int, round_s: float) -> Speedup:
    runs = baseline, candidate
    if untimed := [run.id for run in runs if not run.row["rtf"]]:
        raise RequestError(f"{untimed[0]} has no audio long enough to time.")
    log.info("Timing %s and %s in turns", baseline.id, candidate.id)
    if sharded := [run.id for run in runs if (run.row["shards"] or 1) > 1]:
        log.warning(
            "%s is timed as one of its shards, as in rtf, and not for throughput.", sharded[0]
        )
    env = {NO_PROGRESS: "1", **spin_setting()}  # Both sides spin alike, in every round.
    turns: list[Places] = []
    timed: list[list[list[Timing]]] = []
    for number in range(rounds):
        # Which process starts first decides where its memory lies, so that alternates too.
        with _start(runs[number % 2], env) as first, _start(runs[1 - number % 2], env) as second:
            sides = (second, first) if number % 2 else (first, second)
            layouts = _plan_one_by_one(sides)
            shortest_s = _SHORTEST_TURN_S / min(run.row["rtf"] for run in runs)
            if not turns:
                turns = plan_turns(layouts[0], layouts[1], shortest_s)
                turns *= math.ceil(_WANTED_TURNS / len(turns))
            timed.append(_time_one_round(sides, turns, number, None if number else round_s))
            turns = turns[: len(timed[0])]
            for side in sides:
                side.connection.close()  # So that the two end at once.
    found = speed_ratio(timed)
    speedup = Speedup(
        ratio=found.ratio, low=found.low, high=found.high, over="turns", contended=found.contended
    )
    if speedup.contended:
        log.warning("The machine was busy in most turns, so this speed-up cannot be relied on.")
    return speedup


def plan_turns(first: Layout, second: Layout, shortest_s: float) -> list[Places]:
    """Find the sets of utterances that are whole batches on both sides, in a seeded order.

    Sets are joined until each has `shortest_s` of audio.
    """
    from scipy.cluster.hierarchy import DisjointSet

    batches = {
        (side, place): batch
        for side, plan in enumerate((first, second))
        for place, batch in enumerate(plan)
    }
    linked, owners = DisjointSet(batches), dict[str, tuple[int, int]]()
    for key, (names, _) in batches.items():
        for name in names:
            linked.merge(key, owners.setdefault(name, key))
    # Audio that is too short for one side's model is in none of its batches.
    shared = [sorted(keys) for keys in linked.subsets() if len({side for side, _ in keys}) == 2]
    turns: list[Places] = []
    audio_s = shortest_s
    for keys in random.Random(0).sample(sorted(shared), len(shared)):
        if audio_s >= shortest_s:
            turns.append(([], []))
            audio_s = 0.0
        for side, place in keys:
            turns[-1][side].append(place)
        audio_s += sum(batches[key][1] for key in keys) / 2
    return turns


def _plan_one_by_one(sides: Sequence[Worker]) -> list[Layout]:
    """Wait until both sides have loaded, and then let each plan and warm up while the other waits.

    Planning runs the speech detector, whose time is part of every turn.
    """
    for side in sides:
        side.receive()
    layouts = []
    for side in sides:
        side.send("plan")
        layouts.append(side.receive())
    return layouts


def _time_one_round(
    workers: Sequence[Worker], steps: Sequence[Places], number: int, limit_s: float | None
) -> list[list[Timing]]:
    """Time the steps in order, until `limit_s` of undisturbed work is done if that is set."""

    def time_side(side: int, step: Places) -> Timing:
        workers[side].send(step[side])
        return Timing(*workers[side].receive())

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


def _start(run: Run, env: Mapping[str, str]) -> AbstractContextManager[Worker]:
    serve, job = (
        partial(_serve, Run(None, run.record)),
        Job({}, config_dirs=run.record["config_dirs"]),
    )
    return start_worker(serve, job, f"Timing {run.id} again: ", env)


def _serve(run: Run, descriptor: int, job: Job) -> Row:
    """Load, plan and warm up when told to, and then time whichever batches are asked for."""
    from speecheval.compare.replay import reopen

    # Every round would repeat the run's own warnings about its corpus.
    log.setLevel(logging.ERROR)
    with (
        Connection(descriptor) as parent,
        reopen(run, overlap=bool(run.row["overlap"])) as (evaluator, corpus),
        evaluator.active(),
    ):
        rate = evaluator.model.sample_rate
        load = corpus.loader(rate)
        parent.send("loaded")
        parent.recv()
        batches = evaluator.plan(corpus.lengths(rate), load).batches
        evaluator.warm_up(dict(enumerate(batches)), load)
        parent.send(
            [([c.id for c in b.chunks], sum(c.samples for c in b.chunks) / rate) for b in batches]
        )
        with suppress(EOFError):
            while True:
                chosen = {place: batches[place] for place in parent.recv()}
                meter = evaluator.target.device.contention_meter(warn=False)
                records = list(evaluator.transcribe(chosen, load, "", meter=meter))
                parent.send((sum(each.timing.timed_s for each in records), meter.share or 0.0))
    gc.freeze()  # Collecting torch's modules on the way out would take a second.
    return {}
