"""The copy of a graph that is optimised for this CPU."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from speecheval.errors import SpeechevalError
from speecheval.export import cpu_graph, cpu_layout
from speecheval.export.rewrite import find_matmuls, save
from speecheval.export.verify import verify
from tests.support.data import babble
from tests.support.networks import load_model, scorer


def test_the_layout_turns_matmuls_into_convolutions_and_changes_no_result(tiny_model, tmp_path):
    graph = load_model(tiny_model).encoder.graph()
    model = ir.load(graph.path)
    before = len(list(find_matmuls(model.graph)))
    cpu_layout.lay_out_for_cpu(model.graph)
    save(model, tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx")
    assert len(list(find_matmuls(model.graph))) < before / 3
    verify(tmp_path / "model.onnx", graph.path.parent)


def test_norms_through_the_gram_matrix_hold_where_its_terms_cancel():
    model = ir.from_onnx_text("""<ir_version: 9, opset_import: ["": 20]>
        g (float[1, 2, t] x) => (float[1, 1] y) <float[1, 1, t] heard> {
            high_pass = Constant <value = float[1, 2] {1, -1}> ()
            time = Constant <value = int64[1] {2}> ()
            heard = MatMul(high_pass, x)
            y = ReduceL2 <keepdims = 0> (heard, time)
        }""")
    cpu_layout.lay_out_for_cpu(model.graph)
    assert model.graph.outputs[0].producer().op_type != "ReduceL2"
    hum = np.sin(np.arange(30001) / 5000).astype("float32")
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    (found,) = session.run(None, {"x": np.stack([hum[1:], hum[:-1]])[None]})
    assert found.item() == pytest.approx(np.linalg.norm(np.diff(hum)), rel=1e-5)


def test_fp32_is_never_narrowed(tiny_model):
    graph = cpu_graph.optimized_for_cpu(load_model(tiny_model).encoder.graph())
    stored = onnx.load(graph.path, load_external_data=False).graph
    types = Counter(onnx.TensorProto.DataType.Name(t.data_type) for t in stored.initializer)
    assert types["FLOAT"]
    assert set(types) <= {"FLOAT", "DOUBLE", "INT64", "INT32", "BOOL"}
    assert "SkipLayerNormalization" not in [node.op_type for node in stored.node]


def test_the_optimised_graph_agrees_with_the_export_run_as_it_is(tiny_model):
    with (
        scorer(tiny_model, "onnx") as fast,
        scorer(tiny_model, "onnx", optimization="none") as plain,
    ):
        np.testing.assert_allclose(fast([babble(2)]), plain([babble(2)]), atol=1e-4)


def test_another_kind_of_cpu_gets_a_graph_of_its_own(tiny_wav2vec2, monkeypatch):
    graph = load_model(tiny_wav2vec2).encoder.graph()
    own = cpu_graph.optimized_for_cpu(graph)
    monkeypatch.setattr(cpu_graph, "cpu_features", lambda: ["sve"])
    assert cpu_graph.optimized_for_cpu(graph).path != own.path


def test_a_layout_that_changes_the_result_is_refused(tiny_wav2vec2, monkeypatch):
    def damage(graph):
        weight = list(find_matmuls(graph))[-1].node.inputs[1]
        weight.const_value = ir.tensor(weight.const_value.numpy() * 2, name=weight.name)

    monkeypatch.setattr(cpu_graph, "cpu_features", lambda: ["avx2", "damaged"])
    monkeypatch.setattr(cpu_layout, "lay_out_for_cpu", damage)
    with pytest.raises(SpeechevalError, match="does not match PyTorch"):
        cpu_graph.optimized_for_cpu(load_model(tiny_wav2vec2).encoder.graph())


@pytest.mark.parametrize(
    ("machine", "features", "saturates"),
    [
        ("x86_64", ["avx2"], True),
        ("x86_64", ["avx2", "avx512f"], True),
        ("x86_64", [], True),
        ("x86_64", ["avx2", "avx_vnni"], False),
        ("x86_64", ["avx2", "avx512f", "avx512_vnni"], False),
        ("aarch64", ["asimddp"], False),
    ],
)
def test_int8_is_guarded_wherever_vnni_is_not_known(monkeypatch, machine, features, saturates):
    monkeypatch.setattr(cpu_graph.platform, "machine", lambda: machine)
    monkeypatch.setattr(cpu_graph, "cpu_features", lambda: features)
    assert cpu_graph.u8s8_saturates() is saturates
