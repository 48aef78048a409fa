"""fp16 and bf16 graphs, computed with the rounding and overflow that a GPU would have."""

import numpy as np
import onnx
import pytest

from speecheval.architectures.ctc.network import frames_in, noise
from speecheval.errors import UnsupportedError
from speecheval.export.graph import read_graph
from speecheval.export.precision import in_precision
from speecheval.features.config import FeatureChoice
from speecheval.loaders.hf.loader import HfModel
from tests.support.engines import normal, write_graph
from tests.support.standin.compute import rounding_session

FLOAT, HALVES = onnx.TensorProto.FLOAT, {"fp16": 10, "bf16": 16}


def halved(path, precision="fp16"):
    return in_precision(read_graph(path), precision, on_gpu=True)


def types_by_operator(path):
    """Return the element types that each kind of operator computes in."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    found = {}
    for node in graph.node:
        found.setdefault(node.op_type, set()).add(types[node.output[0]])
    return found


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.02), ("bf16", 0.16)])
def test_matmuls_are_halved_and_norms_are_not(tiny_model, precision, tolerance):
    model = HfModel(str(tiny_model)).load(FeatureChoice())
    source = model.encoder.graph()
    graph = in_precision(source, precision, on_gpu=True)
    assert graph.precision == precision
    assert (graph.inputs, graph.outputs) == (source.inputs, source.outputs)
    types, nodes = types_by_operator(graph.path), onnx.load(graph.path).graph.node
    assert types["MatMul"] == types["Conv"] == {HALVES[precision]}
    assert types["Softmax"] == types["LayerNormalization"] == {FLOAT}
    scores = {node.input[0] for node in nodes if node.op_type == "Softmax"}
    assert {node.op_type for node in nodes if node.output[0] in scores} == {"Cast"}
    onnx.checker.check_model(graph.path, full_check=precision == "fp16")

    front_end = model.spec.front_end
    inputs = noise(front_end, 3, frames_in(front_end, 1.3))
    feed = {spec.name: tensor.numpy() for spec, tensor in zip(graph.inputs, inputs, strict=True)}
    exact, rounded = (rounding_session(each.path).run(None, feed)[0] for each in (source, graph))
    assert tolerance / 100 < np.abs(exact - rounded).max() < tolerance


def test_a_norm_written_by_hand_does_not_overflow(tmp_path):
    text = """g (float[n, 8] x) => (float[n, 8] y) {
        h = MatMul(x, w)
        squares = Mul(h, h)
        mean = ReduceMean(squares, last)
        size = Sqrt(mean)
        y = Div(h, size)
    }"""
    path = write_graph(tmp_path / "g.onnx", text, w=normal(8, 8), last=np.array([-1]))
    feed = {"x": 3000 * normal(2, 8)}  # Its squares are far beyond fp16.
    exact, rounded = (rounding_session(p).run(None, feed)[0] for p in (path, halved(path).path))
    np.testing.assert_allclose(rounded, exact, atol=0.01)
    # Where a product itself overflows, this way of running it does show that.
    (spoilt,) = rounding_session(halved(path).path).run(None, {"x": feed["x"] * 999})
    assert not np.isfinite(spoilt).any()


def test_weights_that_are_moved_shared_or_listed_as_inputs_are_stored_once(tmp_path):
    text = """g (float[n, 8] x, float[8, 8] w) => (float[n, 8] y, float[n, 8] first) {
        same = Identity(w)
        turned = Transpose(same)
        first = MatMul(x, turned)
        y = Gemm(first, w)
    }"""
    path = write_graph(tmp_path / "g.onnx", text, w=normal(8, 8))
    graph = halved(path)
    assert [weight.data_type for weight in onnx.load(graph.path).graph.initializer] == [10]
    assert [spec.name for spec in (*graph.inputs, *graph.outputs)] == ["x", "y", "first"]
    feed = {"x": normal(2, 8)}
    exact, rounded = (rounding_session(p).run(None, feed) for p in (path, graph.path))
    np.testing.assert_allclose(rounded, exact, atol=0.005)


def test_a_matmul_of_integers_is_left_alone_where_no_type_is_stated(tmp_path):
    text = """g (float[n, 8] x, int64[2, 2] counts) => (float[n, 8] y, int64[2, 2] z) {
        y = MatMul(x, w)
        doubled = Add(counts, counts)
        squared = MatMul(doubled, doubled)
        z = Add(squared, counts)
    }"""
    graph = halved(write_graph(tmp_path / "g.onnx", text, w=normal(8, 8)))
    assert types_by_operator(graph.path)["MatMul"] == {10, onnx.TensorProto.INT64}


def test_a_weight_beyond_fp16_is_refused_and_fits_bf16(tmp_path):
    text = "g (float[n, 8] x) => (float[n, 8] y) { y = MatMul(x, huge) }"
    path = write_graph(tmp_path / "g.onnx", text, huge=1e6 * normal(8, 8))
    with pytest.raises(UnsupportedError, match="The weight huge is too large for fp16"):
        halved(path)
    assert halved(path, "bf16").precision == "bf16"


def test_a_graph_with_no_matmuls_is_not_labelled_fp16(tmp_path):
    text = "g (float[n, 8] x) => (float[n, 8] y) { y = Mul(x, gain) }"
    with pytest.raises(UnsupportedError, match="false label"):
        halved(write_graph(tmp_path / "g.onnx", text, gain=normal(8)))
