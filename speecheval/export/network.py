"""A network in the two forms that runtimes take: a PyTorch module and an ONNX graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn

from speecheval.errors import UnsupportedError
from speecheval.export.graph import Graph, read_graph
from speecheval.io.cache import cached_folder
from speecheval.tensors import TensorSpec

# Raise this whenever a change to the exporter or to a module under models/ changes a graph.
EXPORT_VERSION = 2


class Network(Protocol):
    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def outputs(self) -> Sequence[TensorSpec]: ...

    def module(self) -> nn.Module:
        """Load the weights in fp32. The module takes `inputs` in order, and returns `outputs`."""

    def graph(self) -> Graph: ...


@dataclass(frozen=True)
class TorchNetwork:
    """Weights in PyTorch, exported on first use.

    `examples` gives inputs of different shapes: the first is traced, and the rest check the
    result. `digest` names everything that decides what the module computes.
    """

    digest: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    load: Callable[[], nn.Module]
    examples: Callable[[], Sequence[tuple[Tensor, ...]]]

    def module(self) -> nn.Module:
        return self.load().requires_grad_(False)

    def graph(self) -> Graph:
        from speecheval.export.exporter import export_onnx

        key = [self.digest, [str(spec) for spec in self.inputs], EXPORT_VERSION]
        folder = cached_folder(
            "graphs",
            key,
            lambda draft: export_onnx(
                self.module, self.inputs, self.outputs, self.examples(), draft / "model.onnx"
            ),
        )
        return read_graph(folder / "model.onnx", folder.name)


@dataclass(frozen=True)
class OnnxNetwork:
    """A graph that the user brought."""

    source: Graph

    @property
    def inputs(self) -> Sequence[TensorSpec]:
        return self.source.inputs

    @property
    def outputs(self) -> Sequence[TensorSpec]:
        return self.source.outputs

    def module(self) -> nn.Module:
        raise UnsupportedError(
            f"{self.source.path} is an ONNX graph, which PyTorch cannot run. "
            "Use runtime=onnx or runtime=trt."
        )

    def graph(self) -> Graph:
        return self.source
