"""Interleaved timing: candidates alternate on the same work, and their speeds are compared.

A shared machine slows down for seconds or minutes at a time. Candidates that alternate in short
steps are slowed alike, so the ratio of their times stays valid.

A *step* times every candidate once on the same piece of work. A *round* is a series of steps.
`retime`, `tune`, `bench against=` and the benchmark scripts all use this module.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from speecheval.scoring.intervals.bootstrap import LEVEL

# The kernel counts CPU time in ticks of 10 ms, so contention cannot be measured in a shorter step.
SHORTEST_STEP_S = 0.05

# A step is short, so it may lose a larger share of its time than a whole run may.
_MAX_QUIET_CONTENTION = 0.1
_MIN_QUIET_SHARE = 1 / 3
_TRIMMED_SHARE = 0.2
_PARTS_OF_A_SINGLE_ROUND = 4


@dataclass(frozen=True)
class Timing:
    """One candidate's time for one piece of work. Subclass it to return other measurements too.

    `contention` is the share of that time that was lost to other processes on the machine, as
    measured by `ContentionMeter`.
    """

    seconds: float
    contention: float


@dataclass(frozen=True)
class SpeedRatio:
    """How many times as fast a candidate is as a baseline, with a 95% interval.

    There is no interval if only one piece of work was timed. `contended` means that the machine was
    busy for most of the timing, so the ratio and its interval cannot be relied on.
    """

    ratio: float
    low: float | None
    high: float | None
    contended: bool


_Work = TypeVar("_Work")
_Timing = TypeVar("_Timing", bound=Timing)


def time_round(
    candidates: Sequence[Callable[[_Work], _Timing]],
    work: Iterable[_Work],
    *,
    round_number: int = 0,
    attempts: int = 3,
    stop: Callable[[Sequence[Sequence[_Timing]]], bool] | None = None,
) -> list[list[_Timing]]:
    """Time every candidate on each piece of `work`, and return the timings as `[step][candidate]`.

    A step times all the candidates on one piece. The candidates' order is reversed from step to
    step, and from round to round. After each step, `stop` receives the timings so far. If it
    returns True, the round ends.

    A step during which the machine was busy is repeated at the end of the round, up to `attempts`
    times in all. The attempt that lost the smallest share of time to other processes is kept.
    """

    def time_step(piece: _Work, parity: int) -> list[_Timing]:
        if (round_number + parity) % 2:
            return [candidate(piece) for candidate in reversed(candidates)][::-1]
        return [candidate(piece) for candidate in candidates]

    pieces: list[_Work] = []
    steps: list[list[_Timing]] = []
    for index, piece in enumerate(work):
        pieces.append(piece)
        steps.append(time_step(piece, index))
        if stop and stop(steps):
            break
    for attempt in range(1, attempts):
        for index, piece in enumerate(pieces):
            if not is_quiet(steps[index]):
                repeated = time_step(piece, index + attempt)
                steps[index] = min(steps[index], repeated, key=step_contention)
    return steps


def step_contention(step: Sequence[Timing]) -> float:
    """Return the largest share of time that any of these timings lost to other processes."""
    return max(timing.contention for timing in step)


def is_quiet(step: Sequence[Timing]) -> bool:
    return step_contention(step) <= _MAX_QUIET_CONTENTION


def speed_ratio(
    rounds: Sequence[Sequence[Sequence[Timing]]], *, baseline: int = 0, candidate: int = 1
) -> SpeedRatio:
    """Estimate how many times as fast one candidate is as another, with a 95% interval.

    `rounds` holds timings as `[round][step][candidate]`. A step is one piece of work, and every
    round has the same steps. `baseline` and `candidate` are indices into the last axis.

    Each round gives one estimate, a duration-weighted trimmed mean of the log time ratios. Steps in
    which the machine was busy are left out. The interval is Student's t interval over these
    estimates. A single round is split into quarters, and each quarter gives an estimate.

    Speed also varies from process to process. The interval covers that variation only if the caller
    starts new processes for each round.
    """
    from scipy import special

    pairs = [[(step[baseline], step[candidate]) for step in steps] for steps in rounds]
    seconds = np.array([[(old.seconds, new.seconds) for old, new in steps] for steps in pairs])
    quiet = np.array([[is_quiet(pair) for pair in steps] for steps in pairs])
    log_ratios = np.log(seconds[..., 0] / seconds[..., 1])
    weights = np.sqrt(seconds.prod(axis=2)).min(axis=0)

    # Each part is a round's number and the indices of some of its steps.
    indices = np.arange(len(weights))
    if len(rounds) == 1:
        count = min(_PARTS_OF_A_SINGLE_ROUND, len(indices))
        parts = [(0, steps) for steps in np.array_split(indices, count)]
    else:
        parts = [(number, indices) for number in range(len(rounds))]
    quiet_parts = [
        (number, steps[quiet[number, steps]])
        for number, steps in parts
        if quiet[number, steps].mean() >= _MIN_QUIET_SHARE
    ]
    contended = len(quiet_parts) < max(min(2, len(parts)), len(parts) / 2)
    estimates = [
        _trimmed_mean(log_ratios[number, steps], weights[steps])
        for number, steps in (parts if contended else quiet_parts)
    ]

    mean = float(np.mean(estimates))
    if len(estimates) == 1:
        return SpeedRatio(ratio=float(np.exp(mean)), low=None, high=None, contended=contended)
    standard_error = np.std(estimates, ddof=1) / np.sqrt(len(estimates))
    half_width = standard_error * special.stdtrit(len(estimates) - 1, (1 + LEVEL) / 2)
    ratio, low, high = np.exp([mean, mean - half_width, mean + half_width]).tolist()
    return SpeedRatio(ratio=ratio, low=low, high=high, contended=contended)


def _trimmed_mean(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted mean of the values between the weighted 20th and 80th percentiles."""
    order = np.argsort(values)
    edges = np.cumsum([0, *weights[order]]) / weights.sum()
    kept_weights = np.diff(edges.clip(_TRIMMED_SHARE, 1 - _TRIMMED_SHARE))
    return float(np.average(values[order], weights=kept_weights))
