"""Protocols for the methods that only some backends and runtimes have. Use with `isinstance`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from torch import Tensor

from speecheval.export.graph import CALIBRATION_KEY, Graph
from speecheval.export.network import Network, OnnxNetwork
from speecheval.runtimes.base import Batches, Call, Precision, Runtime, Target
from speecheval.runtimes.devices import Device


@runtime_checkable
class KnowsVersion(Protocol):
    """A backend that can report its runtime library's version without loading a network."""

    def version(self) -> str: ...


@runtime_checkable
class BuildsAhead(Protocol):
    """A backend that can export a network or build its engine in advance, without loading it."""

    def build(self, network: Network, target: Target) -> object: ...


@runtime_checkable
class BuildsEngines(Protocol):
    """A backend that compiles a network to an engine file, possibly for another machine's GPU."""

    def select_build_device(self, request: str, precision: Precision | None) -> Device: ...

    def build(self, network: Network, target: Target) -> Path: ...


@runtime_checkable
class HasNativeFormat(Protocol):
    """A backend that can save an ONNX graph in the backend's own format, such as OpenVINO's."""

    def build(self, network: Network, target: Target) -> Graph: ...

    def save_native(self, graph: Graph, path: Path) -> None: ...


@runtime_checkable
class TakesEngines(Protocol):
    """A backend that can run the user's engine file in place of the model's encoder."""

    def describe_engine(self) -> Mapping[str, Any] | None:
        """Return the metadata saved with the user's engine file, or None if the user gave none."""


@runtime_checkable
class CapturesGraphs(Protocol):
    """A backend that supports CUDA graphs. `cuda_graph` is true if the user asked for them."""

    @property
    def cuda_graph(self) -> bool: ...


@runtime_checkable
class PreparesCalls(Protocol):
    """A runtime that can bind its inputs before the timed part of an inference starts."""

    def prepare(self, inputs: Mapping[str, Tensor]) -> Call: ...


@runtime_checkable
class OwnsInputs(Protocol):
    """A runtime that keeps its own input buffers, and copies each input tensor into one.

    To avoid the copy, write the batch into a buffer and pass `buffer[:batch_size]` as the input.
    """

    def input_buffers(self) -> Mapping[str, Tensor]: ...


@runtime_checkable
class OwnsThreads(Protocol):
    """A runtime that computes in a thread pool of its own, and not in PyTorch's."""

    owns_threads: Literal[True]


@runtime_checkable
class TracesNodes(Protocol):
    """A runtime whose profiler gives trace events in ONNX Runtime's format."""

    def trace(self, batches: Batches) -> list[dict[str, Any]]: ...


@runtime_checkable
class TimesLayers(Protocol):
    """A runtime whose profiler gives the name, provider and milliseconds of each layer that ran."""

    def layer_times(self, batches: Batches) -> list[tuple[str, str, float]]: ...


def prepare_call(runtime: Runtime, inputs: Mapping[str, Tensor]) -> Call:
    """Set up one inference without running it. Inputs are bound now if the runtime allows it."""
    if isinstance(runtime, PreparesCalls):
        return runtime.prepare(inputs)
    return Call(partial(runtime, inputs))


def calibration_hash(encoder: Network, backend: object) -> str | None:
    """Return the hash of the encoder's int8 calibration audio, or None if it is not calibrated.

    For an exported graph or engine, the hash comes from the metadata written at export.
    """
    if isinstance(backend, TakesEngines) and (metadata := backend.describe_engine()) is not None:
        return metadata.get("calibration_hash")
    if calibration := getattr(encoder, "calibration", None):
        return str(calibration.digest)
    if isinstance(encoder, OnnxNetwork):
        return encoder.graph().metadata.get(CALIBRATION_KEY)
    return None
