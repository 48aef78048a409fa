"""A speech-to-text model of transformers that runs through its own processor and `generate`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from speecheval.architectures.model import SpeechModel
from speecheval.architectures.pretrained import Pretrained

if TYPE_CHECKING:
    from speecheval.architectures.decoding import Decoding
    from speecheval.architectures.recognizer import Recognizer
    from speecheval.batching.padding import Padding
    from speecheval.runtimes.base import Backend, Target


@dataclass(frozen=True, kw_only=True)
class GenerativeModel(SpeechModel):
    """A generative checkpoint, with the name of the transformers class that loads it."""

    path: str
    digest: str
    revision: str | None
    checkpoint: Pretrained
    auto_class: str
    processor_rate: int
    language: str | None
    prompt: str | None

    why_no_network = "runs only through generate"

    @property
    def sample_rate(self) -> int:
        return self.processor_rate

    def open(
        self,
        backend: Backend | None,
        target: Target,
        decoding: Decoding,
        *,
        padding: Padding,
        batch_size: int,
    ) -> Recognizer:
        from speecheval.architectures.generative.recognizer import GenerativeRecognizer

        return GenerativeRecognizer(self, backend, target)
