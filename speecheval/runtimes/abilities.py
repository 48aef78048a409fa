"""What only some backends and runtimes can do. Ask with `isinstance`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from speecheval.export.graph import CALIBRATION_KEY, Graph
from speecheval.export.network import Network, OnnxNetwork
from speecheval.runtimes.base import Call, Precision, Runtime, Target
from speecheval.runtimes.devices import Device


@runtime_checkable
class KnowsVersion(Protocol):
    """A backend that can give its `runtime_version` with no network loaded."""

    def version(self) -> str: ...


@runtime_checkable
class BuildsAhead(Protocol):
    """A backend whose export or engine build can be done apart from loading."""

    def build(self, network: Network, target: Target) -> Any: ...


@runtime_checkable
class BuildsEngines(Protocol):
    """A backend that compiles a network to a file, perhaps for a device that is not here."""

    def select_build_device(self, request: str, precision: Precision | None) -> Device: ...

    def build(self, network: Network, target: Target) -> Path: ...


@runtime_checkable
class TakesEngines(Protocol):
    """A backend that can run the user's engine in place of an encoder."""

    def describe_engine(self) -> Mapping[str, Any] | None:
        """Return what was stored beside that engine, or None if the user gave no engine."""


def calibration_hash(encoder: Network, backend: object) -> str | None:
    """Name the audio that is calibrated on now, or that an exported graph or engine was."""
    if isinstance(backend, TakesEngines) and (described := backend.describe_engine()) is not None:
        return described.get("calibration_hash")
    if calibration := getattr(encoder, "calibration", None):
        return str(calibration.digest)
    is_graph = isinstance(encoder, OnnxNetwork)
    return encoder.graph().metadata.get(CALIBRATION_KEY) if is_graph else None


@runtime_checkable
class CapturesGraphs(Protocol):
    """A backend whose runtimes can be captured as CUDA graphs, and whether the user asks for it."""

    @property
    def cuda_graph(self) -> bool: ...


@runtime_checkable
class PreparesCalls(Protocol):
    """A runtime that can bind its inputs before the clock starts."""

    def prepare(self, inputs: Mapping[str, Tensor]) -> Call: ...


def prepare_call(runtime: Runtime, inputs: Mapping[str, Tensor]) -> Call:
    """Do all but the inference now, where the runtime can."""
    if isinstance(runtime, PreparesCalls):
        return runtime.prepare(inputs)
    return Call(partial(runtime, inputs))


@runtime_checkable
class TracesNodes(Protocol):
    """A runtime with a profiler that gives ONNX Runtime's trace events."""

    def trace(self, batches: Sequence[Mapping[str, Tensor]]) -> list[dict[str, Any]]: ...


@runtime_checkable
class TimesLayers(Protocol):
    """A runtime with a profiler that gives each layer's name and milliseconds."""

    def layer_times(self, inputs: Mapping[str, Tensor]) -> list[tuple[str, float]]: ...


@runtime_checkable
class TimesKernels(Protocol):
    """A runtime with a profiler that gives each layer's operator, kernel and milliseconds."""

    def kernel_times(
        self, batches: Sequence[Mapping[str, Tensor]]
    ) -> list[tuple[str, str, float]]: ...


@runtime_checkable
class HasNativeFormat(Protocol):
    """A backend that runs ONNX graphs, and can also write them in a format of its own."""

    def build(self, network: Network, target: Target) -> Graph: ...

    def save_native(self, graph: Graph, path: Path) -> None: ...


@runtime_checkable
class OwnsInputs(Protocol):
    """A runtime that copies each input to a buffer, unless it is given that buffer's first rows."""

    def input_buffers(self) -> Mapping[str, Tensor]: ...
