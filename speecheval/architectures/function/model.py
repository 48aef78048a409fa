"""Any function from waveforms to texts, such as another library's recognizer or a service.

Importing this module does not import torch, so a job's keys can be checked quickly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from speecheval.architectures.decoding import Decoding
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.recognizer import PendingBatch, Recognize, Recognizer
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, SpeechFinder, build_plan
from speecheval.errors import RequestError
from speecheval.features.config import FeatureChoice
from speecheval.lengths import LengthRule
from speecheval.measure.clock import StageClock

if TYPE_CHECKING:
    from speecheval.runtimes.base import Backend, Target
    from speecheval.runtimes.devices import Device

_NO_LIMIT_S = 1e9
Transcribe = Callable[[list[np.ndarray]], Iterable[str]]


@dataclass(frozen=True)
class FunctionModel(SpeechModel):
    """A model that is just a function. Calling `create` builds the function, and may take long."""

    path: str
    digest: str | None
    create: Callable[[], Transcribe]

    uses_runtime = False
    why_no_network = "is a function"
    sample_rate = 16000

    def load(self, features: FeatureChoice) -> Self:
        """Return `self`, because a function has no checkpoint to read."""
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
        return FunctionRecognizer(self)


class FunctionRecognizer(Recognizer):
    """Calls the function on each batch, and times the whole call as `infer`."""

    def __init__(self, model: FunctionModel) -> None:
        from speecheval.runtimes.base import RuntimeLabel

        self.label = RuntimeLabel("", None)
        self._model = model
        self._transcribe = model.create()

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """Batch the utterances without splitting any, unless `padding.overflow` asks for that."""
        if padding.overflow == "auto":
            padding = replace(padding, max_seconds=_NO_LIMIT_S)
        unpadded = replace(padding, name="longest", round_lengths=False)
        rules = ShapeRules(self._model.sample_rate, LengthRule(), LengthRule())
        return replace(build_plan(lengths, unpadded, batch_size, rules, find_speech), padding=None)

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Recognize:
        return partial(self._recognize, list(waveforms))

    def _recognize(self, waveforms: list[np.ndarray], clock: StageClock) -> PendingBatch:
        count = len(waveforms)  # The function might change the list.
        with clock.stage("infer"):
            texts = self._transcribe(waveforms)
            # A generator does its work only when it is read, which must happen within this stage.
            if isinstance(texts, Iterable) and not isinstance(texts, str | Mapping | set):
                texts = list(texts)
        is_list = isinstance(texts, list) and len(texts) == count
        if not (is_list and all(isinstance(text, str) for text in texts)):
            raise RequestError(
                f"{self._model.path} must return a list with one text for each waveform. "
                f"Given {count}, it returned {str(texts)[:200]!r} ({type(texts).__name__})."
            )
        return PendingBatch(lambda: [Hypothesis(" ".join(text.split())) for text in texts])
