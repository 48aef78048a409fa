"""Run a graph on ONNX Runtime's CPU provider, with fp16 and bf16 rounded as a GPU rounds them."""

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_Session = ort.InferenceSession
_LARGE_BYTES = 100_000_000


def rounding_session(path, *, peaks=False):
    """Compute each half-precision node in fp32, and round its result.

    The CPU provider has no bf16 matmuls, and would skip fp16's rounding and overflow.
    With `peaks`, the largest magnitude of every such result is one more output.
    """
    model = ir.load(path)
    graph = model.graph
    is_large = sum(each.const_value.nbytes for each in graph.initializers.values()) > _LARGE_BYTES
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 2 if is_large else 1, 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    halved = [node for node in graph if node.outputs[0].dtype in _HALVES]
    if not halved:
        return _Session(str(path), options, ["CPUExecutionProvider"])
    for number, node in enumerate(halved):
        if node.op_type == "Cast":
            if peaks and node.inputs[0].dtype == ir.DataType.FLOAT:
                _add_peak(graph, node, node.inputs[0], f"{number}/{node.outputs[0].name}")
            continue
        for slot, value in enumerate(node.inputs):
            if value is not None and value.dtype in _HALVES:
                wide = ir.Value(name=f"wide/{number}/{slot}")
                graph.insert_before(node, _cast(value, wide, ir.DataType.FLOAT))
                node.replace_input_with(slot, wide)
        for wide in node.outputs:
            half = ir.Value(name=wide.name, type=wide.type, shape=wide.shape)
            wide.name, wide.type = f"wide/{wide.name}", ir.TensorType(ir.DataType.FLOAT)
            wide.replace_all_uses_with(half, replace_graph_outputs=True)
            graph.insert_after(node, _cast(wide, half, half.dtype))
            if peaks:
                _add_peak(graph, node, wide, f"{number}/{half.name}")
    proto = ir.to_proto(ir.external_data.load_to_model(model))
    return _Session(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def peak_activations(session, inputs):
    """Return the largest magnitude of each half-precision tensor, by name, before rounding."""
    names = [each.name for each in session.get_outputs() if each.name.startswith("peak/")]
    return dict(zip(names, map(np.float32, session.run(names, inputs)), strict=True))


def _add_peak(graph, node, value, name):
    magnitude = ir.node("Abs", [value])
    peak = ir.Value(name=f"peak/{name}", type=ir.TensorType(ir.DataType.FLOAT))
    reduce = ir.node("ReduceMax", magnitude.outputs, {"keepdims": 0}, outputs=[peak])
    graph.insert_after(node, [magnitude, reduce])
    graph.outputs.append(peak)


def _cast(source, result, to):
    return ir.node("Cast", [source], {"to": int(to)}, outputs=[result])
