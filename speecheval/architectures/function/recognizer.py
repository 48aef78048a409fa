"""A function from waveforms to texts. Its whole call is the `infer` stage."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from speecheval.architectures.function.model import FunctionModel
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import Decoding
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, SpeechFinder, build_plan
from speecheval.errors import RequestError
from speecheval.lengths import LengthRule
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import RuntimeLabel
from speecheval.runtimes.devices import Device

_Waveforms = list[np.ndarray]
_NO_LIMIT_S = 1e9


class FunctionRecognizer:
    decoder = None
    label = RuntimeLabel("", None)

    def __init__(self, model: FunctionModel) -> None:
        self._model, self._transcribe = model, model.create()

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """Give the function every utterance whole, unless `padding.overflow` says otherwise."""
        if padding.overflow == "auto":
            padding = replace(padding, max_seconds=_NO_LIMIT_S)
        unpadded = replace(padding, name="longest", round_lengths=False)
        rules = ShapeRules(self._model.sample_rate, LengthRule(), LengthRule())
        return replace(build_plan(lengths, unpadded, batch_size, rules, find_speech), padding=None)

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> _Waveforms:
        return list(waveforms)

    def features(self, audio: _Waveforms) -> _Waveforms:
        return audio

    def pad(self, batch: Batch, features: _Waveforms) -> _Waveforms:
        return features

    def encode(self, inputs: _Waveforms) -> Any:
        texts = self._transcribe(inputs)
        # A generator does its work only as it is read, which has to be inside this stage.
        in_order = isinstance(texts, Iterable) and not isinstance(texts, str | Mapping | set)
        return list(texts) if in_order else texts

    def decode(
        self, batch: Batch, audio: Any, features: Any, encoded: Any, clock: StageClock
    ) -> Decoding:
        count = len(batch.chunks)
        if not (
            isinstance(encoded, list)
            and len(encoded) == count
            and all(isinstance(text, str) for text in encoded)
        ):
            raise RequestError(
                f"{self._model.path} must return a list with one text for each waveform. "
                f"Given {count}, it returned {str(encoded)[:200]!r} ({type(encoded).__name__})."
            )
        return Decoding(lambda: [Hypothesis(" ".join(text.split())) for text in encoded], 0, 0)

    def warm_up_key(self, batch: Batch) -> Hashable:
        return None
