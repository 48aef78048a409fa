"""Load, warm up, time and profile one network, and compute its columns for bench.csv."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from speecheval.bench.against import PairedRun, run_against
from speecheval.bench.agreement import largest
from speecheval.bench.loop import Series, first_inference, time_iterations, warm_up
from speecheval.bench.runner import Runner, Setup
from speecheval.bench.spec import BenchSpec
from speecheval.bench.workload import ENDLESS, Workload
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.measure.drift import Drift, find_drift, find_growth
from speecheval.measure.memory import forget_peak, peak_rss_mb, rss_mb
from speecheval.measure.timings import latency_columns
from speecheval.runtimes.abilities import calibration_hash
from speecheval.runtimes.base import implementation_of
from speecheval.runtimes.check import check_outputs
from speecheval.runtimes.profiling.operators import OperatorProfile
from speecheval.runtimes.profiling.profilers import profile_runtime

_PROFILED_INFERENCES = 5


@dataclass(frozen=True)
class BenchMeasurement:
    """The results of one benchmark. `columns` go into bench.csv, and `metadata` into bench.json."""

    columns: Mapping[str, Any]
    metadata: Mapping[str, Any]
    series: Series
    paired: PairedRun | None
    profile: OperatorProfile | None


def measure(setup: Setup, baseline: Setup | None, job: BenchSpec) -> BenchMeasurement:
    """Time the network in `setup` alone, then interleaved with `baseline`, then with a profiler.

    The last two steps run only if requested. They come last so that they cannot affect the
    latencies and the peak memory measured in the first step.
    """
    subject, device = setup.subject, setup.target.device
    workload = subject.workload(job)
    audio_length = subject.audio_length(job, workload)
    setup = setup.with_workload(workload)
    if baseline:
        _require_same_inputs(setup, baseline)
        baseline = baseline.with_workload(workload)
        baseline.build()
    setup.build()
    forget_peak()
    columns: dict[str, Any] = {"base_rss_mb": rss_mb()}
    paired = profile = None
    with setup.load() as runner:
        first = first_inference(runner, workload)
        columns |= {"load_s": runner.load_s, "first_ms": first.infer_s * 1000}
        metadata = _describe_tensors(workload, first.outputs)
        del first
        warm_up(runner, workload, job.warmup)
        series, contention = time_iterations(runner, workload, job, audio_length=audio_length)
        columns |= {"peak_rss_mb": peak_rss_mb(), "peak_gpu_mb": device.watch_memory()}
        columns |= {"contention": contention, **_what_ran(runner)}
        metadata["output_errors"] = check_outputs(runner.runtime, subject.network, setup.target)
        if baseline:
            with baseline.load() as other:
                paired = run_against(runner, other, workload, job=job)
                metadata["against_ran"] = _what_ran(other)
                with other.active():
                    check_outputs(other.runtime, baseline.subject.network, baseline.target)
        if job.profile:
            cases = range(1, _PROFILED_INFERENCES + 1)
            batches = [runner.upload(workload.case(index)) for index in cases]
            profile = profile_runtime(runner.runtime, device, batches)
            metadata["operators"] = [asdict(each) for each in profile.operators]
    done = len(series["latency_ms"])
    if done < workload.count < ENDLESS:
        log.warning("%d of the %d input files were timed. Raise iterations.", done, workload.count)
    drift = find_drift(series["latency_ms"] / 1000, iteration_sizes(series))
    columns |= _what_was_timed(setup, workload) | _speed(series, workload) | _trends(series, drift)
    metadata |= {"fitted_change": drift.change, "stalled_iterations": list(drift.stalls)}
    if paired:
        columns |= _against_columns(paired, job.tolerance)
        metadata["repeatable"] = paired.repeatable
        metadata["differences"] = [
            asdict(each) | {"within_tolerance": each.within(job.tolerance)}
            for each in paired.differences
        ]
    return BenchMeasurement(columns, metadata, series, paired=paired, profile=profile)


def iteration_sizes(series: Series) -> np.ndarray:
    """Return the number of input elements and of output elements in each iteration.

    Output size is included because a speech synthesiser's latency depends on it.
    """
    return np.column_stack([series["input_size"], series["output_size"]])


def _require_same_inputs(setup: Setup, baseline: Setup) -> None:
    given, needed = setup.subject.network.inputs, baseline.subject.network.inputs
    if {spec.name for spec in needed} - {spec.name for spec in given}:
        raise RequestError(
            f"against needs the same inputs, but {baseline.subject.path} takes "
            f"{', '.join(map(str, needed))}, and {setup.subject.path} takes "
            f"{', '.join(map(str, given))}."
        )


def _what_was_timed(setup: Setup, workload: Workload) -> dict[str, Any]:
    subject, backend = setup.subject, setup.backend
    return {
        "model_hash": subject.digest,
        "implementation": implementation_of(subject.network, backend),
        "calibration_hash": None if subject.step else calibration_hash(subject.network, backend),
        "batch_size": workload.batch_size,
        "shapes": " ".join(f"{name}:{shape}" for name, shape in workload.shapes().items()),
    }


def _what_ran(runner: Runner) -> dict[str, Any]:
    device = runner.target.device
    return asdict(runner.runtime.label) | {
        "device": device.label,
        "device_name": device.name,
        "threads": runner.target.threads,
    }


def _describe_tensors(workload: Workload, outputs: Mapping[str, Any]) -> dict[str, Any]:
    if broken := [name for name, tensor in outputs.items() if tensor.isnan().any()]:
        log.warning("%s contains NaN, which can change the speed. Try real inputs.", broken[0])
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
            columns[f"{prefix}_verdict"] = growth.verdict
            columns[f"{prefix}_growth_mb"] = growth.growth_mb
    return columns | {"stalls": stalls}


def _against_columns(paired: PairedRun, tolerance: float) -> dict[str, Any]:
    differences, speedup = paired.differences, paired.speedup
    return {
        "paired_p50_ms": float(np.median(paired.latencies_ms)),
        "against_p50_ms": float(np.median(paired.baseline_latencies_ms)),
        "speedup": speedup.ratio,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
        "speedup_contended": speedup.contended,
        "max_abs_diff": largest(each.max_abs for each in differences),
        "max_rel_diff": largest(each.max_rel for each in differences),
        "tolerance": tolerance,
        "within_tolerance": bool(differences) and all(d.within(tolerance) for d in differences),
    }
