"""Convert an fp32 graph to fp16 or bf16, the way autocast runs a PyTorch module.

Matmuls and convolutions run in half precision, as do the reshapes, biases, masks and activations
after them. Attention scores are also summed in half precision, as they are the largest tensors.
Norms, softmax, residual sums, and the graph's inputs and outputs stay in fp32.

ONNX Runtime's converter is not used, because it has no bf16. It also lowers the precision of norms
that are built from basic operators, and those norms then overflow.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass, ShapeInferencePass

from speecheval.console import working
from speecheval.errors import UnsupportedError
from speecheval.export.graph import Graph
from speecheval.export.rewrite import save

_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
_MATMULS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"}
# These operators only move or clip the values of their first input, so they work in any type.
_MOVES = {
    "Identity",
    "Transpose",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Split",
    "Flatten",
    "Relu",
    "Gather",
}
_FLOAT = ir.DataType.FLOAT
_FP16_LARGEST = 65504


def write_half(source: Graph, precision: str, path: Path) -> None:
    with working(f"Converting the graph to {precision}"):
        model = ir.load(source.path)
        # Old exporters list each weight as an input too, which would keep its fp32 copy alive.
        RemoveInitializersFromInputsPass()(model)
        if any(node.outputs[0].dtype is None for node in model.graph if node.op_type in _MATMULS):
            ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
        _Converter(model.graph, _TYPES[precision]).convert()
        save(model, path)


class _Converter:
    def __init__(self, graph: ir.Graph, half: ir.DataType) -> None:
        self._graph, self._half = graph, half
        self._halves: dict[ir.Value, ir.Value] = {}

    def convert(self) -> None:
        for node in list(self._graph):
            if slots := self._slots_to_halve(node):
                for slot in slots:
                    node.replace_input_with(slot, self._cast_to_half(node.inputs[slot], node))
                for output in node.outputs:
                    self._restore_after(node, output)

    def _slots_to_halve(self, node: ir.Node) -> list[int]:
        """Return the indices of the node's inputs to cast to half precision.

        An empty list means that the node stays in fp32.
        """
        inputs = node.inputs
        if node.domain not in ("", "ai.onnx"):
            return []
        if node.op_type in _MATMULS:
            present = [(slot, value) for slot, value in enumerate(inputs) if value is not None]
            is_float = all(value.dtype in (_FLOAT, None) for _, value in present)
            return [slot for slot, _ in present] if is_float else []
        pads_with_zeros = node.op_type == "Pad" and not any(inputs[2:3])
        if node.op_type in (*_MOVES, "Gelu") or pads_with_zeros:
            return [0] if self._was_halved(inputs[0]) else []
        if node.op_type not in ("Add", "Mul") or not any(map(self._was_halved, inputs)):
            return []
        others = [value for value in inputs if not self._was_halved(value)]
        if node.op_type == "Mul":
            return [0, 1] if any(map(_is_mask, others)) else []
        is_score = _feeds_softmax(node) and all(map(_is_attention_bias, others))
        return [0, 1] if is_score or any(map(_is_bias, others)) else []

    def _was_halved(self, value: ir.Value | None) -> bool:
        """Tell whether a value was computed in half precision, and then cast back to fp32."""
        producer = value and value.producer()
        return producer is not None and "restores" in producer.meta

    def _cast_to_half(self, value: ir.Value | None, user: ir.Node) -> ir.Value:
        assert value is not None
        if value not in self._halves:
            half = ir.Value(name=f"{value.name}/half", type=ir.TensorType(self._half))
            if (constant := ir.convenience.get_const_tensor(value)) is not None:
                half.const_value = self._rounded(constant, value)
                half.shape = ir.Shape(constant.shape.numpy())
                self._graph.register_initializer(half)
            elif move := _move_of_weights(value):
                # Convert the stored weights, so the file shrinks and is read as half precision.
                inputs = [self._cast_to_half(move.inputs[0], user), *move.inputs[1:]]
                moved = ir.Node("", move.op_type, inputs, move.attributes.values(), outputs=[half])
                self._graph.insert_before(user, moved)
            else:
                self._graph.insert_before(user, _cast(value, half))
            self._halves[value] = half
        return self._halves[value]

    def _rounded(self, constant: ir.TensorProtocol, value: ir.Value) -> ir.TensorProtocol:
        weights = constant.numpy()
        if self._half == ir.DataType.FLOAT16 and np.abs(weights).max(initial=0) > _FP16_LARGEST:
            raise UnsupportedError(
                f"The weight {value.name} is too large for fp16. Use bf16 or fp32."
            )
        return ir.Tensor(weights.astype(self._half.numpy()), self._half, name=f"{value.name}/half")

    def _restore_after(self, node: ir.Node, half: ir.Value) -> None:
        """Insert a Cast to fp32 after the node's half-precision output.

        The Cast's result takes over the name and the consumers of that output.
        """
        restored = ir.Value(name=half.name, type=ir.TensorType(_FLOAT), shape=half.shape)
        half.name, half.type = f"{half.name}/half", ir.TensorType(self._half)
        half.replace_all_uses_with(restored, replace_graph_outputs=True)
        cast = _cast(half, restored)
        cast.meta["restores"] = True
        self._graph.insert_after(node, cast)
        self._halves[restored] = half


def _move_of_weights(value: ir.Value) -> ir.Node | None:
    """If `value` is just a rearranged (say, transposed) constant, return the node producing it."""
    move = value.producer()
    if move is None or move.op_type not in _MOVES or len(move.outputs) > 1:
        return None
    source = move.inputs[0]
    assert source is not None
    is_constant = ir.convenience.get_const_tensor(source) is not None
    return move if is_constant or _move_of_weights(source) else None


def _is_bias(value: ir.Value | None) -> bool:
    constant = None if value is None else ir.convenience.get_const_tensor(value)
    return constant is not None and len(constant.shape) == 1


def _origin(value: ir.Value | None) -> ir.Node | None:
    """Return the node that computes a value, looking back through reshapes, slices and the like."""
    node = value.producer() if value else None
    return _origin(node.inputs[0]) if node is not None and node.op_type in _MOVES else node


def _is_mask(value: ir.Value | None) -> bool:
    """Tell whether a value is a mask of zeros and ones, cast from a boolean tensor."""
    node = _origin(value)
    source = node.inputs[0] if node is not None and node.op_type == "Cast" else None
    return source is not None and source.dtype == ir.DataType.BOOL


def _is_attention_bias(value: ir.Value | None) -> bool:
    """Tell whether a value is an additive attention mask that cannot overflow in fp16."""
    node = _origin(value)
    if node is None or node.op_type != "Where":
        return False
    choices = [ir.convenience.get_const_tensor(each) if each else None for each in node.inputs[1:]]
    return all(c is not None and np.abs(c.numpy()).max() < _FP16_LARGEST / 2 for c in choices)


def _feeds_softmax(node: ir.Node) -> bool:
    users = node.outputs[0].consumers()
    return len(users) == 1 and (
        users[0].op_type == "Softmax" or (users[0].op_type == "Add" and _feeds_softmax(users[0]))
    )


def _cast(source: ir.Value, result: ir.Value) -> ir.Node:
    assert result.dtype is not None
    return ir.node("Cast", [source], {"to": int(result.dtype)}, outputs=[result], name=result.name)
