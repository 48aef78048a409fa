"""Make the CSV files, and the plot of latency and memory over time, for one benchmark."""

import io
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from speecheval.bench.loop import Series
from speecheval.bench.measurement import BenchMeasurement, iteration_sizes
from speecheval.measure.drift import MIN_ITERATIONS, at_equal_size

_MAX_POINTS = 20_000


def bench_files(measured: BenchMeasurement) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {"latencies.csv": _csv(measured.series)}
    if len(measured.series["latency_ms"]) >= MIN_ITERATIONS:
        files["drift.png"] = _plot(measured.series, measured.columns)
    if paired := measured.paired:
        columns = {"latency_ms": paired.latencies_ms, "against_ms": paired.baseline_latencies_ms}
        files["against.csv"] = _csv(columns)
    if measured.profile:
        files |= measured.profile.files()
    return files


def _csv(columns: Mapping[str, ArrayLike]) -> str:
    table = np.column_stack(list(columns.values()))
    numbered = np.column_stack([np.arange(len(table)), table])
    text, header = io.StringIO(), ",".join(["iteration", *columns])
    np.savetxt(text, numbered, fmt="%.10g", delimiter=",", header=header, comments="")
    return text.getvalue()


def _plot(series: Series, columns: Mapping[str, object]) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    latency, memory = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    measured_ms, sizes = series["latency_ms"], iteration_sizes(series)
    logs = at_equal_size(measured_ms / 1000, sizes) if np.ptp(sizes, axis=0).any() else None
    level_ms = measured_ms if logs is None else np.exp(logs) * 1000
    iterations = np.arange(len(level_ms))
    # In a very long run, plot only the slowest iteration of each group, so stalls stay visible.
    stretches = np.array_split(iterations, min(_MAX_POINTS, len(iterations)))
    shown = [each[level_ms[each].argmax()] for each in stretches]
    latency.plot(shown, level_ms[shown], ".", markersize=3, alpha=0.5, label="iterations")
    blocks = np.array_split(iterations, min(40, len(iterations) // 5))
    medians = [np.median(level_ms[block]) for block in blocks]
    latency.plot([block.mean() for block in blocks], medians, label="median")
    if level_ms.max() > 5 * np.median(level_ms):
        latency.set_yscale("log")
    else:
        latency.set_ylim(0, 1.1 * level_ms.max())
    latency.set_ylabel("ms" if logs is None else "ms, at the median size")
    latency.set_title(f"Latency: {columns['drift_verdict']}", loc="left")
    latency.legend(frameon=False)
    verdicts = []
    for column, label, verdict in (
        ("rss_mb", "host", "memory_verdict"),
        ("gpu_mb", "GPU", "gpu_memory_verdict"),
    ):
        if column in series:
            memory.plot(shown, series[column][shown], label=label)
            verdicts.append(f"{label} {columns[verdict]}")
    low, high = memory.get_ylim()
    memory.set(xlabel="iteration", ylabel="MB", ylim=(low - 2, high + 2))
    memory.ticklabel_format(axis="y", useOffset=False)
    memory.set_title(f"Memory: {', '.join(verdicts)}", loc="left")
    if len(verdicts) > 1:
        memory.legend(frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
