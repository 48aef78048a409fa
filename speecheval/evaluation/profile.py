"""`profile=true`: profile a model's networks on batches of the corpus being evaluated."""

from collections.abc import Sequence

from speecheval.architectures.recognizer import RunsNetworks
from speecheval.architectures.spec import ENCODER
from speecheval.batching.plan import Batch
from speecheval.batching.prefetch import Loader
from speecheval.runtimes.devices import Device
from speecheval.runtimes.profiling.operators import OperatorProfile
from speecheval.runtimes.profiling.profilers import profile_runtime

MAX_BATCHES = 8


def profile_batches(
    recognizer: RunsNetworks, device: Device, batches: Sequence[Batch], load: Loader
) -> dict[str, str]:
    """Profile a few batches of different sizes, and return the reports' contents by file name.

    profile.txt covers all the model's networks. Each other file covers one network. The encoder's
    file names have no prefix, and the other networks' have a prefix such as `joint-`.
    """
    if not batches:
        return OperatorProfile.of([], 0, "[]").files()
    by_size = sorted(batches, key=lambda batch: batch.size * batch.frames)
    count = min(MAX_BATCHES, len(by_size))
    chosen = [by_size[(2 * i + 1) * len(by_size) // (2 * count)] for i in range(count)]
    inputs = [recognizer.network_inputs(batch, list(map(load, batch.chunks))) for batch in chosen]

    def profile(name: str) -> dict[str, str]:
        calls = [each[name] for each in inputs]
        return profile_runtime(recognizer.runtimes[name], device, calls).files()

    files = profile(ENCODER)
    for name in recognizer.runtimes:
        if name != ENCODER:
            step_files = profile(name)
            files["profile.txt"] += f"\nOne step of the {name}. {step_files.pop('profile.txt')}"
            files |= {f"{name}-{file}": text for file, text in step_files.items()}
    return files
