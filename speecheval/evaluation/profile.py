"""Profile the network of an evaluation, on batches of its own corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from torch import Tensor

from speecheval.batching.plan import Batch
from speecheval.evaluation.pipeline import Loader, run_pass
from speecheval.evaluation.recognizers.base import Recognizer
from speecheval.profiling.operators import OperatorProfile
from speecheval.profiling.profilers import profile_runtime
from speecheval.runtimes.base import Runtime

MAX_BATCHES = 8


class _Recorder:
    """A runtime that keeps a copy of what it is fed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.batches: list[Mapping[str, Tensor]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runtime, name)

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        self.batches.append({name: tensor.clone() for name, tensor in inputs.items()})
        return self._runtime(inputs)


def profile_pass(recognizer: Recognizer, batches: Sequence[Batch], load: Loader) -> OperatorProfile:
    """Profile a few batches that span the corpus's lengths. Call it after the timed passes."""
    by_size = sorted(batches, key=lambda batch: batch.size * batch.frames)
    count = min(MAX_BATCHES, len(by_size))
    chosen = [by_size[(2 * i + 1) * len(by_size) // (2 * count)] for i in range(count)]
    setup = recognizer.setup
    recorder = _Recorder(setup.runtime)
    recognizer.setup = replace(setup, runtime=cast(Runtime, recorder))
    try:
        run_pass(chosen, load, recognizer, "Profiling")
    finally:
        recognizer.setup = setup
    if not recorder.batches:
        return OperatorProfile.of([], 0, "[]")
    return profile_runtime(setup.runtime, setup.device, recorder.batches)
