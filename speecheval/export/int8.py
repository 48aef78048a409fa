"""Write dynamic int8 into an fp32 graph: weights scaled by column, activations by frame.

ONNX Runtime's own quantiser scales activations by tensor alone, which wav2vec2 does not survive.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from speecheval.console import working
from speecheval.errors import UnsupportedError
from speecheval.export.graph import RECIPE_KEY, SEVEN_BITS, Graph
from speecheval.export.rewrite import Matmul, Splice, find_matmuls, save

_LARGEST = 127
_SMALLEST_PEAK = 1e-12
_FEWEST_TO_SPARE_ONE = 5
_DYNAMIC_SINCE_OPSET, _QDQ_SINCE_OPSET = 11, 13


@dataclass(frozen=True)
class Int8Form:
    """How Q/DQ nodes are written.

    TensorRT needs `symmetric` activations. With weights of `seven_bits`, the u8s8 matmul of an x86
    CPU without VNNI cannot saturate.
    """

    symmetric: bool = False
    seven_bits: bool = False

    def label(self, scales: str) -> str:
        return "-".join(
            ["qdq", scales, *["symmetric"] * self.symmetric, *["7bit"] * self.seven_bits]
        )


def write_int8(source: Graph, path: Path, qdq: Int8Form | None = None) -> None:
    """Use ONNX's integer operators, or for a runtime that fuses only Q/DQ nodes, that form."""
    model = ir.load(source.path)
    matmuls = choose_matmuls(source, model, _QDQ_SINCE_OPSET if qdq else _DYNAMIC_SINCE_OPSET)
    with working("Converting the graph to int8"):
        quantized: dict[ir.Value, tuple[ir.Value, ...]] = {}
        for matmul in matmuls:
            _quantize(matmul, quantized, qdq)
        if qdq:
            model.metadata_props[RECIPE_KEY] = qdq.label("per-frame")
        save(model, path)


def choose_matmuls(source: Graph, model: ir.Model, opset: int = _QDQ_SINCE_OPSET) -> list[Matmul]:
    """Return the matmuls to quantise, or refuse a graph that would mostly stay in floats."""
    matmuls = list(find_matmuls(model.graph))
    # The last layer decides the close calls, and costs little but in a decoder's step.
    if len(matmuls) >= _FEWEST_TO_SPARE_ONE:
        is_large = 5 * matmuls[-1].weight.size > sum(each.weight.size for each in matmuls)
        if not (is_large and _is_step(matmuls[-1].source)):
            matmuls.pop()
    # A step reads one row of an embedding, however many it has.
    constants = [
        value.const_value
        for value in model.graph.initializers.values()
        if any(user.op_type != "Gather" for user in value.consumers())
    ]
    weights = sum(tensor.size for tensor in constants if tensor and len(tensor.shape) > 1)
    if 2 * sum(matmul.weight.size for matmul in matmuls) <= weights or not matmuls:
        raise UnsupportedError(
            f"int8 applies to matmuls, and most weights of {source.path} lie elsewhere, "
            "so it would be a false label. Bring a graph quantised by other means as model=onnx."
        )
    if model.opset_imports.get("", 0) < opset:
        raise UnsupportedError(f"{source.path} is of an opset too old for int8. Export it again.")
    return matmuls


def follows_norm(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type == "LayerNormalization"


def _is_step(value: ir.Value) -> bool:
    return value.shape is not None and value.shape[1:-1] == (1,)


def level_frames(source: ir.Value, splice: Splice) -> tuple[ir.Value, ir.Value]:
    """Return each frame divided by its peak, and the peaks.

    One step for a whole tensor would round a quiet frame beside a loud one to nothing.
    """
    high, low = (splice.reduce(kind, source, -1) for kind in ("ReduceMax", "ReduceMin"))
    floor = splice.constant(np.array(_SMALLEST_PEAK, np.float32))
    peaks = splice.apply("Max", high, splice.apply("Neg", low), floor)
    return splice.apply("Mul", source, splice.apply("Reciprocal", peaks)), peaks


def _quantize(
    matmul: Matmul, quantized: dict[ir.Value, tuple[ir.Value, ...]], qdq: Int8Form | None
) -> None:
    """`quantized` holds the activations that already have an int8 copy."""
    splice, weight, source = Splice(matmul.node), matmul.weight.numpy(), matmul.source
    steps = np.abs(weight).max(0) / (SEVEN_BITS if qdq and qdq.seven_bits else _LARGEST)
    steps[steps == 0] = 1
    rounded = splice.constant(np.rint(weight / steps).astype(np.int8))
    zeros = splice.constant(np.zeros(steps.shape, np.int8))
    if source not in quantized:
        quantized[source] = _quantize_activations(source, splice, qdq)
    activations, step, zero, *factors = quantized[source]
    if qdq:
        result = splice.apply(
            "MatMul",
            splice.apply("DequantizeLinear", activations, step, zero),
            splice.apply("DequantizeLinear", rounded, splice.constant(steps), zeros, axis=1),
        )
    else:
        sums = splice.apply("MatMulInteger", activations, rounded, zero, zeros)
        result = splice.apply("Cast", sums, to=int(ir.DataType.FLOAT))
        factors.insert(0, splice.apply("Mul", step, splice.constant(steps)))
    for factor in factors:
        result = splice.apply("Mul", result, factor)
    splice.finish(matmul.node.outputs[0], result)


def _quantize_activations(
    source: ir.Value, splice: Splice, qdq: Int8Form | None
) -> tuple[ir.Value, ...]:
    """Return the bytes, their step and their zero, and each frame's peak if it was divided out.

    A norm's output has no quiet frames, and is spared that work. In a decoder's step each frame is
    another utterance's, so there the step and the zero are fixed, and no row can affect another.
    Q/DQ nodes have no other way.
    """
    is_fixed = qdq or _is_step(source)
    if follows_norm(source) and not is_fixed:
        return tuple(splice.node("DynamicQuantizeLinear", [source], outputs=3))
    levelled, peaks = level_frames(source, splice)
    if not is_fixed:
        return *splice.node("DynamicQuantizeLinear", [levelled], outputs=3), peaks
    step = splice.constant(np.array(1 / _LARGEST, np.float32))
    zero = splice.constant(np.array(_LARGEST + 1, np.uint8))
    return splice.apply("QuantizeLinear", levelled, step, zero), step, zero, peaks
