"""Two runtimes on the same inputs, in turns, so that the machine's moods fall on both alike."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from speecheval.bench.agreement import Difference, copied, difference, worst_of_each
from speecheval.bench.loop import first_inference, warm_up
from speecheval.bench.options import Options
from speecheval.bench.runner import Runner
from speecheval.bench.workload import ENDLESS, Workload
from speecheval.console import progress

TURN_ITERATIONS = 5
_DRAWN_CASES = 8


@dataclass(frozen=True)
class Comparison:
    """The two series of latencies pair up by input. `repeatable` is false for a random network."""

    ours_ms: Sequence[float]
    theirs_ms: Sequence[float]
    differences: Sequence[Difference]
    repeatable: bool

    @property
    def speedup(self) -> float:
        """How many times as fast ours is: the median over the pairs."""
        return float(np.median(np.divide(self.theirs_ms, self.ours_ms)))


def compare(ours: Runner, theirs: Runner, workload: Workload, options: Options) -> Comparison:
    with theirs.turn():
        first_inference(theirs, workload)
        warm_up(theirs, workload, options.warmup)
    differences = []
    for index in range(_DRAWN_CASES if workload.count == ENDLESS else workload.count):
        a, b = (_outputs(runner, workload, index) for runner in (ours, theirs))
        differences += [difference(name, a.get(name), b.get(name)) for name in a | b]
    repeatable = all(each.within(options.tolerance) for each in differences) or all(
        _repeats(runner, workload, options.tolerance) for runner in (ours, theirs)
    )
    ours_ms, theirs_ms = _in_turns((ours, theirs), workload, options)
    return Comparison(ours_ms, theirs_ms, worst_of_each(differences), repeatable)


def _outputs(runner: Runner, workload: Workload, index: int) -> dict[str, np.ndarray]:
    with runner.turn():
        return copied(runner.infer(workload.case(index)).outputs)


def _repeats(runner: Runner, workload: Workload, tolerance: float) -> bool:
    once, again = _outputs(runner, workload, 0), _outputs(runner, workload, 0)
    return all(
        difference(name, *(np.nan_to_num(run[name]) for run in (once, again))).within(tolerance)
        for name in once
    )


def _in_turns(runners: Sequence[Runner], workload: Workload, options: Options) -> list[list[float]]:
    latencies: Mapping[int, list[float]] = {0: [], 1: []}
    started = time.perf_counter()
    with progress("Taking turns", total=options.iterations) as bar:
        for round_number in count():
            done, elapsed_s = len(latencies[0]), time.perf_counter() - started
            pending = [
                i for i in range(done, done + TURN_ITERATIONS) if options.allows(i, elapsed_s)
            ]
            if not pending:
                break
            for side in (1, 0) if round_number % 2 else (0, 1):
                runner = runners[side]
                with runner.turn():
                    # The other side's threads may still spin, and its weights fill the caches.
                    runner.infer(workload.case(pending[0]))
                    latencies[side] += [
                        runner.infer(workload.case(i)).infer_s * 1000 for i in pending
                    ]
            bar.update(len(pending))
    return list(latencies.values())
