"""The recognizer of a function. The whole call is timed as `infer`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from speecheval.architectures.function.model import FunctionModel
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import PendingBatch, Recognize, Recognizer
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, SpeechFinder, build_plan
from speecheval.errors import RequestError
from speecheval.lengths import LengthRule
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import RuntimeLabel
from speecheval.runtimes.devices import Device

_NO_LIMIT_S = 1e9


class FunctionRecognizer(Recognizer):
    label = RuntimeLabel("", None)

    def __init__(self, model: FunctionModel) -> None:
        self._model = model
        self._transcribe = model.create()

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """Give the function every utterance whole, unless `padding.overflow` says to split it."""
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
