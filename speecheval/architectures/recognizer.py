"""What the evaluator asks of a model under a runtime, and what the networks' recognizers share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.base import ENCODER, ModelSpec
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.input_layout import InputLayout
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, SpeechFinder
from speecheval.errors import SpeechevalError
from speecheval.features.front_end import FrontEnd
from speecheval.io.files import compute_digest
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import Runtime, RuntimeLabel
from speecheval.runtimes.devices import Device

# Zero-padded values whose last axis is time, and each row's length. Both are on the device.
Padded = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Decoding:
    """A batch whose work on the device is queued. Once that is done, `finish` gives its text.

    Of the `frames_fed` to the encoder, `frames_real` were speech.
    """

    finish: Callable[[], Sequence[Hypothesis]]
    frames_fed: int
    frames_real: int


class Recognizer(Protocol):
    """The stages of a batch, in order. `decoder` names, for the row, what gives the text."""

    @property
    def label(self) -> RuntimeLabel: ...

    @property
    def decoder(self) -> str | None: ...

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        """Batch utterances, given as id and samples at the model's rate."""

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Any: ...

    def features(self, audio: Any) -> Any: ...

    def pad(self, batch: Batch, features: Any) -> Any: ...

    def encode(self, inputs: Any) -> Any: ...

    def decode(
        self, batch: Batch, audio: Any, features: Any, encoded: Any, clock: StageClock
    ) -> Decoding: ...

    def warm_up_key(self, batch: Batch) -> Hashable:
        """Return a value shared by all the batches that one of them warms up."""


class NetworkRecognizer:
    """The stages up to the encoder's output, which are the same for every decoder."""

    def __init__(self, spec: ModelSpec, runtimes: Mapping[str, Runtime], device: Device) -> None:
        self.spec, self.encoder, self.device = spec, runtimes[ENCODER], device
        self.runtimes, self.label = runtimes, self.encoder.label
        if runtimes.keys() != {ENCODER} and self.label.engine_hash:
            engines = compute_digest([each.label.engine_hash for each in runtimes.values()])
            self.label = replace(self.label, engine_hash=engines)
        self.input_layout = InputLayout.of(self.encoder.inputs, spec.front_end, spec.layout)
        self.shape_rules = ShapeRules(
            spec.front_end.sample_rate, spec.front_end.rule, spec.rule,
            self.input_layout.bounds(self.encoder.profiles),
        )  # fmt: skip
        self._front_end = FrontEnd(spec.front_end, device.place)

    def padded_samples(self, batch: Batch) -> int:
        """On a GPU the waveforms follow the batch's shape, as cuFFT plans for each new length."""
        longest = max(chunk.samples for chunk in batch.chunks)
        return self.shape_rules.to_input.longest(batch.frames) if self.device.is_gpu else longest

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Padded:
        with clock.stage("pad"):
            shape = (len(waveforms), self.padded_samples(batch))
            samples = device.host_buffer("waveforms", shape, torch.float32)
            lengths = device.host_buffer("lengths", shape[:1], torch.int64)
            for row, waveform in zip(samples.numpy(), waveforms, strict=True):
                row[: len(waveform)], row[len(waveform) :] = waveform, 0
            lengths.numpy()[:] = [len(waveform) for waveform in waveforms]
        with clock.stage("to_device"):
            return device.upload(samples), device.upload(lengths)

    def features(self, audio: Padded) -> Padded:
        return self._front_end(*audio)

    def pad(self, batch: Batch, features: Padded) -> Mapping[str, Tensor]:
        return self.input_layout.tensors(*features, batch.size, batch.frames)

    def encode(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        return self.encoder(inputs)

    def warm_up_key(self, batch: Batch) -> Hashable:
        if self.device.is_gpu:
            return len(batch.chunks), self.padded_samples(batch), batch.size, batch.frames
        return self.encoder.warm_up_key(self.input_layout.shapes(batch.size, batch.frames))

    def step_inputs(self, batch: Batch) -> Mapping[str, Tensor]:
        """Return inputs for one step of any networks besides the encoder, to profile them."""
        return {}

    def not_finite(self, names: Sequence[str]) -> "NotFiniteError":
        overflows = self.label.precision == "fp16"
        return NotFiniteError(
            f"The network gave NaN or infinite values for {', '.join(dict.fromkeys(names))}. "
            + ("fp16 may have overflowed: try bf16 or fp32." if overflows else "Check its weights.")
        )


class NotFiniteError(SpeechevalError):
    """A network's output holds NaN or infinity."""
