"""Export a PyTorch module to ONNX, and check that the graph gives the same output."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn

from speecheval.console import quiet_libraries, working
from speecheval.errors import UnsupportedError, first_line
from speecheval.export.reference import as_arrays
from speecheval.export.verify import save_checks, verify
from speecheval.measure.memory import release_memory
from speecheval.tensors import TensorSpec

# The newest opset whose attention TensorRT parses.
OPSET = 20


class Exportable(Protocol):
    """A PyTorch module with a description of its tensors, and example inputs."""

    @property
    def inputs(self) -> Sequence[TensorSpec]: ...

    @property
    def outputs(self) -> Sequence[TensorSpec]: ...

    def examples(self) -> Sequence[tuple[Tensor, ...]]: ...

    def module(self) -> nn.Module: ...


class _TupleInput(nn.Module):
    """Wraps a module to take one tuple of inputs, which exports more reliably than `*inputs`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: tuple[Tensor, ...]) -> object:
        return self.module(*inputs)


def export_onnx(network: Exportable, path: Path) -> None:
    """Export the network to `path` by tracing its first example input.

    The other example inputs are used to check the graph's outputs against PyTorch's.
    """
    traced, *unseen = network.examples()
    module, output_count = network.module(), len(network.outputs)
    with working("Exporting the model to ONNX; later runs take it from the cache"):
        with torch.no_grad():
            expected = [as_arrays(module(*example))[:output_count] for example in unseen]
        save_checks(path.parent, [[t.numpy() for t in example] for example in unseen], expected)
        _write(module, traced, network=network, path=path)
    del module
    release_memory()
    with working("Checking the graph against PyTorch at other shapes"):
        verify(path, path.parent)


def _write(
    module: nn.Module, example: tuple[Tensor, ...], *, network: Exportable, path: Path
) -> None:
    free_axes: tuple[object, ...] = tuple(
        {axis: size for axis, size in enumerate(spec.shape) if isinstance(size, str)} or None
        for spec in network.inputs
    )
    arguments: tuple[object, ...] = example
    if inspect.getfullargspec(module.forward).varargs:
        module = _TupleInput(module).eval()
        arguments, free_axes = (example,), (free_axes,)
    try:
        with quiet_libraries():
            program = torch.onnx.export(
                module,
                arguments,
                input_names=[spec.name for spec in network.inputs],
                output_names=[spec.name for spec in network.outputs],
                dynamic_shapes=free_axes,
                opset_version=OPSET,
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            weights = list(program.model.graph.initializers.values())
            program.optimize()
    except torch.onnx.OnnxExporterError as error:
        raise UnsupportedError(
            f"PyTorch cannot export this model to ONNX: {first_line(error.__cause__ or error)} "
            "Use runtime=torch."
        ) from error
    for node in program.model.graph.all_nodes():
        # Stack traces would put this machine's paths into a file that gets shared.
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    program.save(path, external_data=True)
    # The optimiser's rules are global objects that refer to the last graph they matched. Unless
    # its weights are dropped here, the run that follows holds two copies of the model in memory.
    for value in (*weights, *program.model.graph.initializers.values()):
        value.const_value = None
