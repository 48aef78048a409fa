"""Read an ONNX file's inputs, outputs and precision without running it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speecheval.errors import RequestError, first_line
from speecheval.io.cache import cached_value, content_digest
from speecheval.tensors import TensorSpec

if TYPE_CHECKING:
    import onnx
    import onnxruntime

# ONNX's element types, by their number in TensorProto.
_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    16: "bfloat16",
}
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_DYNAMIC_INT8 = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulInteger", "ConvInteger"}
# The input of each operator that holds the weights' scales, or zero points of the same shape.
_WEIGHT_SCALE_INPUT = {
    "MatMulInteger": 3,
    "DynamicQuantizeMatMul": 2,
    "QLinearMatMul": 4,
    "QLinearConv": 4,
    "DequantizeLinear": 1,
}
_READER_VERSION = 2
# The metadata key that records how speecheval quantised a graph, which its operators do not show.
RECIPE_KEY = "speecheval.quantization"
DYNAMIC_RECIPE = "dynamic-per-frame"
CALIBRATION_KEY = "speecheval.calibration"
# With weights up to this size, the sum of two products with uint8 values fits in an int16.
SEVEN_BITS = 64


@dataclass(frozen=True)
class Graph:
    """A description of an ONNX file. `digest` is a hash of the file and its `weights` files."""

    path: Path
    weights: tuple[Path, ...]
    digest: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    precision: str
    quantization: str | None
    metadata: dict[str, str]


def element_type(dtype: str) -> int:
    return next(number for number, name in _DTYPES.items() if name == dtype)


def read_graph(path: Path, digest: str | None = None) -> Graph:
    """Describe an ONNX file. Pass its `digest`, if known, to avoid hashing the weights."""
    if not path.is_file():
        raise RequestError(f"There is no ONNX file at {path}.")
    metadata = cached_value(
        "graph-metadata", [content_digest([path]), _READER_VERSION], lambda: _read_metadata(path)
    )
    weights = tuple(path.parent / name for name in metadata["weights"])
    if missing := [str(file) for file in weights if not file.is_file()]:
        more = " and more" if len(missing) > 5 else ""
        raise RequestError(
            f"{path} keeps its weights in other files, which must lie beside it. "
            f"Missing: {', '.join(missing[:5])}{more}."
        )
    inputs, outputs = (
        tuple(TensorSpec(name, dtype, tuple(shape)) for name, dtype, shape in metadata[side])
        for side in ("inputs", "outputs")
    )
    return Graph(
        path=path,
        weights=weights,
        digest=digest or content_digest([path, *weights]),
        inputs=inputs,
        outputs=outputs,
        precision=metadata["precision"],
        quantization=metadata["quantization"],
        metadata=metadata["metadata"],
    )


def has_seven_bit_weights(graph: Graph) -> bool:
    def read() -> bool:
        import onnx_ir as ir

        nodes = ir.load(graph.path).graph.all_nodes()
        values = {value for node in nodes for value in node.inputs if value}
        tensors = map(ir.convenience.get_const_tensor, values)
        weights = [t for t in tensors if t and len(t.shape) > 1 and t.dtype.name.endswith("INT8")]
        return bool(weights) and all(
            t.numpy().min() >= -SEVEN_BITS and t.numpy().max() <= SEVEN_BITS for t in weights
        )

    return bool(cached_value("graph-metadata", [graph.digest, "seven bits"], read))


def cpu_session(
    path: Path,
    options: "onnxruntime.SessionOptions | None" = None,
    *,
    disabled_optimizers: Sequence[str] = (),
) -> "onnxruntime.InferenceSession":
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors come back as exceptions.
    try:
        return onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=list(disabled_optimizers)
        )
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        raise RequestError(f"ONNX Runtime cannot load {path}: {first_line(error)}") from error


def _read_metadata(path: Path) -> dict[str, Any]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise RequestError(f"{path} is not an ONNX model: {first_line(error)}.") from error
    if not model.graph.output:
        raise RequestError(f"{path} is not an ONNX model: it holds no graph.")
    nodes = list(_nodes(model.graph))
    tensors = [*model.graph.initializer]
    tensors += [item.t for node in nodes for item in node.attribute if item.HasField("t")]
    weights = {
        entry.value
        for tensor in tensors
        for entry in tensor.external_data
        if entry.key == "location"
    }
    for name in weights:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise RequestError(f"{path} names weights outside its own folder: {name}.")
    constants = {tensor.name for tensor in model.graph.initializer}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    quantization = _quantization(nodes, tensors)
    return {
        "inputs": [_spec(value) for value in model.graph.input if value.name not in constants],
        "outputs": [_spec(value) for value in model.graph.output],
        "weights": sorted(weights),
        "precision": _precision(nodes, tensors, quantization),
        "quantization": quantization and metadata.get(RECIPE_KEY, quantization),
        "metadata": metadata,
    }


def _nodes(graph: "onnx.GraphProto") -> Iterator["onnx.NodeProto"]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _spec(value: "onnx.ValueInfoProto") -> tuple[str, str, list[int | str]]:
    tensor = value.type.tensor_type
    shape: list[int | str] = [
        size.dim_value if size.dim_value > 0 else size.dim_param or f"{value.name}_{axis}"
        for axis, size in enumerate(tensor.shape.dim)
    ]
    return value.name, _DTYPES.get(tensor.elem_type, f"onnx type {tensor.elem_type}"), shape


def _quantization(nodes: list["onnx.NodeProto"], tensors: list["onnx.TensorProto"]) -> str | None:
    operators = {node.op_type for node in nodes}
    if operators & _DYNAMIC_INT8:
        kind = "dynamic"
    elif any(operator.startswith("QLinear") for operator in operators):
        kind = "static"
    elif "QuantizeLinear" in operators:
        kind = "qdq"
    elif operators & {"DequantizeLinear", "MatMulNBits"}:
        return "weights-only"
    else:
        return None
    vectors = {t.name for t in tensors if len(t.dims) == 1 and t.dims[0] > 1}
    per_channel = any(
        name in vectors and slot == _WEIGHT_SCALE_INPUT.get(node.op_type)
        for node in nodes
        for slot, name in enumerate(node.input)
    )
    return f"{kind}-per-{'channel' if per_channel else 'tensor'}"


def _precision(
    nodes: list["onnx.NodeProto"], tensors: list["onnx.TensorProto"], quantization: str | None
) -> str:
    """Return "int8" if activations are quantised, and else the precision of most float weights."""
    if quantization and quantization != "weights-only":
        return "int8"
    # A weight that is cast before use counts as the type that it is cast to.
    cast_to = {
        node.input[0]: attribute.i
        for node in nodes
        if node.op_type == "Cast"
        for attribute in node.attribute
        if attribute.name == "to"
    }
    # Embedding tables do not count, because a decoder step reads only one row of them.
    tables = {node.input[0] for node in nodes if node.op_type == "Gather"}
    tables -= {name for node in nodes if node.op_type != "Gather" for name in node.input}
    sizes: Counter[str] = Counter()
    for tensor in [each for each in tensors if each.name not in tables] or tensors:
        dtype = _DTYPES.get(cast_to.get(tensor.name, tensor.data_type))
        if dtype in _PRECISIONS:
            sizes[_PRECISIONS[dtype]] += prod(tensor.dims)
    return sizes.most_common(1)[0][0] if sizes else "fp32"
