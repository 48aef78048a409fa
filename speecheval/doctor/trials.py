"""Run a tiny network under each runtime, device and precision, and check its output."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from speecheval.errors import SpeechevalError, UnsupportedError, first_line
from speecheval.export.graph import Graph, read_graph
from speecheval.runtimes.base import Precision, Target, open_runtime
from speecheval.runtimes.devices import gpu_count
from speecheval.runtimes.registry import create_backend
from speecheval.tensors import ShapeRange, TensorSpec

_SHAPE = (2, 8, 64)
# The largest error that is accepted, as a fraction of the largest output value.
_TOLERANCES = {"fp32": 1e-4, "tf32": 0.01, "fp16": 0.01, "bf16": 0.05, "int8": 0.05}
# A runtime's name, its config keys, and the precisions to try.
_Setup = tuple[str, Mapping[str, Any], tuple[Precision, ...]]
_ON_A_CPU: tuple[_Setup, ...] = (
    ("torch", {}, ("fp32", "bf16", "fp16")),
    ("onnx", {}, ("fp32", "int8")),
    ("openvino", {}, ("fp32", "bf16", "int8")),
)
_ON_A_GPU: tuple[_Setup, ...] = (
    ("torch", {}, ("fp32", "tf32", "fp16", "bf16")),
    ("onnx", {"provider": "cuda"}, ("fp32", "tf32", "fp16")),
    ("onnx", {"provider": "tensorrt"}, ("tf32", "fp16")),
    ("trt", {}, ("fp32", "tf32", "fp16", "bf16")),
)


@dataclass(frozen=True)
class TrialOutcome:
    """The result of running the test network with one runtime, device and precision.

    The status is `unsupported` if software or hardware is missing, and `failed` if the run raised
    another error or gave a wrong output.
    """

    runtime: str
    provider: str | None
    device: str
    precision: str
    status: Literal["ok", "unsupported", "failed"]
    reason: str | None = None


def run_trials() -> Iterator[TrialOutcome]:
    devices = ["cpu", *([f"cuda:{index}" for index in range(gpu_count())] or ["cuda"])]
    with tempfile.TemporaryDirectory(prefix="speecheval-") as folder:
        network = _TinyNetwork(Path(folder) / "model.onnx")
        for device in devices:
            for runtime, keys, precisions in _ON_A_CPU if device == "cpu" else _ON_A_GPU:
                for precision in precisions:
                    where = (runtime, keys.get("provider"), device, precision)
                    try:
                        _run(network, runtime, keys, device=device, precision=precision)
                    except UnsupportedError as error:
                        yield TrialOutcome(*where, "unsupported", str(error))
                    except Exception as error:  # A broken installation can fail in any way.
                        yield TrialOutcome(*where, "failed", first_line(error))
                    else:
                        yield TrialOutcome(*where, "ok")


def _run(
    network: "_TinyNetwork",
    name: str,
    keys: Mapping[str, Any],
    *,
    device: str,
    precision: Precision,
) -> None:
    backend = create_backend(name, **keys)
    profile = {"x": ShapeRange(_SHAPE, _SHAPE, _SHAPE)}
    target = Target(backend.select_device(device, precision), precision, profiles=[profile])
    values = _seeded(_SHAPE)
    with open_runtime(backend, network, target) as runtime:
        found = runtime({"x": target.device.upload(values)})["y"]
        target.device.mark()
        found = found.float().cpu()
    wanted = network.module()(values)
    error = float((found - wanted).abs().max() / wanted.abs().max())
    if not error <= _TOLERANCES[precision]:
        raise SpeechevalError(f"It ran, and its result is wrong by {error:.2%}.")


class _TinyNetwork:
    """A test network of one linear layer. Its ONNX graph is built directly, as export is slow."""

    inputs = (TensorSpec("x", "float32", ("batch", *_SHAPE[1:])),)
    outputs = (TensorSpec("y", "float32", ("batch", *_SHAPE[1:])),)

    def __init__(self, path: Path) -> None:
        self._path, self._weight = path, _seeded((_SHAPE[2], _SHAPE[2]))

    def module(self) -> nn.Module:
        layer = nn.Linear(_SHAPE[2], _SHAPE[2], bias=False)
        layer.weight = nn.Parameter(self._weight.T.clone(), requires_grad=False)
        return layer

    def graph(self) -> Graph:
        import onnx

        helper = onnx.helper
        x, y = (
            helper.make_tensor_value_info(spec.name, onnx.TensorProto.FLOAT, spec.shape)
            for spec in (*self.inputs, *self.outputs)
        )
        weight = onnx.numpy_helper.from_array(self._weight.numpy(), "weight")
        matmul = helper.make_node("MatMul", ["x", "weight"], ["y"])
        graph = helper.make_graph([matmul], "doctor", [x], [y], [weight])
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), self._path)
        return read_graph(self._path)


def _seeded(shape: tuple[int, ...]) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))
