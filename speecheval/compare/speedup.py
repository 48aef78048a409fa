"""A candidate's speed-up over the baseline, and how to estimate it from two stored runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from speecheval.errors import RequestError
from speecheval.measure.contention import is_contended
from speecheval.results.identity import changed_settings
from speecheval.results.run import Run
from speecheval.results.scenarios import (
    has_overlapping_requests,
    is_load_test,
    is_offline,
    is_streaming,
)
from speecheval.scoring.intervals.bootstrap import TAIL, resample_ratio

# With fewer batches, an interval would reflect the choice of batches more than the speed.
_FEWEST_BATCHES = 5


@dataclass(frozen=True)
class Speedup:
    """How many times as fast the candidate is as the baseline.

    `over` says how the interval `[low, high]` was obtained:
    - `passes`: from the extremes of repeated passes over the corpus.
    - `batches`: by bootstrapping the batches of one pass.
    - `turns`: by interleaved timing. Only this method accounts for drift in the machine's speed.
    """

    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    over: Literal["passes", "batches", "turns"] | None = None
    contended: bool = False
    same_machine: bool = True


Retimer = Callable[[Run, Run], Speedup]


def speedup_of_runs(baseline: Run, candidate: Run) -> Speedup:
    """Estimate the speed-up from the timings that two separate runs stored."""
    runs = baseline, candidate
    found = Speedup(
        contended=any(is_contended(run.row["contention"]) for run in runs),
        same_machine=_same_machine(*runs),
    )
    old, new = baseline.row, candidate.row
    if why_no_speedup(*runs) or not (old["rtf"] and new["rtf"]):
        return found
    if (old["shards"] or 1) != (new["shards"] or 1):
        # RTF describes one shard, which has only part of the machine, so compare throughput.
        if not (old["wall_rtfx"] and new["wall_rtfx"]):
            return found
        return replace(found, ratio=new["wall_rtfx"] / old["wall_rtfx"])
    found = replace(found, ratio=old["rtf"] / new["rtf"])

    old_rtfs = [seconds / old["audio_s"] for seconds in baseline.record["passes_s"]]
    new_rtfs = [seconds / new["audio_s"] for seconds in candidate.record["passes_s"]]
    if len(old_rtfs) > 1 and len(new_rtfs) > 1:
        low, high = min(old_rtfs) / max(new_rtfs), max(old_rtfs) / min(new_rtfs)
        return replace(found, low=low, high=high, over="passes")

    if any(has_overlapping_requests(run.row) for run in runs):
        return found
    old_sizes, new_sizes = ([(b["utterances"], b["audio_s"]) for b in r.batches()] for r in runs)
    if old_sizes == new_sizes and len(old_sizes) >= _FEWEST_BATCHES:
        old_s, new_s = (np.array(run.batch_latencies_s()) for run in runs)
        low, high = np.quantile(resample_ratio(old_s, new_s), [TAIL, 1 - TAIL]).tolist()
        return replace(found, low=max(0.0, low), high=high, over="batches")
    return found


def why_no_speedup(baseline: Run, candidate: Run) -> str | None:
    """Return the reason why two runs allow no ratio of speeds, or None if they do.

    A streaming run computes some audio many times, so its RTF depends on its chunks and context.
    """
    if is_load_test(baseline.row) or is_load_test(candidate.row):
        return "a load test has no RTF"
    if baseline.row["failed_requests"] or candidate.row["failed_requests"]:
        return "some requests failed, which can make a run look fast"
    if _scenario_settings(baseline) == _scenario_settings(candidate):
        return None
    if is_streaming(baseline.row) and is_streaming(candidate.row):
        return "the runs stream with different chunks, context or clocks"
    return "the runs have different scenarios"


def require_offline(key: str, runs: Iterable[Run]) -> None:
    """Refuse `retime=true` or `trace=true`, which run a model on whole utterances."""
    for run in runs:
        if not is_offline(run.row):
            raise RequestError(
                f"{key}=true runs the models offline, but {run.id} has "
                f"scenario={run.row['scenario']}. Leave out {key}, or choose only offline runs "
                "with the selector scenario:offline."
            )


def _scenario_settings(run: Run) -> object:
    """Return the settings of a run's scenario that affect its RTF."""
    if is_streaming(run.row):
        return [run.column(name) for name in ("chunk_s", "left_s", "right_s", "clock")]
    return changed_settings({"scenario": run.record["config"].get("scenario")})


def _same_machine(first: Run, second: Run) -> bool:
    """Tell whether two runs were timed on the same machine.

    The host name and the CPU model must match. If both runs used the same device, such as `cuda:0`,
    the GPU model must match too.
    """
    a, b = ({key: run.record["machine"][key] for key in ("host", "cpu")} for run in (first, second))
    same_device = first.row["device"] == second.row["device"]
    return a == b and (not same_device or first.row["device_name"] == second.row["device_name"])
