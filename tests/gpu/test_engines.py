"""What TensorRT does with small graphs: static shapes, int8, its profiler, and bad plans."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest
import torch

from speecheval.errors import UnsupportedError
from speecheval.export.graph import cpu_session, read_graph
from speecheval.export.network import OnnxNetwork
from speecheval.runtimes.base import open_runtime
from speecheval.tensors import ShapeRange
from tests.support.engines import normal, write_graph, write_qdq
from tests.support.hardware import Route

both_libraries = pytest.mark.parametrize("library", ["tensorrt", "tensorrt_rtx"])


@pytest.fixture
def static(tmp_path):
    text = "g (float[3, 64] x) => (float[3, 32] y) { p = MatMul(x, w) y = Relu(p) }"
    graph = read_graph(write_graph(tmp_path / "static.onnx", text, w=normal(64, 32)))
    return OnnxNetwork(graph), [{"x": ShapeRange(*[(3, 64)] * 3)}]


def answer(runtime, device, name, array):
    (output,) = runtime({name: device.upload(torch.from_numpy(array))}).values()
    device.mark()
    return output.cpu().numpy()


@both_libraries
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_static_engine_given_as_a_file(prepare, library, static, cuda_graph):
    network, profiles = static
    backend, target = prepare(Route("trt", "fp16", {"library": library, "cuda_graph": cuda_graph}))
    with target.device.activate():
        engine = backend.build(network, replace(target, profiles=profiles))
    with open_runtime(replace(backend, engine=str(engine)), network, target) as runtime:
        assert runtime.profiles == profiles
        for seed in range(3):
            x = normal(3, 64, seed=seed)
            wanted = np.maximum(x @ normal(64, 32), 0)
            np.testing.assert_allclose(answer(runtime, target.device, "x", x), wanted, atol=0.01)
        layers = runtime.layer_times([{"x": target.device.upload(torch.from_numpy(x))}])
        assert sum(ms for _, _, ms in layers) > 0
        with pytest.raises(UnsupportedError, match="outside every profile"):
            answer(runtime, target.device, "x", normal(4, 64))


# The stand-in's engine refers to the graph's file, so it must not outlast this test in a cache.
@pytest.mark.usefixtures("empty_cache")
def test_a_qdq_graph_gives_what_onnx_runtime_does(prepare, tmp_path):
    backend, target = prepare(Route("trt", "int8", {"library": "tensorrt"}))
    graph = read_graph(write_qdq(tmp_path / "qdq.onnx"))
    profiles = [{"audio_signal": ShapeRange((1, 80, 1), (2, 80, 50), (2, 80, 100))}]
    x = normal(2, 80, 37)
    exact = ort.SessionOptions()  # Without VNNI, the default int8 kernel saturates.
    exact.add_session_config_entry("session.x64quantprecision", "1")
    (wanted,) = cpu_session(graph.path, exact).run(None, {"audio_signal": x})
    with open_runtime(backend, OnnxNetwork(graph), replace(target, profiles=profiles)) as runtime:
        found = answer(runtime, target.device, "audio_signal", x)
    np.testing.assert_allclose(found, wanted, atol=0.01)


@both_libraries
@pytest.mark.parametrize("kept", [0.0, 0.5])
def test_a_plan_that_is_cut_short_is_refused(prepare, library, static, tmp_path, kept):
    network, profiles = static
    backend, target = prepare(Route("trt", "fp16", {"library": library}))
    with target.device.activate():
        plan = backend.build(network, replace(target, profiles=profiles)).read_bytes()
    (engine := tmp_path / "cut.engine").write_bytes(plan[: int(kept * len(plan))])
    backend, target = replace(backend, engine=str(engine)), replace(target, precision=None)
    with (
        pytest.raises(UnsupportedError, match="Build it again"),
        open_runtime(backend, network, target),
    ):
        pass
