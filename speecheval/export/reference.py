"""Reference outputs from PyTorch in fp32, and their inputs, for checking a GPU's output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from speecheval.errors import RequestError, first_line
from speecheval.tensors import Shape, ShapeRange, TensorSpec

REFERENCE_BATCH_SIZE = 2
_INPUT, _COUNT = "input:", "count:"


@dataclass(frozen=True)
class Reference:
    """A batch of test inputs, and PyTorch's output for it.

    - The first entry of `inputs` is the waveform or the features.
    - `output` is `[batch, frames, width]`.
    - `frames` is each utterance's number of output frames, without padding.
    - `paddable` is true if the input can be padded further without changing the valid frames.
    - `counts` holds the network's other outputs, such as lengths, with one integer per utterance.
    """

    inputs: Mapping[str, np.ndarray]
    output: np.ndarray
    frames: np.ndarray
    paddable: bool = False
    counts: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return next(iter(self.inputs.values())).shape

    def fitted(self, bounds: ShapeRange) -> "Reference | None":
        """Return this reference with its input padded in time to fit `bounds`.

        Return None if the input is too long, or is too short and may not be padded.
        """
        time = self.shape[-1]
        if time > bounds.max[-1] or (time < bounds.min[-1] and not self.paddable):
            return None
        return self.resized((*self.shape[:-1], max(time, bounds.min[-1])))

    def resized(self, shape: Shape) -> "Reference":
        """Return a copy whose input has this shape, by repeating utterances and zero-padding."""
        rows = np.arange(shape[0]) % self.shape[0]
        inputs = {name: array[rows] for name, array in self.inputs.items()}
        name, signal = next(iter(inputs.items()))
        margins = [(0, new - old) for old, new in zip(signal.shape, shape, strict=True)]
        inputs[name] = np.pad(signal, margins)
        counts = {name: array[rows] for name, array in self.counts.items()}
        return replace(self, inputs=inputs, frames=self.frames[rows], counts=counts)

    def error(self, output: np.ndarray) -> float:
        """Return how far `output` is from PyTorch's, for the worst utterance of the batch.

        An utterance's error is the mean of its frames' RMS differences, divided by the standard
        deviation of PyTorch's output. The worst 10% of frames are left out, because a network can
        magnify rounding at a few frames. A NaN or an infinity makes the error infinite.
        """
        errors = []
        for row, frames in enumerate(self.frames):
            expected = self.output[row % len(self.output), :frames]
            # A token that the network masks out is -inf in both outputs.
            compared = ~np.isneginf(expected)
            if output.shape[0] != len(self.frames) or output[row, :frames].shape != expected.shape:
                return np.inf
            difference = np.zeros(expected.shape)
            np.subtract(output[row, :frames], expected, out=difference, where=compared)
            by_frame = np.sort(np.sqrt(np.mean(difference**2, axis=1)))
            if not np.isfinite(by_frame).all():
                return np.inf
            kept = by_frame[: frames - frames // 10]
            errors.append(kept.mean() / max(expected[compared].std(), 1e-6))
        return float(np.max(errors))

    def save(self, path: Path) -> None:
        inputs = {_INPUT + name: array for name, array in self.inputs.items()}
        counts = {_COUNT + name: array for name, array in self.counts.items()}
        np.savez(
            path,
            allow_pickle=False,
            output=self.output,
            frames=self.frames,
            paddable=self.paddable,
            **inputs,
            **counts,
        )

    @classmethod
    def load(cls, path: Path) -> "Reference":
        try:
            with np.load(path) as stored:
                inputs, counts = (
                    {k.removeprefix(kind): stored[k] for k in stored if k.startswith(kind)}
                    for kind in (_INPUT, _COUNT)
                )
                paddable = bool(stored["paddable"])
                return cls(
                    inputs, stored["output"], stored["frames"], paddable=paddable, counts=counts
                )
        except Exception as error:  # A damaged archive can fail in any way.
            raise RequestError(f"{path} is damaged: {first_line(error)}") from error


def as_arrays(result: Tensor | tuple[Tensor, ...]) -> list[np.ndarray]:
    return [each.numpy() for each in (result if isinstance(result, tuple) else (result,))]


def with_frames_first(output: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """Return `output` as `[batch, frames, width]`, transposing it if its frames come last.

    For example, a transducer's encoder outputs `[batch, width, frames]`.
    """
    is_last = [type(size) for size in spec.shape[1:]] == [int, str]
    return output.swapaxes(1, 2) if is_last else output


def compute_reference(
    module: nn.Module,
    signal: Tensor,
    *,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
) -> Reference:
    """Run a module on a batch whose last axis is time, and return the inputs and the output.

    If the module takes lengths, every utterance but the first is shortened by a quarter, so that
    the batch contains padding.
    """
    batch_size, time = len(signal), signal.shape[-1]
    lengths = torch.full((batch_size,), time)
    if len(inputs) > 1:
        lengths[1:] -= time // 4
    for row, length in zip(signal, lengths, strict=True):
        row[..., length:] = 0
    tensors = dict(zip((spec.name for spec in inputs), (signal, lengths), strict=False))
    with torch.no_grad():
        output, *others = as_arrays(module(*tensors.values()))
    output = with_frames_first(output, outputs[0])
    counts = dict(zip((spec.name for spec in outputs[1:]), others, strict=False))
    # Leave out the last frame of a shortened row, which the network may count as padding.
    frames = np.maximum(1, output.shape[1] * lengths.numpy() // time - (lengths < time).numpy())
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return Reference(arrays, output, frames, counts=counts)
