"""One benchmark from start to end, and the columns that it comes to."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from speecheval.bench.against import Comparison, compare
from speecheval.bench.loop import Series, first_inference, time_iterations, warm_up
from speecheval.bench.options import Options
from speecheval.bench.runner import Runner, Side
from speecheval.bench.workload import ENDLESS, Workload
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.measure.drift import Drift, find_drift, find_growth
from speecheval.measure.memory import forget_peak, peak_rss_mb, rss_mb
from speecheval.measure.timings import latency_columns
from speecheval.runtimes.base import implementation_of
from speecheval.runtimes.check import check_outputs
from speecheval.runtimes.profiling.operators import OperatorProfile
from speecheval.runtimes.profiling.profilers import profile_runtime

_PROFILED_INFERENCES = 5


@dataclass(frozen=True)
class Measurement:
    """`metadata` holds what has no column: each tensor, the stalls, each output's differences."""

    columns: Mapping[str, Any]
    metadata: Mapping[str, Any]
    series: Series
    comparison: Comparison | None
    profile: OperatorProfile | None


def measure(side: Side, other: Side | None, options: Options) -> Measurement:
    """Time `side` alone, then in turns with `other`, then under the profiler.

    The order keeps the second runtime and the profiler out of the latencies and the peak memory.
    """
    subject = side.subject
    workload = subject.workload(options)
    audio_length = subject.audio_length(options, workload)
    side, other = side.with_workload(workload), other and other.with_workload(workload)
    if other:
        _require_same_inputs(side, other)
        other.build()
    side.build()
    forget_peak()
    columns: dict[str, Any] = {"base_rss_mb": rss_mb()}
    comparison = profile = None
    with side.load() as runner:
        first = first_inference(runner, workload)
        columns |= {"load_s": runner.load_s, "first_ms": first.infer_s * 1000}
        metadata: dict[str, Any] = _tensors(workload, first.outputs)
        del first
        warm_up(runner, workload, options.warmup)
        series, columns["contention"] = time_iterations(runner, workload, options, audio_length)
        columns |= {"peak_rss_mb": peak_rss_mb(), "peak_gpu_mb": side.target.device.watch_memory()}
        columns |= _what_ran(runner)
        columns["implementation"] = implementation_of(subject.network, side.backend)
        metadata["output_errors"] = _check(runner, side)
        if other:
            with other.load() as second:
                comparison = compare(runner, second, workload, options)
                metadata["against_ran"] = _what_ran(second)
                with second.turn():
                    _check(second, other)
        if options.profile:
            cases = range(1, _PROFILED_INFERENCES + 1)
            batches = [runner.upload(workload.case(index)) for index in cases]
            profile = profile_runtime(runner.runtime, side.target.device, batches)
            metadata["operators"] = [asdict(each) for each in profile.operators]
    done = len(series["latency_ms"])
    if done < workload.count < ENDLESS:
        log.warning("%d of the %d input files were timed. Raise iterations.", done, workload.count)
    drift = find_drift(series["latency_ms"] / 1000, iteration_sizes(series))
    columns |= _speed(series, workload) | _trends(series, drift) | {
        "model_hash": subject.digest,
        "batch_size": workload.batch_size,
        "shapes": " ".join(f"{name}:{shape}" for name, shape in workload.shapes().items()),
    }  # fmt: skip
    metadata |= {"fitted_change": drift.change, "stalled_iterations": list(drift.stalls)}
    if comparison:
        columns |= _compared(comparison, options.tolerance)
        metadata["repeatable"] = comparison.repeatable
        metadata["differences"] = [
            asdict(each) | {"within_tolerance": each.within(options.tolerance)}
            for each in comparison.differences
        ]
    return Measurement(columns, metadata, series, comparison, profile)


def iteration_sizes(series: Series) -> np.ndarray:
    """Return what decides an iteration's cost. A synthesiser's is in the size of its output."""
    return np.column_stack([series["input_size"], series["output_size"]])


def _require_same_inputs(side: Side, other: Side) -> None:
    ours, theirs = (each.subject.network.inputs for each in (side, other))
    if {spec.name for spec in theirs} - {spec.name for spec in ours}:
        raise RequestError(
            f"against needs the same inputs, but {other.subject.path} takes "
            f"{', '.join(map(str, theirs))} and {side.subject.path} {', '.join(map(str, ours))}."
        )


def _check(runner: Runner, side: Side) -> list[float]:
    return check_outputs(runner.runtime, side.subject.network, side.target)


def _what_ran(runner: Runner) -> dict[str, Any]:
    device = runner.target.device
    return asdict(runner.runtime.label) | {
        "device": device.label,
        "device_name": device.name,
        "threads": runner.target.threads,
    }


def _tensors(workload: Workload, outputs: Mapping[str, Any]) -> dict[str, Any]:
    if broken := [name for name, tensor in outputs.items() if tensor.isnan().any()]:
        log.warning("%s holds NaN, which can change the speed. Try real inputs.", broken[0])
    return {
        "fed": {
            name: {"shape": shape, "values": workload.contents[name]}
            for name, shape in workload.shapes().items()
        },
        "first_outputs": {name: list(tensor.shape) for name, tensor in outputs.items()},
    }


def _speed(series: Series, workload: Workload) -> dict[str, Any]:
    latencies_ms = series["latency_ms"]
    total_s = float(latencies_ms.sum()) / 1000
    throughput = len(latencies_ms) / total_s
    columns: dict[str, Any] = latency_columns(latencies_ms / 1000) | {
        "iterations": len(latencies_ms),
        "std_ms": float(latencies_ms.std(ddof=1)) if len(latencies_ms) > 1 else None,
        "min_ms": float(latencies_ms.min()),
        "throughput_per_s": throughput,
        "rows_per_s": workload.batch_size and workload.batch_size * throughput,
    }
    for copy in {"to_device_ms", "to_host_ms"} & series.keys():
        columns[copy] = float(np.median(series[copy]))
    if audio_s := float(np.sum(series.get("audio_s", 0))):
        columns |= {"audio_s": audio_s / len(latencies_ms)}
        columns |= {"rtf": total_s / audio_s, "rtfx": audio_s / total_s}
    return columns


def _trends(series: Series, drift: Drift) -> dict[str, Any]:
    columns: dict[str, Any] = {"drift": drift.column, "drift_verdict": drift.verdict}
    stalls = None if drift.change is None else len(drift.stalls)
    for column, prefix in (("rss_mb", "memory"), ("gpu_mb", "gpu_memory")):
        if column in series:
            growth = find_growth(series[column])
            columns |= {
                f"{prefix}_verdict": growth.verdict,
                f"{prefix}_growth_mb": growth.growth_mb,
            }
    return columns | {"stalls": stalls}


def _compared(comparison: Comparison, tolerance: float) -> dict[str, Any]:
    differences = comparison.differences
    return {
        "paired_p50_ms": float(np.median(comparison.ours_ms)),
        "against_p50_ms": float(np.median(comparison.theirs_ms)),
        "speedup": comparison.speedup,
        "max_abs_diff": max(
            (d.max_abs for d in differences if d.max_abs is not None), default=None
        ),
        "max_rel_diff": max(
            (d.max_rel for d in differences if d.max_rel is not None), default=None
        ),
        "tolerance": tolerance,
        "within_tolerance": bool(differences) and all(d.within(tolerance) for d in differences),
    }
