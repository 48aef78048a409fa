"""Inputs with PyTorch's fp32 output for them, to hold a GPU's output against."""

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
    """`inputs` begin with the signal. `frames` counts the output frames of each row's speech.

    `paddable` says that the signal can be padded without a change to those frames. `output` has
    its frames first. `counts` are any further outputs, which hold a whole number for each row.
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
        """Return this reference at a length within the bounds, padded if need be and if it may."""
        time = self.shape[-1]
        if time > bounds.max[-1] or (time < bounds.min[-1] and not self.paddable):
            return None
        return self.resized((*self.shape[:-1], max(time, bounds.min[-1])))

    def resized(self, shape: Shape) -> "Reference":
        """Repeat the rows to fill this batch size, and pad the signal to the other sizes."""
        rows = np.arange(shape[0]) % self.shape[0]
        (name, signal), *others = ((name, array[rows]) for name, array in self.inputs.items())
        spare = [(0, new - old) for old, new in zip(signal.shape, shape, strict=True)]
        padded = np.pad(signal, spare)
        inputs, counts = (
            {name: padded, **dict(others)},
            {k: v[rows] for k, v in self.counts.items()},
        )
        return replace(self, inputs=inputs, frames=self.frames[rows], counts=counts)

    def error(self, output: np.ndarray) -> float:
        """Return the worst row's mean error in a frame, as a share of the reference's spread.

        A frame's error is its root mean square. The worst tenth of the frames is left out, as a
        network can magnify rounding at an odd frame. NaN or infinity in any frame counts.
        """
        errors = []
        for row, frames in enumerate(self.frames):
            expected = self.output[row % len(self.output), :frames]
            # A token that the network rules out for good is at -inf, on a GPU as well.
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
            path, allow_pickle=False, output=self.output, frames=self.frames,
            paddable=self.paddable, **inputs, **counts,
        )  # fmt: skip

    @classmethod
    def load(cls, path: Path) -> "Reference":
        try:
            with np.load(path) as stored:
                inputs, counts = (
                    {k.removeprefix(kind): stored[k] for k in stored if k.startswith(kind)}
                    for kind in (_INPUT, _COUNT)
                )
                paddable = bool(stored["paddable"])
                return cls(inputs, stored["output"], stored["frames"], paddable, counts)
        except Exception as error:  # A damaged archive can fail in any way.
            raise RequestError(f"{path} is damaged: {first_line(error)}") from error


def as_arrays(result: Tensor | tuple[Tensor, ...]) -> list[np.ndarray]:
    return [each.numpy() for each in (result if isinstance(result, tuple) else (result,))]


def with_frames_first(output: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """A transducer's encoder gives `[batch, width, frames]`."""
    is_last = [type(size) for size in spec.shape[1:]] == [int, str]
    return output.swapaxes(1, 2) if is_last else output


def compute_reference(
    module: nn.Module, specs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], signal: Tensor
) -> Reference:
    """Run a module from (signal, any length): on one full row, and shorter ones after it.

    Time is the signal's last axis.
    """
    batch_size, time = len(signal), signal.shape[-1]
    lengths = torch.full((batch_size,), time)
    if specs[1:]:
        lengths[1:] -= time // 4
    for row, length in zip(signal, lengths, strict=True):
        row[..., length:] = 0
    inputs = dict(zip((spec.name for spec in specs), (signal, lengths), strict=False))
    with torch.no_grad():
        output, *others = as_arrays(module(*inputs.values()))
    output = with_frames_first(output, outputs[0])
    counts = dict(zip((spec.name for spec in outputs[1:]), others, strict=False))
    # The frame at the edge may be speech or padding, by the network's own rounding.
    frames = np.maximum(1, output.shape[1] * lengths.numpy() // time - (lengths < time).numpy())
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    return Reference(arrays, output, frames, counts=counts)
