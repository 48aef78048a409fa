"""Convert an fp32 graph to dynamic int8, with a scale for each weight column and each frame.

ONNX Runtime's own quantiser uses one scale for a whole tensor of activations. That makes an
utterance's output depend on the rest of its batch, and greatly raises wav2vec2's WER.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from speecheval.console import working
from speecheval.errors import UnsupportedError
from speecheval.export.graph import DYNAMIC_RECIPE, RECIPE_KEY, SEVEN_BITS, Graph
from speecheval.export.rewrite import Matmul, Splice, find_matmuls, save

_LARGEST = 127
_SMALLEST_PEAK = 1e-12
_MIN_MATMULS_TO_SKIP_LAST = 5
_DYNAMIC_SINCE_OPSET, _QDQ_SINCE_OPSET = 11, 13
# A frame that was divided by its peak lies within [-1, 1], so one fixed scale suits every frame.
_FRAME_SCALE = np.array(1 / _LARGEST, np.float32)
_FRAME_ZERO_POINT = np.array(_LARGEST + 1, np.uint8)


@dataclass(frozen=True)
class Int8Form:
    """The options for writing a graph's int8 quantise and dequantise (Q/DQ) nodes.

    `symmetric` gives activations a zero point of 0, which TensorRT needs. `seven_bits` limits
    weights to 7 bits, so that matmuls cannot overflow on an x86 CPU without VNNI.
    """

    symmetric: bool = False
    seven_bits: bool = False

    def label(self, scales: str) -> str:
        parts = ["qdq", scales]
        if self.symmetric:
            parts.append("symmetric")
        if self.seven_bits:
            parts.append("7bit")
        return "-".join(parts)


@dataclass(frozen=True)
class _QuantizedFrames:
    """A matmul's 8-bit input, which dequantises to `(values - zero_point) * scale * peaks`."""

    values: ir.Value
    scale: ir.Value
    zero_point: ir.Value
    peaks: ir.Value


def write_int8(source: Graph, path: Path, qdq: Int8Form | None = None) -> None:
    """Write an int8 copy of the graph, using MatMulInteger, or Q/DQ nodes if `qdq` is given."""
    model = ir.load(source.path)
    matmuls = choose_matmuls(source, model, _QDQ_SINCE_OPSET if qdq else _DYNAMIC_SINCE_OPSET)
    with working("Converting the graph to int8"):
        quantized: dict[ir.Value, _QuantizedFrames] = {}
        for matmul in matmuls:
            splice = Splice(matmul.node)
            if matmul.source not in quantized:
                quantized[matmul.source] = _quantize_frames(matmul.source, splice)
            _replace_matmul(matmul, quantized[matmul.source], splice=splice, qdq=qdq)
        model.metadata_props[RECIPE_KEY] = qdq.label("per-frame") if qdq else DYNAMIC_RECIPE
        save(model, path)


def choose_matmuls(source: Graph, model: ir.Model, opset: int = _QDQ_SINCE_OPSET) -> list[Matmul]:
    """Return the matmuls to quantise. Raise unless they hold most of the graph's weights."""
    matmuls = list(find_matmuls(model.graph))
    # The last layer stays in fp32, since its rounding decides between close tokens and it costs
    # little. The exception is a decoder step, where the last layer can be much of the work.
    if len(matmuls) >= _MIN_MATMULS_TO_SKIP_LAST:
        is_large = 5 * matmuls[-1].weight.size > sum(each.weight.size for each in matmuls)
        if not (is_large and _is_step(matmuls[-1].source)):
            matmuls.pop()
    # Embedding tables do not count, because a decoder step reads only one row of them.
    constants = [
        value.const_value
        for value in model.graph.initializers.values()
        if any(user.op_type != "Gather" for user in value.consumers())
    ]
    weights = sum(tensor.size for tensor in constants if tensor and len(tensor.shape) > 1)
    if 2 * sum(matmul.weight.size for matmul in matmuls) <= weights or not matmuls:
        raise UnsupportedError(
            f"int8 applies to matmuls, and most weights of {source.path} are in other "
            "operators, so int8 would be a false label. Quantise the graph with another tool, "
            "and run it as model=onnx."
        )
    if model.opset_imports.get("", 0) < opset:
        raise UnsupportedError(f"{source.path} has an opset too old for int8. Export it again.")
    return matmuls


def _is_step(value: ir.Value) -> bool:
    return value.shape is not None and value.shape[1:-1] == (1,)


def level_frames(source: ir.Value, splice: Splice) -> tuple[ir.Value, ir.Value]:
    """Add nodes that divide each frame by its peak magnitude, and return `(scaled frames, peaks)`.

    Without this, one int8 scale for the whole tensor would round the quiet frames to zero.
    """
    high, low = (splice.reduce(kind, source, -1) for kind in ("ReduceMax", "ReduceMin"))
    floor = splice.constant(np.array(_SMALLEST_PEAK, np.float32))
    peaks = splice.apply("Max", high, splice.apply("Neg", low), floor)
    return splice.apply("Mul", source, splice.apply("Reciprocal", peaks)), peaks


def _quantize_frames(source: ir.Value, splice: Splice) -> _QuantizedFrames:
    levelled, peaks = level_frames(source, splice)
    scale, zero_point = splice.constant(_FRAME_SCALE), splice.constant(_FRAME_ZERO_POINT)
    values = splice.apply("QuantizeLinear", levelled, scale, zero_point)
    return _QuantizedFrames(values=values, scale=scale, zero_point=zero_point, peaks=peaks)


def _replace_matmul(
    matmul: Matmul, frames: _QuantizedFrames, *, splice: Splice, qdq: Int8Form | None
) -> None:
    """Replace an fp32 matmul by an int8 one, whose weights have a scale for each column."""
    weight = matmul.weight.numpy()
    scales = np.abs(weight).max(0) / (SEVEN_BITS if qdq and qdq.seven_bits else _LARGEST)
    scales[scales == 0] = 1
    rounded = splice.constant(np.rint(weight / scales).astype(np.int8))
    zeros = splice.constant(np.zeros(scales.shape, np.int8))
    if qdq:
        product = splice.apply(
            "MatMul",
            splice.apply("DequantizeLinear", frames.values, frames.scale, frames.zero_point),
            splice.apply("DequantizeLinear", rounded, splice.constant(scales), zeros, axis=1),
        )
    else:
        sums = splice.apply("MatMulInteger", frames.values, rounded, frames.zero_point, zeros)
        floats = splice.apply("Cast", sums, to=int(ir.DataType.FLOAT))
        product = splice.apply("Mul", floats, splice.constant(scales * _FRAME_SCALE))
    splice.finish(matmul.node.outputs[0], splice.apply("Mul", product, frames.peaks))
