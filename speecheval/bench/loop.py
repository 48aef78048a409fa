"""Run a benchmark's first inference, its warm-up and its timed iterations."""

import time
from array import array
from collections.abc import Mapping
from itertools import count

import numpy as np

from speecheval.bench.runner import Inference, Runner
from speecheval.bench.spec import BenchSpec
from speecheval.bench.subject import AudioLength
from speecheval.bench.workload import Workload
from speecheval.console import progress
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.measure.memory import BYTES_PER_MB, rss_mb

# The columns of latencies.csv, each with one value for every timed iteration.
Series = Mapping[str, np.ndarray]
_COLUMNS = (
    "elapsed_s",
    "latency_ms",
    "to_device_ms",
    "to_host_ms",
    "input_size",
    "output_size",
    "audio_s",
    "rss_mb",
    "gpu_mb",
)

# Reading the memory after every inference would evict a tiny graph from the CPU's caches.
_MEMORY_EVERY_S = 0.002


def first_inference(runner: Runner, workload: Workload) -> Inference:
    """Run the first inference, on the largest input. If it fails, the error lists the inputs."""
    arrays = workload.case(0)
    try:
        return runner.infer(arrays)
    except (RequestError, MemoryError):
        raise
    except (SpeechevalError, RuntimeError, ValueError, IndexError) as error:
        if "out of memory" in str(error):
            raise
        fed = "; ".join(
            f"{name} {list(values.shape)}, {workload.contents[name]}"
            for name, values in arrays.items()
        )
        raise RequestError(
            f"The network cannot run on these inputs ({fed}). Change dims or values, or give "
            f"real inputs as inputs=FILE.npz.\n{first_line(error)}"
        ) from error


def warm_up(runner: Runner, workload: Workload, iterations: int) -> None:
    for index in range(1, iterations + 1):
        runner.infer(workload.case(index))


def time_iterations(
    runner: Runner, workload: Workload, job: BenchSpec, *, audio_length: AudioLength | None
) -> tuple[Series, float | None]:
    """Run the timed inferences, and return their measurements and the contention.

    Contention is the share of the time that was lost to other work on the machine.
    """
    device, records = runner.target.device, array("d")
    memory, memory_read_s = (0.0, 0.0), -1.0
    with progress("Timing", total=job.iterations) as bar:
        started, meter = time.perf_counter(), device.contention_meter()
        for done in count():
            elapsed_s = time.perf_counter() - started
            if not job.allows_iteration(done, elapsed_s):
                break
            # Skip the inputs that the warm-up used, so that random shapes are drawn afresh.
            arrays = workload.case(job.warmup + 1 + done)
            outputs, infer_s, to_device_s, to_host_s = runner.infer(arrays)
            sizes = sum(a.size for a in arrays.values()), sum(t.numel() for t in outputs.values())
            audio_s = audio_length(arrays, outputs) if audio_length else 0.0
            del outputs
            if elapsed_s - memory_read_s >= _MEMORY_EVERY_S:
                # Subtract `records` itself, whose growth would look like a leak in a long run.
                own_mb = len(records) * records.itemsize / BYTES_PER_MB
                memory, memory_read_s = (rss_mb() - own_mb, device.watch_memory() or 0.0), elapsed_s
            times_ms = infer_s * 1000, to_device_s * 1000, to_host_s * 1000
            records.extend((elapsed_s, *times_ms, *sizes, audio_s, *memory))
            meter.poll()
            bar.update()
        meter.poll(last=True)
    unused = [] if device.is_gpu else ["to_device_ms", "to_host_ms", "gpu_mb"]
    if not audio_length:
        unused.append("audio_s")
    columns = zip(_COLUMNS, np.frombuffer(records).reshape(-1, len(_COLUMNS)).T, strict=True)
    return {name: values for name, values in columns if name not in unused}, meter.share
