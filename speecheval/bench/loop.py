"""The first inference, the warm-up, and the timed iterations."""

import time
from array import array
from collections.abc import Mapping
from itertools import count

import numpy as np

from speecheval.bench.audio import AudioLength
from speecheval.bench.options import Options
from speecheval.bench.runner import Inference, Runner
from speecheval.bench.workload import Workload
from speecheval.console import progress
from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.measure.memory import BYTES_PER_MB, rss_mb

# A column for each of these, with an entry for each timed iteration.
Series = Mapping[str, np.ndarray]
_COLUMNS = (
    "elapsed_s", "latency_ms", "to_device_ms", "to_host_ms", "input_size", "output_size",
    "audio_s", "rss_mb", "gpu_mb",
)  # fmt: skip

# Reading the memory between all the runs of a tiny graph would cool its caches.
_MEMORY_EVERY_S = 0.002


def first_inference(runner: Runner, workload: Workload) -> Inference:
    """Run the largest case. A graph that fails here has been given what it cannot take."""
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
    runner: Runner, workload: Workload, options: Options, audio_length: AudioLength | None
) -> tuple[Series, float | None]:
    """Return the series and the contention. Inputs are made and memory is read off the clock."""
    device, records = runner.target.device, array("d")
    memory, memory_read_s = (0.0, 0.0), -1.0
    with progress("Timing", total=options.iterations) as bar:
        started, meter = time.perf_counter(), device.contention_meter()
        for done in count():
            elapsed_s = time.perf_counter() - started
            if not options.allows(done, elapsed_s):
                break
            # Drawn shapes go on from the warm-up's, so that each is as new as it is in service.
            arrays = workload.case(options.warmup + 1 + done)
            outputs, infer_s, to_device_s, to_host_s = runner.infer(arrays)
            sizes = sum(a.size for a in arrays.values()), sum(t.numel() for t in outputs.values())
            audio_s = audio_length(arrays, outputs) if audio_length else 0.0
            del outputs
            if elapsed_s - memory_read_s >= _MEMORY_EVERY_S:
                # These very records would pass for a leak in a run of a million iterations.
                own_mb = len(records) * records.itemsize / BYTES_PER_MB
                memory, memory_read_s = (rss_mb() - own_mb, device.watch_memory() or 0.0), elapsed_s
            times_ms = infer_s * 1000, to_device_s * 1000, to_host_s * 1000
            records.extend((elapsed_s, *times_ms, *sizes, audio_s, *memory))
            meter.poll()
            bar.update()
        meter.poll(last=True)
    unused = [] if device.is_gpu else ["to_device_ms", "to_host_ms", "gpu_mb"]
    unused += [] if audio_length else ["audio_s"]
    columns = zip(_COLUMNS, np.frombuffer(records).reshape(-1, len(_COLUMNS)).T, strict=True)
    return {name: values for name, values in columns if name not in unused}, meter.share
