"""`runtime=openvino`: compile a graph for the CPU, in the precision asked for and no other."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from speecheval.console import log
from speecheval.errors import UnsupportedError
from speecheval.export.cpu_graph import can_saturate
from speecheval.export.graph import Graph
from speecheval.export.network import Network
from speecheval.export.precision import network_in_precision
from speecheval.measure.machine import cpu_features
from speecheval.runtimes.base import Precision, RuntimeLabel, Target
from speecheval.runtimes.devices import Device, open_device
from speecheval.runtimes.openvino.library import import_openvino
from speecheval.runtimes.openvino.runtime import OpenVinoRuntime, last_line

_HINTS = {"fp32": "f32", "bf16": "bf16"}
_LABELS = {"f32": "fp32", "bf16": "bf16", "f16": "fp16", "u8": "int8", "i8": "int8"}
_WITH_WEIGHTS = ("FullyConnected", "Convolution", "Deconvolution", "MatMul")


@dataclass(frozen=True)
class OpenVinoBackend:
    """`float_precision` is that of the layers outside int8."""

    float_precision: Literal["fp32", "bf16"] = "fp32"

    def version(self) -> str:
        return str(import_openvino().__version__).partition("-")[0]

    def select_device(self, request: str, precision: Precision | None) -> Device:
        if request.startswith("cuda"):
            raise UnsupportedError(
                f"runtime=openvino runs on the CPU, and not on device={request}."
            )
        if precision in ("tf32", "fp16"):
            raise UnsupportedError(f"runtime=openvino has no {precision}. Use fp32, bf16 or int8.")
        device = open_device("cpu" if request == "auto" else request)
        import_openvino()
        if self._floats(precision or "int8") == "bf16" and not has_bf16():
            raise UnsupportedError(
                "OpenVINO needs an x86 CPU with AVX-512 BF16 or AMX for bf16, and would compute it "
                "in another type on this one. Use fp32."
            )
        return device

    def build(self, network: Network, target: Target) -> Graph:
        """bf16 is a way to run an fp32 graph."""
        precision = target.precision or network.graph().precision
        if precision == "fp16":
            raise UnsupportedError(
                f"{network.graph().path} holds fp16, which OpenVINO would compute in another type. "
                "Start from the fp32 graph."
            )
        stored = "fp32" if precision == "bf16" else precision
        graph = network_in_precision(network, stored, on_gpu=False, qdq=True)
        if can_saturate(graph) and not str(graph.quantization).startswith("dynamic"):
            raise UnsupportedError(
                f"On this CPU, which has no VNNI, OpenVINO's int8 matmuls would saturate on the "
                f"8-bit weights of {graph.path}. Use runtime=onnx, or start from the fp32 graph."
            )
        return graph

    def open(self, network: Network, target: Target) -> OpenVinoRuntime:
        graph = self.build(network, target)
        precision = target.precision or graph.precision
        if self.float_precision != "fp32" and precision != "int8" and not target.step:
            log.warning("runtime.float_precision is used only with precision=int8.")
        floats = self._floats(precision)
        compile_model = partial(_compile, graph, floats, target.threads)
        compiled = compile_model(False)
        layers = _layer_types(compiled)
        ran = _require_precision(layers, graph, precision, is_step=bool(target.step))
        by_count = sum(layers.values(), Counter[str]()).most_common()
        floats = next((name for name, _ in by_count if name != "int8"), floats)
        label = RuntimeLabel(
            self.version(), ran, "CPU", graph.quantization, None, floats if ran == "int8" else None
        )
        return OpenVinoRuntime(compiled, partial(compile_model, True), graph, label)

    def save_native(self, graph: Graph, path: Path) -> None:
        """Write OpenVINO's own format, `.xml` and `.bin`, with its weights left as they are."""
        import_openvino().save_model(_read(graph), path.with_suffix(".xml"), compress_to_fp16=False)
        log.info(
            "Compile %s with INFERENCE_PRECISION_HINT=%s, which the file cannot hold.",
            path.with_suffix(".xml").name, _HINTS[self._floats(graph.precision)],
        )  # fmt: skip

    def _floats(self, precision: str) -> str:
        return self.float_precision if precision == "int8" else precision


def has_bf16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & set(cpu_features()))


def _read(graph: Graph) -> Any:
    try:
        return import_openvino().Core().read_model(graph.path)
    except Exception as error:  # OpenVINO's exceptions share no narrower base.
        raise _refusal(graph, error) from error


def _compile(graph: Graph, floats: str, threads: int, profiling: bool) -> Any:
    """Left to itself, OpenVINO takes bf16 where it can, and quantises activations and caches."""
    settings = {
        "INFERENCE_PRECISION_HINT": _HINTS[floats],
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "KV_CACHE_PRECISION": _HINTS[floats],
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
        "PERF_COUNT": profiling,
    }
    model = _read(graph)
    try:
        return import_openvino().Core().compile_model(model, "CPU", settings)
    except Exception as error:  # OpenVINO's exceptions share no narrower base.
        raise _refusal(graph, error) from error


def _refusal(graph: Graph, error: Exception) -> UnsupportedError:
    return UnsupportedError(
        f"OpenVINO cannot compile {graph.path}: {last_line(error)}. runtime=onnx may still run it."
    )


def _layer_types(compiled: Any) -> dict[str, Counter[str]]:
    """Read off the compiled model what its matmuls and convolutions run in."""
    found: dict[str, Counter[str]] = {kind: Counter() for kind in _WITH_WEIGHTS}
    for layer in (each.get_rt_info() for each in compiled.get_runtime_model().get_ops()):
        if (kind := layer["layerType"].astype(str)) in found:
            own = layer["runtimePrecision"].astype(str)
            found[kind][_LABELS.get(own, own)] += 1
    return found


def _require_precision(
    found: Mapping[str, Counter[str]], graph: Graph, wanted: str, *, is_step: bool
) -> str:
    """A decoder's network that is mostly in another type is listed so. An encoder is refused."""
    # Attention's matmuls have no weights, and stay in floats. So do convolutions in our int8.
    counts = sum((found[kind] for kind in _WITH_WEIGHTS[:-1]), Counter()) or found["MatMul"]
    judged = [counts, found["FullyConnected"]] if wanted == "int8" else [counts]
    if not counts or any(2 * each[wanted] > each.total() for each in judged):
        return wanted
    del counts[wanted]
    ran = counts.most_common(1)[0][0]
    if not is_step:
        raise UnsupportedError(
            f"OpenVINO would run most of {graph.path} in {ran}, so {wanted} would be false. "
            + ("It fuses only Q/DQ nodes: start from the fp32 graph." * (wanted == "int8"))
        )
    return ran
