"""Any function from waveforms to texts, such as another library's recognizer or a service."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from speecheval.architectures.model import SpeechModel

if TYPE_CHECKING:
    from speecheval.architectures.decoding import Decoding
    from speecheval.architectures.recognizer import Recognizer
    from speecheval.batching.padding import Padding
    from speecheval.features.config import FeatureChoice
    from speecheval.runtimes.base import Backend, Target

Transcribe = Callable[[list[np.ndarray]], Iterable[str]]


@dataclass(frozen=True)
class FunctionModel(SpeechModel):
    """A model that is just a function. `create` returns the function, and may be slow."""

    path: str
    digest: str | None
    create: Callable[[], Transcribe]

    uses_runtime = False
    why_no_network = "is a function"

    @property
    def sample_rate(self) -> int:
        return 16000

    def load(self, features: FeatureChoice) -> Self:
        """Return this model, which also serves as its own `ModelSource`."""
        return self

    def open(
        self,
        backend: Backend | None,
        target: Target,
        decoding: Decoding,
        *,
        padding: Padding,
        batch_size: int,
    ) -> Recognizer:
        from speecheval.architectures.function.recognizer import FunctionRecognizer

        return FunctionRecognizer(self)
