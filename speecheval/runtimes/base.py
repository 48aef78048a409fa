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

    `profiles` are the ranges of input shapes to expect, which TensorRT needs before it builds.
    `step` is the network's name if a decoder calls it at every step, and None for an encoder.
    The runtime captures no CUDA graph of such a network, since the decoder captures its whole step.
    `shapes_vary` means that input shapes depend on the decoded tokens, so no warm-up covers them.
    """

    device: Device
    precision: Precision | None = None
    threads: int = 1
    profiles: Sequence[Profile] = ()
    step: str | None = None
    shapes_vary: bool = False


@dataclass(frozen=True)
class RuntimeLabel:
    """The version, precision and provider that actually run. Each field is a result's column."""

    runtime_version: str
    precision: str | None
    provider: str | None = None
    quantization: str | None = None
    engine_hash: str | None = None
    float_precision: str | None = None


class Runtime(Protocol):
    """A loaded network. `profiles` lists the shape ranges it accepts, or is empty for any shape."""

    label: RuntimeLabel
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    profiles: Sequence[Profile]

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Queue one inference on the device. The next call may overwrite the outputs."""

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        """Return a key for these input shapes. The warm-up runs one batch for each distinct key."""

    def close(self) -> None:
        """Free the weights and buffers."""


@dataclass(frozen=True)
class Call:
    """One prepared inference. Only `run` is timed; `outputs` turns its result into tensors."""

    run: Callable[[], Any]
    outputs: Callable[[Any], Mapping[str, Tensor]] = dict


class Backend(Protocol):
    """The object that `runtime=` selects, with its settings. abilities.py has optional methods."""

    def select_device(self, request: str, precision: Precision | None) -> Device:
        """Open the requested device, or raise UnsupportedError. Called before a model loads."""

    def open(self, network: Network, target: Target) -> Runtime: ...


@contextmanager
def open_runtime(backend: Backend, network: Network, target: Target) -> Iterator[Runtime]:
    """Load a network, and keep the target active until the block ends."""
    with activate(target), closing(backend.open(network, target)) as runtime:
        yield runtime


@contextmanager
def activate(target: Target) -> Iterator[None]:
    """Make torch use the target's device and thread count, and explain out-of-memory errors."""
    threads_before = torch.get_num_threads()
    torch.set_num_threads(target.threads)
    try:
        with target.device.activate():
            yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise SpeechevalError(
            f"No memory is left on {target.device.label} ({first_line(error)[:120]}). "
            "Lower batch_size or padding.max_seconds, or use a smaller precision."
        ) from error
    finally:
        torch.set_num_threads(threads_before)


def implementation_of(network: Network, backend: Backend) -> str | None:
    """Return `tuned` or `stock`, or None if the user supplied a graph or an engine file."""
    return None if getattr(backend, "engine", None) else getattr(network, "implementation", None)
