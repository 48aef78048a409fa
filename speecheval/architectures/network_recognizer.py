"""The steps that every `NetworkModel` shares, from waveforms to the encoder's output."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.input_layout import InputLayout
from speecheval.architectures.recognizer import PendingBatch, Recognize, Recognizer
from speecheval.architectures.spec import ENCODER, ModelSpec
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan, ShapeRules, SpeechFinder
from speecheval.batching.planner import build_plan
from speecheval.export.network import Network
from speecheval.features.front_end import FrontEnd
from speecheval.io.files import compute_digest
from speecheval.measure.clock import StageClock
from speecheval.runtimes.base import Backend, Runtime, Target, implementation_of
from speecheval.runtimes.check import check_outputs
from speecheval.runtimes.devices import Device

# Zero-padded values whose last axis is time, and each row's length. Both are on the device.
Padded = tuple[Tensor, Tensor]
Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class LoadedNetworks:
    """A model's networks, loaded and ready to run. Closing `resources` frees them."""

    spec: ModelSpec
    networks: Mapping[str, Network]
    targets: Mapping[str, Target]
    runtimes: Mapping[str, Runtime]
    backend: Backend
    padding: Padding
    batch_size: int
    resources: ExitStack

    @property
    def device(self) -> Device:
        return self.targets[ENCODER].device


class NetworkRecognizer(Recognizer):
    """Pads and uploads the audio, computes features and runs the encoder. A subclass decodes."""

    def __init__(self, loaded: LoadedNetworks) -> None:
        self._loaded = loaded
        self.spec = spec = loaded.spec
        self.device = loaded.device
        self.runtimes = runtimes = loaded.runtimes
        self.encoder = runtimes[ENCODER]
        self.label = self.encoder.label
        if len(runtimes) > 1 and self.label.engine_hash:
            engines = compute_digest([runtime.label.engine_hash for runtime in runtimes.values()])
            self.label = replace(self.label, engine_hash=engines)
        self.implementation = implementation_of(loaded.networks[ENCODER], loaded.backend)
        self.network_precisions = " ".join(
            f"{name}={runtime.label.precision or 'unknown'}" for name, runtime in runtimes.items()
        )
        self.input_layout = InputLayout.of(self.encoder.inputs, spec.front_end, spec.layout)
        self.shape_rules = ShapeRules(
            sample_rate=spec.front_end.sample_rate,
            to_input=spec.front_end.rule,
            to_output=spec.rule,
            bounds=self.input_layout.bounds(self.encoder.profiles),
        )
        self._front_end = FrontEnd(spec.front_end, self.device.place)

    @abstractmethod
    def recognize(self, batch: Batch, audio: Padded, clock: StageClock) -> PendingBatch:
        """Encode and decode a batch whose waveforms are on the device."""

    def plan(
        self,
        lengths: Mapping[str, int],
        padding: Padding,
        batch_size: int,
        find_speech: SpeechFinder | None = None,
    ) -> Plan:
        return build_plan(lengths, padding, batch_size, self.shape_rules, find_speech)

    def upload(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Recognize:
        return partial(self.recognize, batch, self.upload_audio(batch, waveforms, device, clock))

    def encode(self, batch: Batch, audio: Padded, clock: StageClock) -> Tensors:
        """Compute features, pad them and run the encoder, timing each stage. Return its outputs."""
        with clock.stage("features"):
            features = self.features(audio)
        with clock.stage("pad"):
            inputs = self.encoder_inputs(batch, features)
        with clock.stage("infer"):
            return self.encoder(inputs)

    def reuse_encoder(self, key: str) -> None:
        from speecheval.architectures.stored_encoder import StoredEncoder

        self.encoder = StoredEncoder(self.encoder, key, self.device.place)

    def encode_waveforms(self, batch: Batch, waveforms: Sequence[np.ndarray]) -> Tensors:
        """Return the encoder's outputs for a batch, without timing it."""
        clock = StageClock(self.device)
        return self.encode(batch, self.upload_audio(batch, waveforms, self.device, clock), clock)

    def features(self, audio: Padded) -> Padded:
        return self._front_end(*audio)

    def encoder_inputs(self, batch: Batch, features: Padded) -> Tensors:
        return self.input_layout.tensors(*features, batch.size, batch.frames)

    def step_inputs(self, batch: Batch) -> Tensors:
        """Return sample inputs for profiling the decoding networks, such as a predictor."""
        return {}

    def network_inputs(
        self, batch: Batch, waveforms: Sequence[np.ndarray]
    ) -> Mapping[str, Tensors]:
        audio = self.upload_audio(batch, waveforms, self.device, StageClock(self.device))
        inputs = self.encoder_inputs(batch, self.features(audio))
        # The next batch will reuse the buffers that these tensors are in.
        copies = {name: tensor.clone() for name, tensor in inputs.items()}
        steps = {name: self.step_inputs(batch) for name in self.runtimes if name != ENCODER}
        return {ENCODER: copies, **steps}

    def frame_counts(self, batch: Batch) -> list[int]:
        """Return the number of encoder output frames for each item of a batch, without padding."""
        rule = self.spec.rule_from_samples
        return [rule(chunk.samples) for chunk in batch.chunks]

    def pending(self, batch: Batch, finish: Callable[[], Sequence[Hypothesis]]) -> PendingBatch:
        """Wrap `finish` in a `PendingBatch`, with the batch's padded and real frame counts."""
        frames_real = sum(self.shape_rules.to_input(chunk.samples) for chunk in batch.chunks)
        return PendingBatch(finish, batch.size * batch.frames, frames_real)

    def padded_samples(self, batch: Batch) -> int:
        """Return the length to which a batch's waveforms are padded."""
        if self.device.is_gpu:
            # cuFFT makes a plan for each new length, so use only the lengths of the batch plan.
            return self.shape_rules.to_input.longest(batch.frames)
        return max(chunk.samples for chunk in batch.chunks)

    def warm_up_key(self, batch: Batch) -> Hashable:
        if self.device.is_gpu:
            return len(batch.chunks), self.padded_samples(batch), batch.size, batch.frames
        return self.encoder.warm_up_key(self.input_layout.shapes(batch.size, batch.frames))

    def check_outputs(self) -> list[float]:
        errors = []
        for name, runtime in self.runtimes.items():
            errors += check_outputs(
                runtime, self._loaded.networks[name], self._loaded.targets[name]
            )
        return errors

    def close(self) -> None:
        self._loaded.resources.close()

    def upload_audio(
        self, batch: Batch, waveforms: Sequence[np.ndarray], device: Device, clock: StageClock
    ) -> Padded:
        with clock.stage("pad"):
            shape = (len(waveforms), self.padded_samples(batch))
            samples = device.host_buffer("waveforms", shape, torch.float32)
            lengths = device.host_buffer("lengths", shape[:1], torch.int64)
            for row, waveform in zip(samples.numpy(), waveforms, strict=True):
                row[: len(waveform)] = waveform
                row[len(waveform) :] = 0
            lengths.numpy()[:] = [len(waveform) for waveform in waveforms]
        with clock.stage("to_device"):
            return device.upload(samples), device.upload(lengths)
