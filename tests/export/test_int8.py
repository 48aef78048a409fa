"""Dynamic int8, against ONNX Runtime's own quantiser and against fp32."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

import speecheval
from speecheval.errors import UnsupportedError
from speecheval.export.cpu_layout import lay_out_for_cpu
from speecheval.export.graph import read_graph
from speecheval.export.precision import CONVERSION_VERSIONS, in_precision
from speecheval.export.rewrite import save
from tests.support.data import babble
from tests.support.networks import scorer

WEIGHT = np.random.default_rng(0).normal(size=(64, 48)).astype("float32")
WEIGHT[:, 5] = 0


def write_layer(path, opset=20, kind="MatMul", weight=WEIGHT):
    x, y = (helper.make_tensor_value_info(name, 1, ["a", "b", "c"]) for name in "xy")
    weights = [numpy_helper.from_array(weight, "w")]
    graph = helper.make_graph([helper.make_node(kind, ["x", "w"], ["y"])], "g", [x], [y], weights)
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return read_graph(path)


def errors_by_frame(path, values):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    (found,) = onnxruntime.InferenceSession(path, options).run(None, {"x": values})
    wanted = values @ WEIGHT
    return np.linalg.norm(found - wanted, axis=-1) / (np.linalg.norm(wanted, axis=-1) + 1e-30)


@pytest.mark.parametrize("opset", [13, 20])
def test_a_quiet_frame_keeps_its_precision_where_the_stock_quantiser_loses_it(tmp_path, opset):
    source = write_layer(tmp_path / "fp32.onnx", opset)
    quantize_dynamic(source.path, tmp_path / "stock.onnx", per_channel=True)
    loudness = np.float32([1, 1e-3, 0])[None, :, None]
    values = np.random.default_rng(1).normal(size=(1, 3, 64)).astype("float32") * loudness
    graph = in_precision(source, "int8", on_gpu=False)
    ours, stock = (errors_by_frame(p, values)[0] for p in (graph.path, tmp_path / "stock.onnx"))
    assert (graph.precision, graph.quantization) == ("int8", "dynamic-per-frame")
    assert 0 < ours[0] < 1.5 * stock[0]
    assert ours[1] < 0.02 < 0.5 < stock[1]
    assert ours[2] == 0


def test_a_graph_whose_weights_are_not_in_matmuls_is_refused(tmp_path):
    source = write_layer(tmp_path / "fp32.onnx", kind="Conv", weight=WEIGHT[:, :, None])
    with pytest.raises(UnsupportedError, match="false label"):
        in_precision(source, "int8", on_gpu=False)


def test_int8_is_near_fp32_and_padding_moves_it_far_less(tiny_model):
    waveforms = [babble(1.5, 1)]
    with scorer(tiny_model, "onnx") as run:
        (exact,) = run(waveforms)
    with scorer(tiny_model, "onnx", "int8") as run:
        (alone,), (padded,) = run(waveforms), run(waveforms, seconds=5)
    error = np.abs(alone - exact).mean()
    assert 1e-3 < error < 0.05
    # Another shape may change a float's last bit, which now and then tips an int8 rounding.
    assert np.abs(alone - padded).mean() < error / 4


def test_fusing_for_this_cpu_keeps_the_result_of_the_portable_graph(tmp_path):
    portable = in_precision(write_layer(tmp_path / "fp32.onnx"), "int8", on_gpu=False)
    model = ir.load(portable.path)
    assert {node.domain for node in model.graph} == {""}
    lay_out_for_cpu(model.graph)
    save(model, tmp_path / "fused.onnx")
    operators = {node.op_type for node in model.graph}
    assert "MatMulIntegerToFloat" in operators
    assert not operators & {"MatMulInteger", "Cast"}
    values = np.random.default_rng(1).normal(size=(2, 3, 64)).astype("float32")
    fused, plain = (errors_by_frame(p, values) for p in (tmp_path / "fused.onnx", portable.path))
    np.testing.assert_allclose(fused, plain, rtol=1e-3)
    assert fused.max() < 0.02


def test_a_run_under_an_earlier_recipe_is_not_resumed(cli, tiny, monkeypatch):
    overrides = [*tiny, "runtime=onnx", "precision=int8", "data.limit=1", "resume=true"]
    with monkeypatch.context() as patch:
        patch.setitem(CONVERSION_VERSIONS, "int8", 1)
        assert cli(*overrides).status == 0
    assert "Already done" not in cli(*overrides).err
    assert "Already done" in cli(*overrides).err
    assert len(speecheval.load_results()) == 2


def test_int8_runs_repeat_exactly_as_batches_are_planned_the_same(tiny):
    first, second = (
        speecheval.evaluate([*tiny, "runtime=onnx", "precision=int8", "batch_size=3"])
        for _ in range(2)
    )
    assert first.transcripts == second.transcripts
    assert (first.row["precision"], first.row["quantization"]) == ("int8", "dynamic-per-frame")
