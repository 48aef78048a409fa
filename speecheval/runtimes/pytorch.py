"""`runtime=torch`: run a PyTorch module eagerly, compiled, or from CUDA graphs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from speecheval.console import log
from speecheval.errors import UnsupportedError, first_line
from speecheval.export.network import Network
from speecheval.runtimes.base import Precision, RuntimeLabel, Target
from speecheval.runtimes.cuda_graphs import GraphedForward
from speecheval.runtimes.devices import CudaDevice, Device, open_device, require_ampere_for, tf32
from speecheval.runtimes.prepack import prepack
from speecheval.tensors import Profile, Shape

_HALF_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


@runtime_checkable
class TabulatesPositions(Protocol):
    def tabulate_positions(self) -> None:
        """Compute and keep the position projections, which are the same for every input."""


@dataclass(frozen=True)
class TorchBackend:
    compile: bool = False
    cuda_graph: bool = False

    def version(self) -> str:
        return str(torch.__version__)

    def select_device(self, request: str, precision: Precision | None) -> Device:
        if precision == "int8":
            raise UnsupportedError("runtime=torch has no int8. Use runtime=onnx on a CPU.")
        needs_gpu = "precision=tf32" if precision == "tf32" else None
        device = open_device(request, gpu_needed_by=needs_gpu)
        require_ampere_for(precision, device)
        return device

    def open(self, network: Network, target: Target) -> "TorchRuntime":
        if self.cuda_graph and not (target.device.is_gpu or target.step):
            log.warning("runtime.cuda_graph=true does nothing on a CPU.")
        return TorchRuntime(network, target, compiled=self.compile, cuda_graph=self.cuda_graph)


class TorchRuntime:
    """A loaded PyTorch module. In fp16 and bf16, it runs under autocast."""

    def __init__(
        self, network: Network, target: Target, *, compiled: bool, cuda_graph: bool = False
    ) -> None:
        precision, device = target.precision or "fp32", target.device
        self._graphed = cuda_graph and device.is_gpu
        providers = ["inductor"] if compiled else []
        if self._graphed:
            providers.append("cuda-graph")
        self.label = RuntimeLabel(str(torch.__version__), precision, "+".join(providers) or None)
        self.inputs, self.outputs = network.inputs, network.outputs
        self.profiles: Sequence[Profile] = ()
        self._place = target.device.place
        self._half = _HALF_DTYPES.get(precision)
        self._compiled = compiled
        module = network.module()
        if self._half:
            # Autocast would otherwise convert these weights again on every call.
            for layer in module.modules():
                if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
                    layer.to(self._half)
        module.to(self._place)
        if not (device.is_gpu or compiled or getattr(network, "implementation", None) == "stock"):
            prepack(module)
            if isinstance(module, TabulatesPositions):
                with self._autocast():
                    module.tabulate_positions()
        self._forward: Callable[..., Tensor | tuple[Tensor, ...]] = (
            torch.compile(module, dynamic=True) if compiled else module
        )
        if cuda_graph and isinstance(device, CudaDevice) and not target.step:
            self._forward = GraphedForward(self._forward, device)

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        with torch.no_grad(), self._autocast(), tf32(self.label.precision == "tf32"):
            try:
                result = self._forward(*(inputs[spec.name] for spec in self.inputs))
            except RuntimeError as error:
                # torch raises OutOfMemoryError on a GPU, but a plain RuntimeError on the host.
                if "DefaultCPUAllocator" in str(error):
                    raise MemoryError(first_line(error)) from error
                if self._compiled and isinstance(error, torch._dynamo.exc.TorchDynamoException):
                    cause = first_line(getattr(error, "inner_exception", error)).rstrip(".")
                    raise UnsupportedError(
                        f"torch.compile fails here: {cause}. Leave out runtime.compile=true."
                    ) from error
                raise
        tensors = result if isinstance(result, tuple) else (result,)
        return {spec.name: tensor for spec, tensor in zip(self.outputs, tensors, strict=True)}

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        if self._graphed:
            return tuple(shapes.values())
        if not self._compiled:
            return None
        # Even with dynamic shapes, torch.compile compiles again when an axis has size 1.
        return tuple(size == 1 for shape in shapes.values() for size in shape)

    def close(self) -> None:
        del self._forward

    def _autocast(self) -> torch.autocast:
        # Autocast frees its cached weights after the call, so a CUDA graph must not use the cache.
        return torch.autocast(
            self._place.type, self._half, self._half is not None, cache_enabled=not self._graphed
        )
