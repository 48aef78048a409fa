"""Write dynamic int8 into an fp32 graph: weights scaled by column, activations by frame.

ONNX Runtime's own quantiser scales activations by tensor alone, which wav2vec2 does not survive.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from speecheval.console import working
from speecheval.errors import UnsupportedError
from speecheval.export.graph import Graph
from speecheval.export.rewrite import Matmul, Splice, find_matmuls, save

_LARGEST = 127
_SMALLEST_PEAK = 1e-12
_EXTREMES = ("ReduceMax", "ReduceMin")
_FEWEST_TO_SPARE_ONE = 5
_AXES_ARE_INPUTS_SINCE = 18
_DYNAMIC_SINCE_OPSET = 11


def write_int8(source: Graph, path: Path) -> None:
    model = ir.load(source.path)
    matmuls = list(find_matmuls(model.graph))
    if len(matmuls) >= _FEWEST_TO_SPARE_ONE:
        matmuls.pop()  # The last layer costs little, and decides the close calls.
    _require_most(source, model, matmuls)
    with working("Converting the graph to int8"):
        quantized: dict[ir.Value, tuple[ir.Value, ...]] = {}
        for matmul in matmuls:
            _quantize(matmul, quantized)
        save(model, path)


def _require_most(source: Graph, model: ir.Model, matmuls: list[Matmul]) -> None:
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
    if model.opset_imports.get("", 0) < _DYNAMIC_SINCE_OPSET:
        raise UnsupportedError(f"{source.path} is of an opset too old for int8. Export it again.")


def _quantize(matmul: Matmul, quantized: dict[ir.Value, tuple[ir.Value, ...]]) -> None:
    """`quantized` holds the activations that already have an int8 copy."""
    splice, weight, source = Splice(matmul.node), matmul.weight.numpy(), matmul.source
    steps = np.abs(weight).max(0) / _LARGEST
    steps[steps == 0] = 1
    rounded = splice.constant(np.rint(weight / steps).astype(np.int8))
    zeros = splice.constant(np.zeros(steps.shape, np.int8))
    if source not in quantized:
        quantized[source] = _quantize_activations(source, splice)
    activations, step, zero, *peaks = quantized[source]
    sums = splice.apply("MatMulInteger", activations, rounded, zero, zeros)
    result = splice.apply("Cast", sums, to=int(ir.DataType.FLOAT))
    for factor in (splice.apply("Mul", step, splice.constant(steps)), *peaks):
        result = splice.apply("Mul", result, factor)
    splice.finish(matmul.node.outputs[0], result)


def _quantize_activations(source: ir.Value, splice: Splice) -> tuple[ir.Value, ...]:
    """Return the bytes, their step and their zero, and each frame's peak if it was divided out.

    One step for a whole tensor rounds a quiet frame beside a loud one to nothing. A norm's output
    has no quiet frames, and is spared the work. In a decoder's step each frame is another
    utterance's, so there the step and the zero are fixed, and no row can affect another.
    """
    producer = source.producer()
    is_step = source.shape is not None and source.shape[1:-1] == (1,)
    if producer is not None and producer.op_type == "LayerNormalization" and not is_step:
        return tuple(splice.node("DynamicQuantizeLinear", [source], outputs=3))
    if splice.opset >= _AXES_ARE_INPUTS_SINCE:
        high, low = (splice.apply(kind, source, splice.integers(-1)) for kind in _EXTREMES)
    else:
        high, low = (splice.apply(kind, source, axes=[-1]) for kind in _EXTREMES)
    floor = splice.constant(np.array(_SMALLEST_PEAK, np.float32))
    peaks = splice.apply("Max", high, splice.apply("Neg", low), floor)
    levelled = splice.apply("Mul", source, splice.apply("Reciprocal", peaks))
    if is_step:
        step = splice.constant(np.array(1 / _LARGEST, np.float32))
        zero = splice.constant(np.array(_LARGEST + 1, np.uint8))
        return splice.apply("QuantizeLinear", levelled, step, zero), step, zero, peaks
    return *splice.node("DynamicQuantizeLinear", [levelled], outputs=3), peaks
