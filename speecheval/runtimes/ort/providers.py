"""ONNX Runtime's execution providers: their names, what each can compute, and its options."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime as ort

from speecheval.errors import RequestError, UnsupportedError, suggestion
from speecheval.export.graph import Graph
from speecheval.io.cache import cache_directory
from speecheval.io.files import compute_digest
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import CudaDevice, gpu_count, gpu_fault
from speecheval.tensors import Profile, ShapeRange

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
GPU_HINT = (
    "In a clone, run `scripts/setup gpu`. "
    "Elsewhere, run: pip uninstall -y onnxruntime && pip install onnxruntime-gpu"
)
# Patterns of provider options that change the device or precision, under the key to use instead.
_RESERVED = {
    "device=": r"^device(_type)?$|dla_enable|backend_(path|type)|compute_?units|load_config",
    "precision=": r"precision|tf32|(b?fp?16|int8|fp8)_enable|(enable|use|allow)_\w*(b?fp?16|int8)",
}
_RESERVED_ON_CUDA = _RESERVED | {
    "device=": _RESERVED["device="] + r"|^device_id$|user_compute_stream"
}
ON_THE_CPU = ("cpu", "xnnpack", "dnnl", "acl")

Providers = list[tuple[str, dict[str, Any]]]


def short_name(provider: str) -> str:
    name = provider.lower().removesuffix("executionprovider")
    return "tensorrt" if name == "trt" else name


def resolve_provider(asked: str | None, device: str) -> str:
    """Return the full name of the provider `asked`. If `asked` is None, choose one for `device`."""
    if asked is None:
        may_use_gpu = device == "auto" and CUDA in ort.get_available_providers()
        found_gpu = may_use_gpu and gpu_count() and not gpu_fault()
        return CUDA if found_gpu or device.startswith("cuda") else CPU
    known = {short_name(name): name for name in ort.get_all_providers()}
    if short_name(asked) not in known:
        raise RequestError(
            f"runtime.provider={asked} is not an execution provider. "
            + suggestion(short_name(asked), known)
        )
    return str(known[short_name(asked)])


def require_installed(provider: str) -> None:
    if provider not in ort.get_available_providers():
        raise UnsupportedError(
            f"This ONNX Runtime has no {provider}, only "
            f"{', '.join(ort.get_available_providers())}. "
            + (GPU_HINT if provider in (CUDA, TENSORRT) else "Install a build that has it.")
        )


def require_precision(provider: str, precision: str | None) -> None:
    if precision == "bf16":
        raise UnsupportedError("runtime=onnx has no bf16. Use runtime=torch, openvino or trt.")
    if precision in ("fp16", "tf32") and provider == CPU:
        raise UnsupportedError(
            f"ONNX Runtime's CPU provider would compute {precision} in fp32. "
            "Use a GPU, or precision=fp32 or int8."
        )
    if precision == "tf32" and provider not in (CUDA, TENSORRT):
        raise UnsupportedError(f"{provider} has no TF32. Use runtime.provider=cuda, or fp32.")
    if precision == "int8" and provider == CUDA:
        raise UnsupportedError(
            "ONNX Runtime's CUDA provider would compute int8 in floats or on the CPU. "
            "Use device=cpu, or runtime=trt with calibration=PATH."
        )
    if precision == "fp32" and provider == TENSORRT:
        raise UnsupportedError(
            "ONNX Runtime's TensorRT provider cannot turn TF32 off, so fp32 would be a false "
            "label. Use precision=tf32 or fp16, or runtime=trt."
        )


def refuse_reserved_options(options: Mapping[str, Any], *, on_cuda: bool) -> None:
    """Refuse provider options that would move the work to another device or precision."""
    for key, pattern in (_RESERVED_ON_CUDA if on_cuda else _RESERVED).items():
        if taken := [name for name in options if re.search(pattern, name, re.IGNORECASE)]:
            raise RequestError(
                f"runtime.provider_options.{taken[0]} cannot be set, since the result would then "
                f"be labelled with the wrong {key.rstrip('=')}. Use {key} instead."
            )


def configure_providers(
    provider: str, graph: Graph, target: Target, *, precision: str, options: Mapping[str, Any]
) -> Providers:
    """Return (provider, options) pairs for a session: `provider` first, then any fallback."""
    device, options = target.device, expand_paths(options)
    if not isinstance(device, CudaDevice):
        return [(provider, options)]
    # On torch's stream, the provider's work runs in order with the other stages and can be timed.
    shared = {"device_id": device.index, "user_compute_stream": str(device.stream_handle)}
    # By default, cuDNN would repeat an exhaustive algorithm search for every new input length.
    cuda = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": int(precision == "tf32")}
    if provider == CUDA:
        return [(CUDA, shared | cuda | options)]
    bounds = _bounds(graph, target.profiles)
    key = compute_digest([graph.digest, precision, bounds, options, device.name, ort.__version__])
    # The TensorRT provider parses booleans as True or False, but the CUDA provider as 1 or 0.
    tensorrt = {
        "trt_fp16_enable": precision == "fp16",
        "trt_int8_enable": precision == "int8",
        "trt_layer_norm_fp32_fallback": True,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache_directory(f"ort-engines/{key}")),
    }
    return [(TENSORRT, shared | bounds | tensorrt | options), (CUDA, shared | cuda)]


def expand_paths(options: Mapping[str, Any]) -> dict[str, Any]:
    """Expand `~` in the options' values, since providers do not."""
    return {k: os.path.expanduser(v) if isinstance(v, str) else v for k, v in options.items()}


def _bounds(graph: Graph, profiles: Sequence[Profile]) -> dict[str, str]:
    """Return the options that give the TensorRT provider the range of every input's shape.

    Without them, the provider would rebuild its engine in the middle of a run.
    """
    if not (names := [spec.name for spec in graph.inputs if not spec.is_static]):
        return {}
    ranges = envelope(profiles)
    return {
        f"trt_profile_{corner}_shapes": ",".join(
            f"{name}:{'x'.join(map(str, getattr(ranges[name], corner)))}" for name in names
        )
        for corner in ("min", "opt", "max")
    }


def envelope(profiles: Sequence[Profile]) -> Profile:
    """Merge TensorRT shape profiles into one, from their smallest `min` to their largest `max`.

    The `opt` shapes are those of the profile in the middle of the list.
    """
    return {
        name: ShapeRange(
            tuple(map(min, zip(*(profile[name].min for profile in profiles), strict=True))),
            shapes.opt,
            tuple(map(max, zip(*(profile[name].max for profile in profiles), strict=True))),
        )
        for name, shapes in profiles[len(profiles) // 2].items()
    }
