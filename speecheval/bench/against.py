"""`against=`: compare the speed and the outputs of a benchmark with those of its baseline."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import ceil

import numpy as np

from speecheval.bench.agreement import Difference, as_numpy, difference, worst_of_each
from speecheval.bench.loop import first_inference, warm_up
from speecheval.bench.runner import Runner
from speecheval.bench.spec import BenchSpec
from speecheval.bench.workload import ENDLESS, Workload
from speecheval.compare.interleaving import (
    SHORTEST_STEP_S,
    SpeedRatio,
    Timing,
    speed_ratio,
    time_round,
)
from speecheval.console import log, progress

_FEWEST_ITERATIONS_IN_A_BLOCK = 5
_FEWEST_BLOCKS = 4
# How many inputs the outputs are compared on, when shapes are drawn at random.
_RANDOM_CASES = 8


@dataclass(frozen=True)
class PairedRun:
    """The latencies and output differences of a benchmark and its `against=` baseline.

    The two lists of latencies are paired: the same index means the same input. `repeatable` is
    false if the benchmark or the baseline gave different outputs when run twice on one input.
    """

    latencies_ms: Sequence[float]
    baseline_latencies_ms: Sequence[float]
    speedup: SpeedRatio
    differences: Sequence[Difference]
    repeatable: bool


@dataclass(frozen=True)
class _BlockTiming(Timing):
    latencies_ms: Sequence[float]


def run_against(
    runner: Runner, baseline: Runner, workload: Workload, *, job: BenchSpec
) -> PairedRun:
    """Compare a network's outputs with its baseline's, then time the two in alternating blocks."""
    runners = (runner, baseline)
    with baseline.active():
        first_inference(baseline, workload)
        warm_up(baseline, workload, job.warmup)
    differences = []
    for index in range(_RANDOM_CASES if workload.count == ENDLESS else workload.count):
        found, expected = (_outputs(each, workload, index) for each in runners)
        differences += [difference(n, found.get(n), expected.get(n)) for n in found | expected]
    agree = all(each.within(job.tolerance) for each in differences)
    repeatable = agree or all(_is_repeatable(each, workload, job.tolerance) for each in runners)

    blocks = _blocks(job, _block_size(runners, workload, job))
    steps = time_round([partial(_time_block, r, workload) for r in runners], blocks, attempts=1)
    speedup = speed_ratio([steps], baseline=1, candidate=0)
    if speedup.contended:
        log.warning("The machine was busy while against= was timed. Do not rely on the speed-up.")
    return PairedRun(
        latencies_ms=[ms for block, _ in steps for ms in block.latencies_ms],
        baseline_latencies_ms=[ms for _, block in steps for ms in block.latencies_ms],
        speedup=speedup,
        differences=worst_of_each(differences),
        repeatable=repeatable,
    )


def _outputs(runner: Runner, workload: Workload, index: int) -> dict[str, np.ndarray]:
    with runner.active():
        return as_numpy(runner.infer(workload.case(index)).outputs)


def _is_repeatable(runner: Runner, workload: Workload, tolerance: float) -> bool:
    once, again = _outputs(runner, workload, 0), _outputs(runner, workload, 0)
    return all(
        difference(name, np.nan_to_num(once[name]), np.nan_to_num(again[name])).within(tolerance)
        for name in once
    )


def _block_size(runners: Sequence[Runner], workload: Workload, job: BenchSpec) -> int:
    """Return how many iterations to time on one runner before switching to the other.

    A block must be long enough to measure how much other programs slowed it down. It must also be
    short enough that the two runners alternate several times.
    """
    slowest_s = max(_time_block(each, workload, [0]).seconds for each in runners)
    size = ceil(SHORTEST_STEP_S / slowest_s)
    if job.max_iterations:
        size = min(size, job.max_iterations // _FEWEST_BLOCKS)
    return max(size, _FEWEST_ITERATIONS_IN_A_BLOCK)


def _blocks(job: BenchSpec, size: int) -> Iterator[list[int]]:
    """Yield input indices in blocks of `size`, until the iteration or time limit is reached."""
    started = time.perf_counter()
    with progress("Timing both", total=job.iterations) as bar:
        for first in count(step=size):
            elapsed_s = time.perf_counter() - started
            indices = [i for i in range(first, first + size) if job.allows_iteration(i, elapsed_s)]
            if not indices:
                return
            yield indices
            bar.update(len(indices))


def _time_block(runner: Runner, workload: Workload, indices: Sequence[int]) -> _BlockTiming:
    with runner.active():
        meter = runner.target.device.contention_meter(warn=False)
        # The first inference is not timed, since the other runtime's weights still fill the caches.
        runner.infer(workload.case(indices[0]))
        latencies_ms = [runner.infer(workload.case(index)).infer_s * 1000 for index in indices]
        meter.poll(last=True)
    return _BlockTiming(sum(latencies_ms) / 1000, meter.share or 0.0, latencies_ms)
