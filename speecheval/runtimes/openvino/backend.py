"""`runtime=openvino`: compile an ONNX graph for the CPU, and verify the precision it runs in."""

from collections import Counter
from collections.abc import Iterator, Mapping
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
from speecheval.runtimes.openvino.runtime import OpenVinoRuntime, import_openvino, last_line

_OPENVINO_TYPES = {"fp32": "f32", "bf16": "bf16"}
_PRECISIONS = {"f32": "fp32", "bf16": "bf16", "f16": "fp16", "u8": "int8", "i8": "int8"}
_LAYERS_WITH_WEIGHTS = ("FullyConnected", "Convolution", "Deconvolution")


@dataclass(frozen=True)
class OpenVinoBackend:
    """OpenVINO's settings. In an int8 graph, unquantised layers run in `float_precision`."""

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
        # With no precision given, the graph may turn out to be int8.
        if self._float_precision(precision or "int8") == "bf16" and not has_bf16():
            raise UnsupportedError(
                "OpenVINO needs an x86 CPU with AVX-512 BF16 or AMX for bf16. On this CPU it would "
                "compute in another precision. Use fp32."
            )
        return device

    def build(self, network: Network, target: Target) -> Graph:
        """Return the ONNX graph to compile. For bf16, OpenVINO casts the fp32 graph itself."""
        precision = target.precision or network.graph().precision
        if precision == "fp16":
            raise UnsupportedError(
                f"{network.graph().path} is an fp16 graph, and OpenVINO cannot compute in fp16. "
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
        floats = self._float_precision(precision)
        compile_model = partial(_compile, graph, floats, target.threads)
        compiled = compile_model(profiling=False)
        layers = _count_layer_precisions(compiled)
        actual = _actual_precision(layers, graph, precision, is_step=bool(target.step))
        by_count = sum(layers.values(), Counter[str]()).most_common()
        floats = next((name for name, _ in by_count if name != "int8"), floats)
        label = RuntimeLabel(
            runtime_version=self.version(),
            precision=actual,
            provider="CPU",
            quantization=graph.quantization,
            float_precision=floats if actual == "int8" else None,
        )
        compile_profiled = partial(compile_model, profiling=True)
        return OpenVinoRuntime(compiled, graph, label, compile_profiled=compile_profiled)

    def save_native(self, graph: Graph, path: Path) -> None:
        """Save the graph as OpenVINO's `.xml` and `.bin`, without compressing its weights."""
        path = path.with_suffix(".xml")
        import_openvino().save_model(_read(graph), path, compress_to_fp16=False)
        log.info(
            "Compile %s with INFERENCE_PRECISION_HINT=%s. The file cannot store this setting.",
            path.name,
            _OPENVINO_TYPES[self._float_precision(graph.precision)],
        )

    def _float_precision(self, precision: str) -> str:
        return self.float_precision if precision == "int8" else precision


def has_bf16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & set(cpu_features()))


def _read(graph: Graph) -> Any:
    try:
        return import_openvino().Core().read_model(graph.path)
    except Exception as error:  # OpenVINO's exceptions share no narrower base.
        raise _refusal(graph, error) from error


def _compile(graph: Graph, floats: str, threads: int, *, profiling: bool) -> Any:
    # By default OpenVINO uses bf16 where the CPU has it, and quantises activations and caches.
    settings = {
        "INFERENCE_PRECISION_HINT": _OPENVINO_TYPES[floats],
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "KV_CACHE_PRECISION": _OPENVINO_TYPES[floats],
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
        "PERF_COUNT": profiling,
    }
    model = _read(graph)
    _refuse_faulty_branches(model, graph)
    try:
        return import_openvino().Core().compile_model(model, "CPU", settings)
    except Exception as error:  # OpenVINO's exceptions share no narrower base.
        raise _refusal(graph, error) from error


def _refusal(graph: Graph, error: Exception) -> UnsupportedError:
    return UnsupportedError(
        f"OpenVINO cannot compile {graph.path}: {last_line(error)}. runtime=onnx may still run it."
    )


def _refuse_faulty_branches(model: Any, graph: Graph) -> None:
    """Refuse an `If` node that has several outputs, unless their shapes are fixed.

    OpenVINO 2026.5 can silently return wrong values from such a node when its outputs grow.
    """
    for node in _all_nodes(model):
        shapes = [output.get_partial_shape() for output in node.outputs()]
        is_branch = node.get_type_name() == "If"
        if is_branch and len(shapes) > 1 and any(shape.is_dynamic for shape in shapes):
            raise UnsupportedError(
                f"{graph.path} has an If node ({node.get_friendly_name()}) with several outputs "
                "of varying shape, for which OpenVINO can give wrong values. Use runtime=onnx."
            )


def _all_nodes(model: Any) -> Iterator[Any]:
    """Yield the nodes of an OpenVINO model, including those inside its branches and loops."""
    for node in model.get_ops():
        yield node
        if node.get_type_name() == "If":
            yield from _all_nodes(node.get_then_body())
            yield from _all_nodes(node.get_else_body())
        elif node.get_type_name() in ("Loop", "TensorIterator"):
            yield from _all_nodes(node.get_function())


def _count_layer_precisions(compiled: Any) -> dict[str, Counter[str]]:
    """Count the compiled model's matmuls and convolutions, by layer type and then by precision."""
    found = {kind: Counter[str]() for kind in (*_LAYERS_WITH_WEIGHTS, "MatMul")}
    for layer in (each.get_rt_info() for each in compiled.get_runtime_model().get_ops()):
        if (kind := layer["layerType"].astype(str)) in found:
            dtype = layer["runtimePrecision"].astype(str)
            found[kind][_PRECISIONS.get(dtype, dtype)] += 1
    return found


def _actual_precision(
    found: Mapping[str, Counter[str]], graph: Graph, wanted: str, *, is_step: bool
) -> str:
    """Return the precision in which OpenVINO compiled most of the layers counted in `found`.

    Raise if that precision is not `wanted`, unless `is_step` is set. `is_step` marks a network that
    runs at each decoding step, such as a transducer's `joint`.
    """
    # MatMul layers belong to attention and stay in floats. Count them only if no layer has weights.
    counts = sum((found[kind] for kind in _LAYERS_WITH_WEIGHTS), Counter()) or found["MatMul"]
    # speecheval's int8 leaves convolutions in floats, so int8 linear layers alone are enough.
    judged = [counts, found["FullyConnected"]] if wanted == "int8" else [counts]
    if not counts or any(2 * each[wanted] > each.total() for each in judged):
        return wanted
    del counts[wanted]
    actual = counts.most_common(1)[0][0]
    if is_step:
        return actual
    message = f"OpenVINO would run most of {graph.path} in {actual}, and not in {wanted}."
    if wanted == "int8":
        message += " It runs only Q/DQ graphs in int8. Start from the fp32 graph."
    raise UnsupportedError(message)
