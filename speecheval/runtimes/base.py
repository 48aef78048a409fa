"""The seam between a network and whatever runs it."""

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


@dataclass(frozen=True)
class Target:
    """Where and how to run. `profiles` are the shapes to expect, for runtimes that plan ahead.

    `step` names a network that a decoder calls at every step. The decoder then captures any CUDA
    graph, together with its own work. `shapes_vary` says that the inputs' shapes depend on what is
    decoded, so a warm-up cannot run each of them.
    """

    device: Device
    precision: Precision | None = None
    threads: int = 1
    profiles: Sequence[Profile] = ()
    step: str | None = None
    shapes_vary: bool = False


@dataclass(frozen=True)
class RuntimeLabel:
    """What really runs, as the columns of a result."""

    runtime_version: str
    precision: str | None
    provider: str | None = None
    quantization: str | None = None
    engine_hash: str | None = None
    float_precision: str | None = None


class Runtime(Protocol):
    """A loaded network. `profiles` bounds its inputs; with none, only their specs do."""

    label: RuntimeLabel
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    profiles: Sequence[Profile]

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Queue one inference on the device. The next call may overwrite the outputs."""

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        """Return a value shared by all the shapes that one inference warms up."""

    def close(self) -> None:
        """Free the weights and buffers."""


@dataclass(frozen=True)
class Call:
    """One inference, set up ahead. `outputs` names what `run` returned, outside any clock."""

    run: Callable[[], Any]
    outputs: Callable[[Any], Mapping[str, Tensor]] = dict


class Backend(Protocol):
    """A runtime's settings: what `runtime=` names. abilities.py has the optional methods."""

    def select_device(self, request: str, precision: Precision | None) -> Device:
        """Open the device, or refuse what cannot run here, before any model is loaded."""

    def open(self, network: Network, target: Target) -> Runtime: ...


@contextmanager
def open_runtime(backend: Backend, network: Network, target: Target) -> Iterator[Runtime]:
    """Load a network, with torch on the target's device and threads until the block ends."""
    with activate(target), closing(backend.open(network, target)) as runtime:
        yield runtime


@contextmanager
def activate(target: Target) -> Iterator[None]:
    """Put torch on the target's device and threads, and explain a lack of memory."""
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
    """Say `tuned` or `stock`, or None for a graph or an engine that was made elsewhere."""
    return None if getattr(backend, "engine", None) else getattr(network, "implementation", None)
