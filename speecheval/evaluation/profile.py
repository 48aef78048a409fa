"""Profile the encoder of an evaluation, on batches of its own corpus."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from torch import Tensor

from speecheval.batching.plan import Batch
from speecheval.evaluation.recognizers.base import NetworkRecognizer, Recognizer
from speecheval.profiling.operators import OperatorProfile
from speecheval.profiling.profilers import profile_runtime

MAX_BATCHES = 8


def profile_batches(
    recognizer: Recognizer, batches: Sequence[Batch], transcribe: Callable[..., Iterable[object]]
) -> OperatorProfile:
    """Profile a few batches that span the corpus's lengths. Call it after the timed passes."""
    assert isinstance(recognizer, NetworkRecognizer)
    by_size = sorted(batches, key=lambda batch: batch.size * batch.frames)
    count = min(MAX_BATCHES, len(by_size))
    chosen = {i: by_size[(2 * i + 1) * len(by_size) // (2 * count)] for i in range(count)}
    fed: list[Mapping[str, Tensor]] = []

    def keep(batch: Batch, inputs: Mapping[str, Tensor], encoded: object) -> None:
        fed.append({name: tensor.clone() for name, tensor in inputs.items()})

    list(transcribe(chosen, observe=keep))
    if not fed:
        return OperatorProfile.of([], 0, "[]")
    return profile_runtime(recognizer.encoder, recognizer.device, fed)
