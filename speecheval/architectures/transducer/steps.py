"""A transducer's predictor and joint: the role of each tensor, and their state during a search.

Every exporter names the tensors differently, so they are identified by dtype and order. The
predictor takes tokens, perhaps their length, and any states; it returns a prediction and the new
states. The joint takes an encoder frame and the prediction. NeMo exports both as one fused
network, which takes the frame first and returns logits instead of the prediction.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from speecheval.architectures.spec import SearchRules
from speecheval.architectures.steps import CallableNetwork, HasTensors
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.errors import RequestError
from speecheval.runtimes.abilities import OwnsThreads
from speecheval.runtimes.base import torch_threads
from speecheval.tensors import Profile, Shape, ShapeRange, TensorSpec

PREDICTOR, JOINT, FUSED = "predictor", "joint", "decoder_joint"
Step = Callable[[], None]


@dataclass(frozen=True)
class StepLayout:
    """The role of each tensor of a predictor and a joint.

    `prediction` is None if the predictor and the joint are fused into one network.
    """

    tokens: TensorSpec
    lengths: tuple[TensorSpec, ...]
    states: tuple[TensorSpec, ...]
    frame: TensorSpec
    prediction: TensorSpec | None
    logits: TensorSpec

    @classmethod
    def of(cls, networks: Mapping[str, HasTensors]) -> "StepLayout":
        is_fused = FUSED in networks
        if is_fused:
            predictor = joint = networks[FUSED]
            float_inputs = _floats(predictor.inputs)
            operands, states = float_inputs[:1], float_inputs[1:]
        else:
            predictor, joint = networks[PREDICTOR], networks[JOINT]
            operands, states = list(joint.inputs), _floats(predictor.inputs)
        integers = [spec for spec in predictor.inputs if not spec.is_float]
        tokens = [spec for spec in integers if len(spec.shape) == 2]
        lengths = [spec for spec in integers if len(spec.shape) == 1]
        predictor_fits = (
            len(tokens) == 1
            and len(integers) == 1 + len(lengths)
            and len(_floats(predictor.outputs)) == 1 + len(states)
            and all(map(_is_state, states))
            # A predictor with no state takes a fixed number of the latest tokens.
            and (states or isinstance(tokens[0].shape[1], int))
        )
        joint_fits = (
            len(operands) == (1 if is_fused else 2)
            and all(map(_is_operand, operands))
            and _floats(joint.outputs)
        )
        if not (predictor_fits and joint_fits):
            inputs = dict.fromkeys([*predictor.inputs, *joint.inputs])
            raise RequestError(
                "This is no transducer as NeMo, sherpa-onnx or icefall export it: its predictor "
                f"and joint take {', '.join(map(str, inputs))}."
            )
        return cls(
            tokens=tokens[0],
            lengths=tuple(lengths),
            states=tuple(states),
            frame=operands[0],
            prediction=None if is_fused else operands[1],
            logits=_floats(joint.outputs)[0],
        )

    @property
    def fixed_batch_size(self) -> int | None:
        specs = (self.tokens, self.frame, *self.states)
        sizes = (spec.shape[self._batch_axis(spec)] for spec in specs)
        return next((size for size in sizes if isinstance(size, int)), None)

    @property
    def width(self) -> int:
        return int(self.frame.shape[1])

    @property
    def frames_last(self) -> bool:
        """Whether the encoder's output is `[batch, width, frames]`, as NeMo's is."""
        return len(self.frame.shape) == 3

    def shape(self, spec: TensorSpec, batch_size: int) -> Shape:
        """Return the shape of an input when decoding one token. A dynamic time axis gets size 1."""
        sizes = [size if isinstance(size, int) else 1 for size in spec.shape]
        sizes[self._batch_axis(spec)] = batch_size
        return tuple(sizes)

    def profile(self, network: HasTensors, batch_size: int) -> Profile:
        smallest, largest = self.fixed_batch_size or 1, self.fixed_batch_size or batch_size
        return {
            spec.name: ShapeRange(
                self.shape(spec, smallest), self.shape(spec, largest), self.shape(spec, largest)
            )
            for spec in network.inputs
        }

    def _batch_axis(self, spec: TensorSpec) -> int:
        return 1 if any(spec.name == state.name for state in self.states) else 0


def _floats(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    return [spec for spec in specs if spec.is_float]


def _is_state(spec: TensorSpec) -> bool:
    """Tell whether a tensor has an LSTM state's shape: `[fixed layers, batch, fixed width]`."""
    return len(spec.shape) == 3 and all(isinstance(spec.shape[axis], int) for axis in (0, 2))


def _is_operand(spec: TensorSpec) -> bool:
    """Tell whether a tensor can feed the joint: float, 2-D or 3-D, with a fixed size on axis 1."""
    return spec.is_float and len(spec.shape) in (2, 3) and isinstance(spec.shape[1], int)


class NetworkSteps:
    """Runs a predictor and a joint token by token at one batch size, and holds their state.

    A runtime may overwrite its outputs at its next call, so the predictor's new state is copied
    into the tensors in `self.inputs`.
    """

    def __init__(
        self,
        networks: Mapping[str, CallableNetwork],
        blank: int,
        batch_size: int,
        place: torch.device,
    ) -> None:
        self.batch_size, self._blank = batch_size, blank
        self._layout = layout = StepLayout.of(networks)
        self._predictor = networks.get(FUSED) or networks[PREDICTOR]
        self._joint = networks.get(FUSED) or networks[JOINT]
        self._results = [spec.name for spec in _floats(self._predictor.outputs)]
        self.inputs = {
            spec.name: torch.ones(
                layout.shape(spec, batch_size), dtype=getattr(torch, spec.dtype), device=place
            )
            for spec in (*self._predictor.inputs, *self._joint.inputs)
        }
        self._tokens = self.inputs[layout.tokens.name]
        self._states = [self.inputs[spec.name] for spec in layout.states]
        # A fused network returns new states at every call. They wait here until a token is emitted.
        self._next_states = [] if layout.prediction else [state.clone() for state in self._states]

    def reset(self) -> None:
        """Reset the predictor's state for the start of an utterance."""
        for state in (*self._states, *self._next_states):
            state.zero_()
        # A stateless predictor sees the last few tokens, and reads -1 as "no token".
        self._tokens.fill_(-1)
        self.advance(torch.full_like(self._tokens[:, 0], self._blank))

    def logits(self, frames: Tensor) -> Tensor:
        """Run the joint on `[batch, width]` frames, and return `[batch, tokens + durations]`."""
        frame = self.inputs[self._layout.frame.name]
        frame.copy_(frames.view(frame.shape))
        outputs = self._joint(self.inputs)
        for state, name in zip(self._next_states, self._results[1:], strict=False):
            state.copy_(outputs[name])
        return outputs[self._layout.logits.name].reshape(self.batch_size, -1)

    def advance(self, tokens: Tensor) -> None:
        """Feed the predictor one more token for each utterance in the batch."""
        self._tokens.copy_(torch.cat([self._tokens[:, 1:], tokens[:, None]], 1))
        if prediction := self._layout.prediction:
            outputs = self._predictor(self.inputs)
            destinations = [self.inputs[prediction.name], *self._states]
            values = [outputs[name] for name in self._results]
        else:
            destinations, values = self._states, self._next_states
        for destination, value in zip(destinations, values, strict=True):
            destination.copy_(value)

    def save(self) -> Tensor:
        """Return a copy of the predictor's whole state, as `[batch, state width]` floats."""
        return torch.cat([part.flatten(1).float() for part in self._state_parts()], 1)

    def restore(self, saved: Tensor) -> None:
        """Set the predictor's state to rows that `save` returned, in any order."""
        parts = self._state_parts()
        for part, values in zip(parts, saved.split([p[0].numel() for p in parts], 1), strict=True):
            part.copy_(values.reshape(part.shape))

    def _state_parts(self) -> list[Tensor]:
        """Return a view of each tensor that holds state, with the batch as its first axis."""
        parts = [state.transpose(0, 1) for state in (*self._states, *self._next_states)]
        if prediction := self._layout.prediction:
            parts.append(self.inputs[prediction.name])
        return [self._tokens, *parts]


@dataclass(frozen=True)
class StepNetworks:
    """A loaded predictor and joint, with the vocabulary and settings for a search.

    If `fixed_batch_size` is set, the networks must be called with exactly that batch size.
    `capture` turns a function into a CUDA graph, and is None unless the user asked for CUDA graphs.
    """

    runtimes: Mapping[str, CallableNetwork]
    rules: SearchRules
    vocabulary: Vocabulary
    place: torch.device
    fixed_batch_size: int | None
    capture: Callable[[Step], Step] | None

    def searching(self) -> AbstractContextManager[None]:
        """Keep PyTorch to one thread during a search, if the networks have threads of their own.

        After each small operation, PyTorch's idle threads would spin on the networks' cores.
        """
        if all(isinstance(each, OwnsThreads) for each in self.runtimes.values()):
            return torch_threads(1)
        return nullcontext()

    def batch_size_for(self, utterances: int) -> int:
        return self.fixed_batch_size or utterances

    def steps(self, batch_size: int) -> NetworkSteps:
        return NetworkSteps(self.runtimes, self.vocabulary.blank, batch_size, self.place)
