"""Check `bench` itself: its timing against a bare loop, and its drift test against real noise.

python scripts/benchmarks/bench.py overhead
python scripts/benchmarks/bench.py drift FILE.npz    # records FILE.npz first, if it is missing
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from candidates import format_ratio
from tabulate import tabulate

from speecheval.cli.main import main as speecheval
from speecheval.compare.interleaving import Timing, speed_ratio, time_round
from speecheval.measure.contention import ContentionMeter
from speecheval.measure.drift import find_drift
from speecheval.measure.machine import cpu_name

FRAMES, THREADS, ITERATIONS, WARMUP, ROUNDS = 1000, 2, 100, 4, 9
SERIES, SERIES_ITERATIONS = 20, 2000
STOCK_SETTINGS = ("runtime.spinning=always", "runtime.memory_pattern=true")


def save_graph(path: Path, width: int) -> Path:
    """Save a small vocoder that takes a mel and an f0 track."""
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        vocoder (float[1, 80, frames] mel, float[1, 1, frames] f0) => (float[1, samples] audio) {
            spectrum = Conv <pads = [1, 1]> (mel, first)
            phase = Sin (f0)
            mixed = Add (spectrum, phase)
            hidden = Tanh (mixed)
            pieces = Conv <pads = [1, 1]> (hidden, second)
            audio = Flatten (pieces)
        }""")
    random = np.random.default_rng(0)
    for name, shape in (("first", (width, 80, 3)), ("second", (width, width, 3))):
        weights = random.normal(0, 0.05, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path


def bare_loop_ms(graph: Path, threads: int, iterations: int) -> np.ndarray:
    """Time `session.run` in a plain loop, with ONNX Runtime's defaults except for the threads."""
    import onnxruntime  # After speecheval, which switches its telemetry off.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    feed = {
        "mel": random.standard_normal((1, 80, FRAMES), np.float32),
        "f0": random.uniform(110, 220, (1, 1, FRAMES)).astype(np.float32),
    }
    seconds = []
    for _ in range(WARMUP + iterations):
        started = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - started)
    return np.array(seconds[WARMUP:]) * 1000


def bare_p50(graph: Path) -> Timing:
    meter = ContentionMeter(warn=False)
    p50_ms = np.median(bare_loop_ms(graph, THREADS, ITERATIONS))
    meter.poll(last=True)
    return Timing(p50_ms / 1000, meter.share or 0.0)


def bench_p50(graph: Path, overrides: tuple[str, ...] = ()) -> Timing:
    shared = f"runtime=onnx dims.frames={FRAMES} iterations={ITERATIONS} threads={THREADS}".split()
    shared += ["device=cpu", "format=json", f"model.path={graph}", f"output.dir={graph.parent}"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        speecheval(["bench", *shared, *overrides])
    result = json.loads(printed.getvalue())
    return Timing(result["p50_ms"] / 1000, result["contention"] or 0.0)


def overhead(folder: Path) -> None:
    candidates = [bare_p50, bench_p50, partial(bench_p50, overrides=STOCK_SETTINGS)]
    rows = []
    for width in (16, 128, 384):
        graph = save_graph(folder / f"vocoder-{width}.onnx", width)
        rounds = [time_round(candidates, [graph], round_number=number) for number in range(ROUNDS)]
        bare_ms = 1000 * np.median([step[0].seconds for (step,) in rounds])
        ratios = [speed_ratio(rounds, baseline=index, candidate=0) for index in (1, 2)]
        rows.append([width, f"{bare_ms:.2f}", *map(format_ratio, ratios)])
    print(f"{cpu_name()}, {THREADS} threads, {ROUNDS} interleaved rounds")
    headings = ["channels", "bare p50 ms", "bench / bare", "with ONNX Runtime's defaults"]
    print(tabulate(rows, headings, "pipe", disable_numparse=True))


def drift(folder: Path, recording: Path) -> None:
    if not recording.exists():
        graph = save_graph(folder / "vocoder.onnx", 128)
        recorded_ms = [bare_loop_ms(graph, 1, SERIES_ITERATIONS) for _ in range(SERIES)]
        np.savez_compressed(
            recording, microseconds=np.rint(np.multiply(recorded_ms, 1000)).astype(np.uint32)
        )
    recorded_s = np.load(recording)["microseconds"] / 1e6
    rows = []
    for length in (SERIES_ITERATIONS, 500, 100):
        series = recorded_s.reshape(-1, length)
        alarms = sum(find_drift(each).verdict in ("rising", "falling") for each in series)
        found = [
            sum(
                find_drift(each * np.linspace(1, 1 + rise, length)).verdict == "rising"
                for each in series
            )
            for rise in (0.1, 0.3)
        ]
        shares = [f"{count} of {len(series)}" for count in (len(series) - alarms, *found)]
        rows.append([f"{length} ({np.median(series.sum(1)):.1f} s)", *shares])
    print(tabulate(rows, ["iterations", "no false alarm", "finds 10%", "finds 30%"], "pipe"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    checks = parser.add_subparsers(dest="check", required=True)
    checks.add_parser("overhead")
    checks.add_parser("drift").add_argument("recording", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.check == "overhead":
            overhead(Path(scratch))
        else:
            drift(Path(scratch), arguments.recording)
