"""Cached copies of a graph in another precision."""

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

# Raise a version whenever a change to its conversion changes the result. That of int8 is also part
# of a run's identity.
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
    """Return the graph with `precision` written into it. TF32 is a way to run an fp32 graph.

    int8 is static with a `calibration`. Without, it is dynamic, and `qdq` asks for Q/DQ nodes.
    """
    has_qdq = calibration or (graph.quantization or "").startswith("qdq")
    if precision == "int8" and on_gpu and not has_qdq:
        raise no_qdq(f"a {graph.quantization or graph.precision} graph")
    if graph.precision == {"tf32": "fp32"}.get(precision, precision):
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
        from speecheval.export.static_int8 import write_static_int8

        form = Int8Form(symmetric=on_gpu, seven_bits=not on_gpu and u8s8_saturates())
        if qdq or calibration:
            key.append(asdict(form))
        if calibration:
            key += [calibration.key, asdict(calibration.recipe)]
            write = partial(write_static_int8, graph, calibration, form)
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
    """Return the precision of a decoder's network: the run's, unless it has no such form."""
    # PyTorch's modules and OpenVINO narrow floats as they run, and need no graph for it.
    halves = ("fp16", "bf16")[: 1 + on_gpu] if isinstance(network, OnnxNetwork) else ()
    if precision is None or precision not in ("int8", *halves):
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
