"""Types and shapes for the small networks that a search calls once for each token."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from torch import Tensor

from speecheval.tensors import Profile, Shape, ShapeRange, TensorSpec


class HasTensors(Protocol):
    """Anything that lists its inputs and outputs: a network, a graph or a runtime."""

    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def outputs(self) -> Sequence[TensorSpec]: ...


class CallableNetwork(HasTensors, Protocol):
    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]: ...


def step_profile(network: HasTensors, batch_size: int, max_tokens: int) -> Profile:
    """Return the smallest, typical and largest shape of each input of a decoding network.

    A dynamic first axis is taken to be the batch. Any other dynamic axis is taken to count tokens.
    """

    def shape(spec: TensorSpec, rows: int, tokens: int) -> Shape:
        sizes = []
        for axis, size in enumerate(spec.shape):
            if isinstance(size, str):
                size = rows if axis == 0 else tokens
            sizes.append(size)
        return tuple(sizes)

    return {
        spec.name: ShapeRange(
            shape(spec, 1, 1), shape(spec, batch_size, 1), shape(spec, batch_size, max_tokens)
        )
        for spec in network.inputs
    }
