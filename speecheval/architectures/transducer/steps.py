"""A transducer's predictor and joint: which tensor is which, and their state during a search.

Tensors are told apart by type and order, as every exporter names them otherwise. The predictor
takes tokens, perhaps their length, and any states; it gives a prediction and the new states. The
joint takes a frame and the prediction. NeMo exports both as one network, which takes a frame in
the place of giving a prediction.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from speecheval.errors import RequestError
from speecheval.tensors import Profile, Shape, ShapeRange, TensorSpec

PREDICTOR, JOINT, FUSED = "predictor", "joint", "decoder_joint"


class Tensors(Protocol):
    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def outputs(self) -> Sequence[TensorSpec]: ...


class Loaded(Tensors, Protocol):
    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]: ...


@dataclass(frozen=True)
class StepLayout:
    """`prediction` is the joint's input, and None where one network does both steps."""

    tokens: TensorSpec
    lengths: tuple[TensorSpec, ...]
    states: tuple[TensorSpec, ...]
    frame: TensorSpec
    prediction: TensorSpec | None
    logits: TensorSpec

    @classmethod
    def of(cls, networks: Mapping[str, Tensors]) -> "StepLayout":
        fused = FUSED in networks
        predictor, joint = (networks[FUSED if fused else name] for name in (PREDICTOR, JOINT))
        tokens = [s for s in predictor.inputs if not s.is_float and len(s.shape) == 2]
        lengths = [s for s in predictor.inputs if not s.is_float and len(s.shape) == 1]
        states = _floats(predictor.inputs)[fused:]
        operands = _floats(joint.inputs)[:1] if fused else list(joint.inputs)
        if not (
            len(tokens) == 1
            and len(predictor.inputs) == 1 + len(lengths) + len(states) + fused
            and len(_floats(predictor.outputs)) == 1 + len(states)
            and all(
                len(s.shape) == 3 and type(s.shape[0]) is type(s.shape[2]) is int for s in states
            )
            and (states or isinstance(tokens[0].shape[1], int))
            and len(_floats(operands)) == len(operands) == 2 - fused
            and all(len(s.shape) in (2, 3) and isinstance(s.shape[1], int) for s in operands)
            and _floats(joint.outputs)
        ):
            inputs = {spec: None for each in (predictor, joint) for spec in each.inputs}
            raise RequestError(
                "This is no transducer as NeMo, sherpa-onnx or icefall export it: its predictor "
                f"and joint take {', '.join(map(str, inputs))}."
            )
        prediction, logits = None if fused else operands[1], _floats(joint.outputs)[0]
        return cls(tokens[0], tuple(lengths), tuple(states), operands[0], prediction, logits)

    @property
    def fixed_batch_size(self) -> int | None:
        specs = (self.tokens, self.frame, *self.states)
        sizes = (spec.shape[spec in self.states] for spec in specs)
        return next((size for size in sizes if isinstance(size, int)), None)

    @property
    def width(self) -> int:
        return int(self.frame.shape[1])

    @property
    def frames_last(self) -> bool:
        """Tell whether the encoder gives `[batch, width, frames]`, as NeMo's does."""
        return len(self.frame.shape) == 3

    def shape(self, spec: TensorSpec, batch_size: int) -> Shape:
        """A state is `[layers, batch, width]`. Any other free size is time, and so is 1."""
        sizes = [size if isinstance(size, int) else 1 for size in spec.shape]
        sizes[spec.name in [each.name for each in self.states]] = batch_size
        return tuple(sizes)

    def profile(self, network: Tensors, batch_size: int) -> Profile:
        low, high = self.fixed_batch_size or 1, self.fixed_batch_size or batch_size
        return {
            spec.name: ShapeRange(*(self.shape(spec, size) for size in (low, high, high)))
            for spec in network.inputs
        }


def _floats(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    return [spec for spec in specs if spec.is_float]


class NetworkSteps:
    """The search's `Steps`. A runtime may overwrite its outputs, so each is copied to stay."""

    def __init__(
        self, networks: Mapping[str, Loaded], blank: int, batch_size: int, place: torch.device
    ) -> None:
        self.batch_size, self._blank = batch_size, blank
        self._layout = layout = StepLayout.of(networks)
        self._predictor, self._joint = (
            networks.get(FUSED) or networks[n] for n in (PREDICTOR, JOINT)
        )
        self._results = [spec.name for spec in _floats(self._predictor.outputs)]
        self.inputs = {
            spec.name: torch.ones(
                layout.shape(spec, batch_size), dtype=getattr(torch, spec.dtype), device=place
            )
            for spec in (*self._predictor.inputs, *self._joint.inputs)
        }
        self._tokens = self.inputs[layout.tokens.name]
        self._states = [self.inputs[spec.name] for spec in layout.states]
        self._next_states = [] if layout.prediction else [each.clone() for each in self._states]

    def reset(self) -> None:
        for state in (*self._states, *self._next_states):
            state.zero_()
        # A stateless predictor sees the last few tokens, and takes -1 for none.
        self._tokens.fill_(-1)
        self.advance(torch.full_like(self._tokens[:, 0], self._blank))

    def logits(self, frames: Tensor) -> Tensor:
        frame = self.inputs[self._layout.frame.name]
        frame.copy_(frames.view(frame.shape))
        outputs = self._joint(self.inputs)
        for state, name in zip(self._next_states, self._results[1:], strict=False):
            state.copy_(outputs[name])
        return outputs[self._layout.logits.name].reshape(self.batch_size, -1)

    def advance(self, tokens: Tensor) -> None:
        self._tokens.copy_(torch.cat([self._tokens[:, 1:], tokens[:, None]], 1))
        kept, new = self._states, self._next_states
        if prediction := self._layout.prediction:
            outputs = self._predictor(self.inputs)
            kept = [self.inputs[prediction.name], *kept]
            new = [outputs[name] for name in self._results]
        for tensor, value in zip(kept, new, strict=True):
            tensor.copy_(value)
