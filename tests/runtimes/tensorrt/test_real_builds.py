"""The real TensorRT-RTX, which parses and builds with no GPU."""

import json
from pathlib import Path

import numpy as np
import pytest

from speecheval.errors import UnsupportedError
from speecheval.export.graph import read_graph
from speecheval.export.network import OnnxNetwork
from speecheval.export.precision import in_precision
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import Device
from speecheval.runtimes.tensorrt.backend import TensorRtBackend
from speecheval.runtimes.tensorrt.build import BuildSettings, cached_engine
from speecheval.runtimes.tensorrt.library import find_library
from speecheval.tensors import ShapeRange
from tests.support.engines import bare_model, normal, write_graph, write_qdq

MAGIC = b"vtrt"
EXPORT = ["export", "runtime=trt", "device=cpu", "to=out"]
pytestmark = pytest.mark.usefixtures("own_engines")


def exported(outcome):
    """Return the engine's size and description."""
    assert outcome.status == 0, outcome.err
    engine = Path("out/model.engine")
    metadata = json.loads(Path("out/model.engine.json").read_bytes())
    assert metadata["library"].startswith("tensorrt_rtx 1.")
    with engine.open("rb") as stream:
        assert stream.read(4) == MAGIC
    return engine.stat().st_size, metadata


@pytest.mark.parametrize(
    "precision",
    ["fp16", *(pytest.param(each, marks=pytest.mark.slow) for each in ("fp32", "tf32", "bf16"))],
)
def test_both_architectures_build_with_their_profiles(cli, tiny_model, precision):
    model = ["model=hf", f"model.path={tiny_model}", "padding.buckets=[8]"]
    _, metadata = exported(cli(*EXPORT, *model, f"precision={precision}", "batch_size=4"))
    assert metadata["precision"] == precision
    signals = [next(iter(profile.values())) for profile in metadata["profiles"]]
    assert [(s["min"], s["max"]) for s in signals] in (
        [([1, 80, 1], [4, 80, 800]), ([1, 80, 801], [4, 80, 4000])],
        [([1, 400], [4, 128000]), ([1, 128001], [4, 640000])],
    )


def test_a_symmetric_qdq_graph_builds(cli, tmp_path):
    model = bare_model(write_qdq(tmp_path / "qdq.onnx"))
    overrides = ["precision=int8", "padding=fixed", "padding.seconds=5", "runtime.cuda_graph=true"]
    _, metadata = exported(cli(*EXPORT, *model, *overrides))
    assert (metadata["precision"], metadata["quantization"]) == ("int8", "qdq-per-channel")
    assert metadata["capturable"]


def test_an_asymmetric_qdq_graph_is_refused(cli, tmp_path):
    model = bare_model(write_qdq(tmp_path / "qdq.onnx", zero_point=3))
    cli(*EXPORT, *model).refused("QuantizeLinear (node quantize_x)", "zero points of 0")
    assert not Path("out").exists()


def test_an_operator_that_does_not_parse_is_named(tmp_path):
    text = "g (float[2, 2] x) => (float y) { [volume] y = Det(x) }"
    network = OnnxNetwork(read_graph(write_graph(tmp_path / "det.onnx", text)))
    target = Target(Device(), profiles=[{"x": ShapeRange(*[(2, 2)] * 3)}])
    with pytest.raises(UnsupportedError, match=r"operator Det \(node volume\).*runtime=onnx"):
        TensorRtBackend().build(network, target)


def test_a_build_that_fails_gives_tensorrts_own_reason(tmp_path):
    text = "g (float[n] x) => (float[2, 3] y) { y = Reshape(x, shape) }"
    graph = read_graph(write_graph(tmp_path / "bad.onnx", text, shape=np.array([2, 3])))
    settings = BuildSettings("fp32", [{"x": ShapeRange((7,), (8,), (9,))}], 64)
    with pytest.raises(UnsupportedError, match=r"(?i)could not build .*reshape"):
        cached_engine(find_library("tensorrt_rtx"), graph, settings)


def test_static_and_scalar_inputs_build_for_turing(tmp_path):
    text = "g (float[2, 8] x, float gain) => (float[2, 4] y) { p = MatMul(x, w) y = Mul(p, gain) }"
    graph = read_graph(write_graph(tmp_path / "static.onnx", text, w=normal(8, 4)))
    graph = in_precision(graph, "fp16", on_gpu=True)  # For Turing, it has no fp32 matmuls.
    profile = {"x": ShapeRange(*[(2, 8)] * 3), "gain": ShapeRange((), (), ())}
    settings = BuildSettings("fp16", [profile], 64, gpu="a Turing card", capability=(7, 5))
    assert cached_engine(find_library("tensorrt_rtx"), graph, settings).read_bytes()[:4] == MAGIC


@pytest.mark.weights
def test_the_default_model_in_fp16_is_half_the_size_of_its_weights(cli, published):
    folder = published("nvidia/parakeet-ctc-0.6b")
    size, metadata = exported(cli(*EXPORT, "precision=fp16"))
    assert len(metadata["profiles"]) == 5
    assert 0.45 < size / (folder / "model.safetensors").stat().st_size < 0.6


def test_a_workspace_limit_that_stops_a_build_is_named_and_there_is_none_by_default(
    cli, tiny_wav2vec2
):
    overrides = [
        *EXPORT,
        "model=hf",
        f"model.path={tiny_wav2vec2}",
        "padding.buckets=[]",
        "batch_size=256",
    ]
    assert "runtime.workspace_mb=4096 allows" in cli(*overrides, "runtime.workspace_mb=4096").err
    assert exported(cli(*overrides))[1]["workspace_mb"] is None


@pytest.mark.weights
@pytest.mark.parametrize(
    ("overrides", "batch_sizes"),
    [
        ("precision=fp16 batch_size=256 padding.batch_seconds=600", [256, 149, 74, 37, 24]),
        ("precision=fp16 model=wav2vec2 batch_size=16", [16] * 5),
        ("batch_size=32", [32] * 5),
    ],
)
def test_the_published_models_build_at_real_batch_sizes(cli, published, overrides, batch_sizes):
    published(
        "facebook/wav2vec2-base-960h" if "wav2vec2" in overrides else "nvidia/parakeet-ctc-0.6b"
    )
    _, metadata = exported(cli("export", "runtime=trt", "to=out", *overrides.split()))
    assert [profile["length"]["max"][0] for profile in metadata["profiles"]] == batch_sizes
