"""Profile the networks of an evaluation, on batches of its own corpus."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from torch import Tensor

from speecheval.architectures.base import ENCODER
from speecheval.architectures.recognizer import NetworkRecognizer, Recognizer
from speecheval.batching.plan import Batch
from speecheval.runtimes.profiling.operators import OperatorProfile
from speecheval.runtimes.profiling.profilers import profile_runtime

MAX_BATCHES = 8


def profile_batches(
    recognizer: Recognizer, batches: Sequence[Batch], transcribe: Callable[..., Iterable[object]]
) -> dict[str, str]:
    """Profile a few batches that span the corpus's lengths, after the timed passes.

    Return the files. A decoder's networks have theirs under their own names, and in profile.txt.
    """
    assert isinstance(recognizer, NetworkRecognizer)
    by_size = sorted(batches, key=lambda batch: batch.size * batch.frames)
    count = min(MAX_BATCHES, len(by_size))
    chosen = {i: by_size[(2 * i + 1) * len(by_size) // (2 * count)] for i in range(count)}
    fed: dict[str, list[Mapping[str, Tensor]]] = defaultdict(list)

    def keep(batch: Batch, inputs: Mapping[str, Tensor], encoded: object) -> None:
        fed[ENCODER].append({name: tensor.clone() for name, tensor in inputs.items()})
        for name in recognizer.runtimes.keys() - {ENCODER}:
            fed[name].append(recognizer.step_inputs(batch))

    list(transcribe(chosen, observe=keep))
    if not fed:
        return OperatorProfile.of([], 0, "[]").files()
    files = profile_runtime(recognizer.encoder, recognizer.device, fed[ENCODER]).files()
    for name, runtime in recognizer.runtimes.items():
        if name != ENCODER:
            own = profile_runtime(runtime, recognizer.device, fed[name]).files()
            files["profile.txt"] += f"\nOne step of the {name}. {own.pop('profile.txt')}"
            files |= {f"{name}-{file}": text for file, text in own.items()}
    return files
