"""`runtime=onnx`: choose the provider and the device, and load a graph."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import onnxruntime as ort

from speecheval.console import log
from speecheval.errors import UnsupportedError
from speecheval.export.cpu_graph import can_saturate, optimized_for_cpu
from speecheval.export.graph import Graph
from speecheval.export.network import ExportedNetwork, Network, TorchNetwork
from speecheval.export.precision import network_in_precision
from speecheval.export.shapes import limit_profiles
from speecheval.runtimes.base import Precision, RuntimeLabel, Target
from speecheval.runtimes.devices import (
    Device,
    gpu_count,
    gpu_fault,
    open_device,
    require_ampere_for,
)
from speecheval.runtimes.ort.providers import (
    CPU,
    CUDA,
    GPU_HINT,
    ON_THE_CPU,
    TENSORRT,
    configure_providers,
    envelope,
    refuse_reserved_options,
    require_installed,
    require_precision,
    resolve_provider,
    short_name,
)
from speecheval.runtimes.ort.runtime import OrtRuntime
from speecheval.runtimes.ort.session import (
    SessionSettings,
    open_session,
    require_loadable,
    run_options,
)


@dataclass(frozen=True)
class OrtBackend(SessionSettings):
    provider: str | None = None
    provider_options: dict[str, Any] = field(default_factory=dict)

    def version(self) -> str:
        return str(ort.__version__)

    def select_device(self, request: str, precision: Precision | None) -> Device:
        provider = resolve_provider(self.provider, request)
        require_installed(provider)
        require_precision(provider, precision)
        refuse_reserved_options(self.provider_options, on_cuda=provider in (CUDA, TENSORRT))
        if provider in (CUDA, TENSORRT):
            device = open_device(request, gpu_needed_by=provider)
            require_ampere_for(precision, device)
            require_loadable(provider, device)
            return device
        if request.startswith("cuda"):
            raise UnsupportedError(f"{provider} cannot use device={request}.")
        if request == "auto" and not self.provider:
            if fault := gpu_fault():
                log.warning("Using the CPU, since %s.", fault)
            elif gpu_count():
                log.warning("ONNX Runtime has no CUDA provider and will use the CPU. %s", GPU_HINT)
        device = open_device("cpu" if request == "auto" else request)
        if provider != CPU:
            require_loadable(provider, device, self.provider_options)
        if short_name(provider) not in ON_THE_CPU:
            # The tensors stay on the host, but the provider may compute on an accelerator.
            device.label, device.name = short_name(provider), f"{provider}'s device"
        return device

    def build(self, network: Network, target: Target) -> tuple[Graph, SessionSettings]:
        """Return the ONNX graph, converted to the target's precision, and its session settings."""
        provider = resolve_provider(self.provider, target.device.label)
        source = network.graph()
        precision = _actual_precision(target.precision or source.precision, provider, target)
        require_precision(provider, precision)
        is_optimized = isinstance(network, ExportedNetwork) and network.is_optimized
        barely_optimized = self.optimization in ("basic", "none") and not is_optimized
        graph = network_in_precision(network, precision, on_gpu=target.device.is_gpu)
        if provider == CPU and barely_optimized and can_saturate(graph):
            raise UnsupportedError(
                f"On this CPU int8 matmuls saturate under runtime.optimization={self.optimization}"
                ", and give wrong numbers. Use extended or all."
            )
        if provider == CPU and barely_optimized and str(graph.quantization).startswith("qdq"):
            raise UnsupportedError(
                f"Under runtime.optimization={self.optimization}, Q/DQ nodes are not fused and "
                "every matmul runs in fp32. Use extended or all."
            )
        # The user's own graphs and stock implementations are not rewritten for the CPU.
        is_tuned = isinstance(network, TorchNetwork) and network.implementation == "tuned"
        if provider == CPU and is_tuned and self.optimization == "all":
            return optimized_for_cpu(graph), replace(self, optimization="none")
        return graph, self

    def open(self, network: Network, target: Target) -> OrtRuntime:
        if self.inter_threads and self.execution != "parallel" and not target.step:
            log.warning("runtime.inter_threads does nothing without runtime.execution=parallel.")
        if self.memory_pattern and self.execution == "parallel" and not target.step:
            log.warning("runtime.memory_pattern does nothing with runtime.execution=parallel.")
        each_run = run_options(self, target.device)
        provider = resolve_provider(self.provider, target.device.label)
        graph, settings = self.build(network, target)
        precision = _actual_precision(target.precision or graph.precision, provider, target)
        profiles = []
        if provider == TENSORRT:
            profiles = limit_profiles(graph, [envelope(target.profiles)], target.profiles[-1:])
            target = replace(target, profiles=profiles)
        providers = configure_providers(
            provider, graph, target, precision=precision, options=self.provider_options
        )
        label = RuntimeLabel(
            runtime_version=ort.__version__,
            precision=precision,
            provider=provider,
            quantization=graph.quantization,
            float_precision="fp32" if precision == "int8" and provider == CPU else None,
        )
        load = partial(open_session, graph, providers, settings, threads=target.threads)
        return OrtRuntime(
            load, graph, label, options=each_run, device=target.device, profiles=profiles
        )


def _actual_precision(precision: str, provider: str, target: Target) -> str:
    """Return the precision that ONNX Runtime will really compute in.

    This is `precision`, with one exception: under the TensorRT provider, an fp32 network that runs
    at each decoding step, such as a transducer's `joint`, computes in TF32.
    """
    return "tf32" if target.step and (provider, precision) == (TENSORRT, "fp32") else precision
