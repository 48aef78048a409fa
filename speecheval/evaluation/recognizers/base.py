"""What the pipeline asks of a model under a runtime."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Plan
from speecheval.errors import SpeechevalError
from speecheval.measure.clock import StageClock
from speecheval.models.base import ModelSpec
from speecheval.runtimes.base import Runtime
from speecheval.runtimes.devices import Device


@dataclass(frozen=True)
class Setup:
    spec: ModelSpec
    runtime: Runtime
    device: Device


@dataclass(frozen=True)
class Hearing:
    """One batch's tokens, a row for each piece, and how many of the frames fed were speech."""

    tokens: Sequence[np.ndarray]
    frames_fed: int
    frames_real: int


class Recognizer(Protocol):
    """`decoder` names, for the row, what turns the network's output into text."""

    setup: Setup
    decoder: str

    def plan(self, lengths: Mapping[str, int], padding: Padding, batch_size: int) -> Plan:
        """Batch utterances, given as id and samples at the model's rate."""

    def hear(self, batch: Batch, waveforms: Sequence[np.ndarray], clock: StageClock) -> Hearing: ...

    def text(self, windows: Mapping[int, np.ndarray]) -> str:
        """Spell an utterance from the tokens of its pieces, keyed by their first sample."""

    def warm_up_key(self, batch: Batch) -> Hashable: ...


def upload_waveforms(
    waveforms: Sequence[np.ndarray], device: Device, clock: StageClock, at_least: int = 0
) -> tuple[Tensor, Tensor]:
    """Return zero-padded `[batch, samples]` and the lengths, both on the device."""
    with clock.stage("pad"):
        shape = (len(waveforms), max(at_least, *map(len, waveforms)))
        samples = device.host_buffer("waveforms", shape, torch.float32)
        lengths = device.host_buffer("lengths", shape[:1], torch.int64)
        for row, waveform in zip(samples.numpy(), waveforms, strict=True):
            row[: len(waveform)], row[len(waveform) :] = waveform, 0
        lengths.numpy()[:] = [len(waveform) for waveform in waveforms]
    with clock.stage("to_device"):
        return device.upload(samples), device.upload(lengths)


def not_finite(names: Sequence[str], setup: Setup) -> SpeechevalError:
    overflows = setup.runtime.label.precision == "fp16"
    return SpeechevalError(
        f"The network gave NaN or infinite values for {', '.join(dict.fromkeys(names))}. "
        + ("fp16 may have overflowed: try bf16 or fp32." if overflows else "Check its weights.")
    )
