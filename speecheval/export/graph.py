"""An ONNX file, and what can be read from it without running it."""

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
    1: "float32", 2: "uint8", 3: "int8", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 16: "bfloat16",
}  # fmt: skip
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_DYNAMIC_INT8 = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulInteger", "ConvInteger"}
_READER_VERSION = 2
# Where our own int8 graphs name their recipe, which their operators do not show.
RECIPE_KEY = "speecheval.quantization"
DYNAMIC_RECIPE = "dynamic-per-frame"
CALIBRATION_KEY = "speecheval.calibration"
# The largest weight whose products with two bytes still sum to 16 bits.
SEVEN_BITS = 64


@dataclass(frozen=True)
class Graph:
    """`digest` names the graph together with its external `weights`."""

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
    """Describe an ONNX file. A file of the cache is named by its `digest` and not hashed again."""
    if not path.is_file():
        raise RequestError(f"There is no ONNX file at {path}.")
    metadata = cached_value(
        "graph-metadata", [content_digest([path]), _READER_VERSION], lambda: _read_metadata(path)
    )
    weights = tuple(path.parent / name for name in metadata["weights"])
    if missing := [str(file) for file in weights if not file.is_file()]:
        raise RequestError(
            f"{path} keeps its weights in other files, which must lie beside it. "
            f"Missing: {', '.join(missing[:5])}{' and more' if missing[5:] else ''}."
        )
    inputs, outputs = (
        tuple(TensorSpec(name, dtype, tuple(shape)) for name, dtype, shape in metadata[side])
        for side in ("inputs", "outputs")
    )
    digest = digest or content_digest([path, *weights])
    return Graph(
        path, weights, digest, inputs, outputs,
        metadata["precision"], metadata["quantization"], metadata["metadata"],
    )  # fmt: skip


def has_seven_bit_weights(graph: Graph) -> bool:
    def read() -> bool:
        import onnx_ir as ir

        tensors = (ir.convenience.get_const_tensor(value) for value in _values(ir.load(graph.path)))
        weights = [t for t in tensors if t and len(t.shape) > 1 and t.dtype.name.endswith("INT8")]
        return bool(weights) and all(
            t.numpy().min() >= -SEVEN_BITS and t.numpy().max() <= SEVEN_BITS for t in weights
        )

    return bool(cached_value("graph-metadata", [graph.digest, "seven bits"], read))


def _values(model: Any) -> set[Any]:
    return {value for node in model.graph.all_nodes() for value in node.inputs if value}


def cpu_session(
    path: Path, options: "onnxruntime.SessionOptions | None" = None, *, unfused: Sequence[str] = ()
) -> "onnxruntime.InferenceSession":
    import onnxruntime

    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors come back as exceptions.
    try:
        return onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=list(unfused)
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
        entry.value for tensor in tensors for entry in tensor.external_data
        if entry.key == "location"
    }  # fmt: skip
    if outside := [
        name for name in weights if Path(name).is_absolute() or ".." in Path(name).parts
    ]:
        raise RequestError(f"{path} names weights outside its own folder: {outside[0]}.")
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
    # Every one of these operators takes zero points, shaped as its scales are.
    vectors = {t.name for t in tensors if len(t.dims) == 1 and t.dims[0] > 1}
    slots = {"MatMulInteger": 3, "DynamicQuantizeMatMul": 2, "QLinearMatMul": 4, "QLinearConv": 4,
             "DequantizeLinear": 1}  # fmt: skip
    per_channel = any(
        name in vectors
        for node in nodes
        if (slot := slots.get(node.op_type)) is not None
        for name in node.input[slot : slot + 1]
    )
    return f"{kind}-per-{'channel' if per_channel else 'tensor'}"


def _precision(
    nodes: list["onnx.NodeProto"], tensors: list["onnx.TensorProto"], quantization: str | None
) -> str:
    """Return the type of the graph's matmuls: int8, or else the type of most of its weights."""
    if quantization and quantization != "weights-only":
        return "int8"
    # Weights that are stored small and cast up before use say nothing of the arithmetic.
    cast_to = {
        node.input[0]: attribute.i
        for node in nodes
        if node.op_type == "Cast"
        for attribute in node.attribute
        if attribute.name == "to"
    }
    # Nor does an embedding, of which a step reads one row.
    tables = {node.input[0] for node in nodes if node.op_type == "Gather"}
    tables -= {name for node in nodes if node.op_type != "Gather" for name in node.input}
    sizes: Counter[str] = Counter()
    for tensor in [each for each in tensors if each.name not in tables] or tensors:
        dtype = _DTYPES.get(cast_to.get(tensor.name, tensor.data_type))
        if dtype in _PRECISIONS:
            sizes[_PRECISIONS[dtype]] += prod(tensor.dims)
    return sizes.most_common(1)[0][0] if sizes else "fp32"
