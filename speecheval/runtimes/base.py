"""The interface that every runtime implements: a `Backend` loads a network as a `Runtime`."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from speecheval.errors import SpeechevalError, first_line
from speecheval.export.network import Network
from speecheval.runtimes.devices import Device
from speecheval.tensors import Profile, Shape, TensorSpec

Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8"]
Batches = Sequence[Mapping[str, Tensor]]


@dataclass(frozen=True)
class Target:
    """The device, precision and threads that a network is to run with.

    `profiles` are the expected ranges of input shapes. TensorRT needs them to build an engine.
    `shapes_vary` is true if input shapes depend on the decoded tokens and cannot all be warmed up.

    `step` is None for an encoder. For a network that runs at every decoding step, `step` is the
    network's name, such as `joint`. The runtime must not capture such a network as a CUDA graph,
    because the decoder captures the whole decoding step as one graph.
    """

    device: Device
    precision: Precision | None = None
    threads: int = 1
    profiles: Sequence[Profile] = ()
    step: str | None = None
    shapes_vary: bool = False


@dataclass(frozen=True)
class RuntimeLabel:
    """The version, precision and provider that a loaded network really uses, for the results."""

    runtime_version: str
    precision: str | None
    provider: str | None = None
    quantization: str | None = None
    engine_hash: str | None = None
    float_precision: str | None = None


class Runtime(Protocol):
    """A loaded network. `profiles` are the ranges of input shapes it accepts. Empty means any."""

    label: RuntimeLabel
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    profiles: Sequence[Profile]

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Queue one inference on the device. The next call may overwrite the outputs."""

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        """Return a key that is equal for all input shapes that can share one warm-up run."""

    def close(self) -> None:
        """Free the weights and buffers."""


@dataclass(frozen=True)
class Call:
    """One inference, ready to start. `run()` is timed, and `outputs(result)` is not.

    `outputs` converts the result of `run` to named tensors.
    """

    run: Callable[[], Any]
    outputs: Callable[[Any], Mapping[str, Tensor]] = dict


class Backend(Protocol):
    """A loader of networks, chosen with `runtime=`. Its optional methods are in abilities.py."""

    def select_device(self, request: str, precision: Precision | None) -> Device:
        """Open the requested device, or raise UnsupportedError. Called before a model loads."""

    def open(self, network: Network, target: Target) -> Runtime: ...


@contextmanager
def open_runtime(backend: Backend, network: Network, target: Target) -> Iterator[Runtime]:
    """Load a network for the `with` block, in which torch uses the target's device and threads."""
    with activate(target), closing(backend.open(network, target)) as runtime:
        yield runtime


@contextmanager
def activate(target: Target) -> Iterator[None]:
    """Make torch use the target's device and thread count, and explain out-of-memory errors."""
    try:
        with torch_threads(target.threads), target.device.activate():
            yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise SpeechevalError(
            f"No memory is left on {target.device.label} ({first_line(error)[:120]}). "
            "Lower batch_size or padding.max_seconds, or use a smaller precision."
        ) from error


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def implementation_of(network: Network, backend: Backend) -> str | None:
    """Return `tuned` if the network has speecheval's optimisations, and `stock` if it has none.

    Return None for a graph or an engine file that the user supplied.
    """
    return None if getattr(backend, "engine", None) else getattr(network, "implementation", None)
