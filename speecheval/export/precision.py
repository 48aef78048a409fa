"""Convert a graph to another precision, and cache the result."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from speecheval.errors import UnsupportedError
from speecheval.export.calibration import Calibration
from speecheval.export.cpu_graph import u8s8_saturates
from speecheval.export.graph import Graph, read_graph
from speecheval.export.network import Network, OnnxNetwork
from speecheval.io.cache import cached_folder

# Raise a version whenever a change to its conversion changes the result. The int8 version is also
# part of a run's identity.
CONVERSION_VERSIONS = {"int8": 3, "fp16": 2, "bf16": 2}


def network_in_precision(
    network: Network, precision: str, *, on_gpu: bool, qdq: bool = False
) -> Graph:
    calibration = getattr(network, "calibration", None)
    return in_precision(network.graph(), precision, on_gpu=on_gpu, qdq=qdq, calibration=calibration)


def in_precision(
    graph: Graph,
    precision: str,
    *,
    on_gpu: bool,
    qdq: bool = False,
    calibration: Calibration | None = None,
) -> Graph:
    """Return the graph converted to `precision`. TF32 uses the fp32 graph unchanged.

    int8 quantisation is static if `calibration` is given, and dynamic if not. With `qdq`, dynamic
    int8 is written as QuantizeLinear and DequantizeLinear nodes.
    """
    has_qdq = calibration or (graph.quantization or "").startswith("qdq")
    if precision == "int8" and on_gpu and not has_qdq:
        raise no_qdq(f"a {graph.quantization or graph.precision} graph")
    if graph.precision == ("fp32" if precision == "tf32" else precision):
        return graph
    if graph.precision != "fp32" or graph.quantization:
        raise UnsupportedError(
            f"{graph.path} holds {graph.quantization or graph.precision} weights, which cannot be "
            f"made {precision}. Leave precision unset, or start from the fp32 graph."
        )
    key: list[Any] = [graph.digest, precision, CONVERSION_VERSIONS[precision]]
    write: Callable[[Path], None]
    if precision == "int8":
        from speecheval.export.int8 import Int8Form, write_int8
        from speecheval.export.static_int8 import SMOOTHING, write_static_int8

        form = Int8Form(symmetric=on_gpu, seven_bits=not on_gpu and u8s8_saturates())
        if qdq or calibration:
            key.append(asdict(form))
        if calibration:
            key += [calibration.key, {"smoothing": SMOOTHING, "levelled": "unnormed"}]
            write = partial(write_static_int8, graph, calibration=calibration, form=form)
        else:
            write = partial(write_int8, graph, qdq=form if qdq else None)
    else:
        from speecheval.export.half import write_half

        write = partial(write_half, graph, precision)
    folder = cached_folder("graphs", key, lambda draft: write(draft / "model.onnx"))
    converted = read_graph(folder / "model.onnx", folder.name)
    if converted.precision != precision:
        raise UnsupportedError(
            f"{graph.path} has too few weights in matmuls that can be made {precision}, "
            "so that would be a false label."
        )
    return converted


def step_precision(network: Network, precision: str | None, *, on_gpu: bool) -> str | None:
    """Return the precision for a decoder's network, such as a transducer's joint network.

    This is `precision` if the network can be converted to it, and otherwise the precision that the
    network's graph already has.
    """
    needs_conversion = {"int8"}
    # PyTorch modules run in half precision as they are, and so does a graph under OpenVINO's bf16.
    if isinstance(network, OnnxNetwork):
        needs_conversion |= {"fp16", "bf16"} if on_gpu else {"fp16"}
    if precision is None or precision not in needs_conversion:
        return precision
    graph = network.graph()
    try:
        return in_precision(graph, precision, on_gpu=on_gpu).precision
    except UnsupportedError:
        return graph.precision


def no_qdq(instead: str) -> UnsupportedError:
    return UnsupportedError(
        f"int8 on a GPU needs a graph with symmetric Q/DQ nodes, and this is {instead}. "
        "Set calibration=PATH to a folder of audio, or use precision=fp16."
    )
