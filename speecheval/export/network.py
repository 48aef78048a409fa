"""A network in the two forms that runtimes take: a PyTorch module and an ONNX graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from torch import Tensor, nn

from speecheval.errors import UnsupportedError
from speecheval.export.calibration import Calibration
from speecheval.export.graph import Graph, read_graph
from speecheval.export.reference import REFERENCE_BATCH_SIZE, Reference, compute_reference
from speecheval.io.cache import cached_folder
from speecheval.io.files import compute_digest
from speecheval.io.watched_files import WatchedFiles
from speecheval.tensors import ShapeRange, TensorSpec

# Raise this whenever a change to the exporter or to a network's module changes a graph.
EXPORT_VERSION = 3

Implementation = Literal["tuned", "stock"]


class Network(Protocol):
    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def outputs(self) -> Sequence[TensorSpec]: ...

    def module(self) -> nn.Module:
        """Load the network as an fp32 module, whose arguments are `self.inputs` in order."""

    def graph(self) -> Graph: ...


@runtime_checkable
class HasReferences(Protocol):
    def references(self, ranges: Sequence[ShapeRange]) -> Sequence[Reference | None]:
        """Return one test input, with PyTorch's output for it, for each range of input shapes.

        A range gets None if no available test input fits it.
        """


@dataclass(frozen=True)
class TorchNetwork:
    """A PyTorch module, which is exported to ONNX the first time that its graph is needed.

    - `digest` is the cache key, and must cover everything that affects the module's output.
    - `examples()` returns inputs of several shapes. The first is traced, and the rest are used to
      check the exported graph.
    - `speech(batch_size, frames)` returns features of real speech, for checking a runtime's output.
    - `implementation="stock"` turns off speecheval's optimisations of the module and its graph.
    - `files` are those that `load` reads, as they were when `digest` was computed.
    """

    digest: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    load: Callable[[], nn.Module]
    examples: Callable[[], Sequence[tuple[Tensor, ...]]]
    speech: Callable[[int, int], Tensor] | None = None
    implementation: Implementation = "tuned"
    calibration: Calibration | None = None
    files: WatchedFiles = field(default_factory=WatchedFiles)

    def module(self) -> nn.Module:
        module = self.load()
        self.files.require_unchanged()
        return module.requires_grad_(False)

    def graph(self) -> Graph:
        from speecheval.export.exporter import export_onnx

        key = [self.digest, [str(spec) for spec in self.inputs], EXPORT_VERSION]
        folder = cached_folder("graphs", key, lambda draft: export_onnx(self, draft / "model.onnx"))
        return read_graph(folder / "model.onnx", folder.name)

    def references(self, ranges: Sequence[ShapeRange]) -> list[Reference | None]:
        speech = self.speech
        if speech is None:
            return [None for _ in ranges]
        module, fixed = cache(self.module), self.inputs[0].shape[0]
        batch_size = fixed if isinstance(fixed, int) else REFERENCE_BATCH_SIZE

        def stored(frames: int) -> Reference:
            def write(draft: Path) -> None:
                signal = speech(batch_size, frames)
                reference = compute_reference(
                    module(), signal, inputs=self.inputs, outputs=self.outputs
                )
                reference.save(draft / "reference.npz")

            key = [self.digest, [str(spec) for spec in self.inputs], frames, EXPORT_VERSION]
            return Reference.load(cached_folder("references", key, write) / "reference.npz")

        return [stored(each.opt[-1]) for each in ranges]

    def as_stock(self, load: Callable[[], nn.Module] | None = None) -> "TorchNetwork":
        """Return a copy of the network that runs without speecheval's optimisations.

        `load`, if given, loads the module as the model's original library implements it.
        """
        digest = compute_digest([self.digest, "stock"]) if load else self.digest
        return replace(self, digest=digest, load=load or self.load, implementation="stock")


@dataclass(frozen=True)
class OnnxNetwork:
    """A network that exists only as an ONNX graph, as with `model=onnx`."""

    source: Graph
    calibration: Calibration | None = field(default=None, kw_only=True)
    files: WatchedFiles = field(default_factory=WatchedFiles, kw_only=True)

    @property
    def inputs(self) -> Sequence[TensorSpec]:
        return self.source.inputs

    @property
    def outputs(self) -> Sequence[TensorSpec]:
        return self.source.outputs

    def module(self) -> nn.Module:
        raise UnsupportedError(
            f"{self.source.path} is an ONNX graph, which PyTorch cannot run. "
            "Use runtime=onnx, openvino or trt."
        )

    def graph(self) -> Graph:
        self.files.require_unchanged()
        return self.source


@dataclass(frozen=True)
class ExportedNetwork(OnnxNetwork):
    """A graph written by the `export` command, with PyTorch outputs saved for checking it.

    `is_optimized` says that the export already optimised the graph for this machine's kind of CPU.
    """

    reference_files: Sequence[Path] = ()
    implementation: Implementation | None = None
    is_optimized: bool = False

    def references(self, ranges: Sequence[ShapeRange]) -> list[Reference | None]:
        stored = sorted(map(Reference.load, self.reference_files), key=lambda r: -r.shape[-1])
        return [next(filter(None, (r.fitted(each) for r in stored)), None) for each in ranges]
