"""How many times as fast a candidate is: from two stored runs, or from timing both in turns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from speecheval.measure.clock import TIMED_STAGES
from speecheval.measure.contention import is_contended
from speecheval.results.run import Run
from speecheval.scoring.bootstrap import LEVEL, bootstrap

# With fewer, an interval over batches says more about which they were than about the speed.
_FEWEST_BATCHES = 5
# A turn is short, so it may lose more than a pass before it counts as disturbed.
_DISTURBED = 0.1
_FEWEST_QUIET = 1 / 3
_TRIMMED = 0.2
_TIMED = [f"{stage}_s" for stage in TIMED_STAGES]


@dataclass(frozen=True)
class Speedup:
    """`over` says what the spread is over. Only `turns` covers the machine's variation."""

    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    over: Literal["passes", "batches", "turns"] | None = None
    contended: bool = False
    same_machine: bool = True

    @property
    def reliable(self) -> bool:
        return self.over == "turns" and not self.contended


Retimer = Callable[[Run, Run], Speedup]


@dataclass(frozen=True)
class Turn:
    """Both sides' seconds for the same utterances, and the larger share that either lost."""

    baseline_s: float
    candidate_s: float
    contention: float

    @property
    def is_quiet(self) -> bool:
        return self.contention <= _DISTURBED


def batch_seconds(batch: Mapping[str, float]) -> float:
    """Return a batch's latency: the time of every stage but `load`, as in the real-time factor."""
    return sum(batch.get(column, 0.0) for column in _TIMED)  # Schema 2 has no `segment_s`.


def speedup_of_runs(baseline: Run, candidate: Run) -> Speedup:
    """The spread is the extremes over repeated passes, or else an interval over shared batches."""
    runs = baseline, candidate
    found = Speedup(
        contended=any(is_contended(run.row["contention"]) for run in runs),
        same_machine=_same_machine(*runs),
    )
    if not (baseline.row["rtf"] and candidate.row["rtf"]):
        return found
    if (baseline.row["shards"] or 1) != (candidate.row["shards"] or 1):
        # An RTF describes one shard, which has only its share of the machine.
        return replace(found, ratio=candidate.row["wall_rtfx"] / baseline.row["wall_rtfx"])
    found = replace(found, ratio=baseline.row["rtf"] / candidate.row["rtf"])
    old, new = (
        [seconds / run.row["audio_s"] for seconds in run.record["passes_s"]] for run in runs
    )
    if old[1:] and new[1:]:
        return replace(found, low=min(old) / max(new), high=max(old) / min(new), over="passes")
    batches = baseline.batches(), candidate.batches()
    ours, theirs = ([(b["utterances"], b["audio_s"]) for b in each] for each in batches)
    if ours == theirs and len(ours) >= _FEWEST_BATCHES:
        old, new = ([batch_seconds(batch) for batch in each] for each in batches)
        if interval := bootstrap(old, new, [None] * len(old)):
            return replace(found, low=interval.low, high=interval.high, over="batches")
    return found


def speedup_of_turns(rounds: Sequence[Sequence[Turn]]) -> Speedup:
    """Each round took the same turns in new processes, so the interval is Student's over rounds.

    A round's figure is the trimmed mean of its quiet turns' log ratios, each weighted by the time
    that the turn takes at best.
    """
    from scipy import special

    seconds = np.array([[(turn.baseline_s, turn.candidate_s) for turn in each] for each in rounds])
    quiet = np.array([[turn.is_quiet for turn in each] for each in rounds])
    weights, ratios = np.sqrt(seconds.prod(2)).min(0), np.log(seconds[..., 0] / seconds[..., 1])
    usable = quiet.mean(1) >= _FEWEST_QUIET
    contended = usable.sum() < max(2, len(rounds) / 2)
    if contended:
        usable[:], quiet[:] = True, True
    means = [
        _trimmed_mean(row[kept], weights[kept])
        for row, kept in zip(ratios[usable], quiet[usable], strict=True)
    ]
    error = np.std(means, ddof=1) / np.sqrt(len(means))
    reach = error * special.stdtrit(len(means) - 1, (1 + LEVEL) / 2)
    ratio, low, high = np.exp(np.mean(means) + np.array([0, -reach, reach])).tolist()
    return Speedup(ratio, low, high, "turns", bool(contended))


def _trimmed_mean(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    edges = np.cumsum([0, *weights[order]]) / weights.sum()
    return float(np.average(values[order], weights=np.diff(edges.clip(_TRIMMED, 1 - _TRIMMED))))


def _same_machine(first: Run, second: Run) -> bool:
    """A CPU and the GPU beside it are one machine. Two kinds of GPU as cuda:0 are not."""
    a, b = ({key: run.record["machine"][key] for key in ("host", "cpu")} for run in (first, second))
    same_device = first.row["device"] == second.row["device"]
    return a == b and (not same_device or first.row["device_name"] == second.row["device_name"])
