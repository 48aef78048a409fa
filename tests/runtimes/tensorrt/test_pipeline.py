"""The whole program under runtime=trt, on the stand-in, against PyTorch's transcripts."""

import shutil
from functools import cache

import numpy as np
import onnx
import pytest
from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed

from speecheval.compare.replay import reopen
from speecheval.errors import RequestError
from speecheval.features.config import FeatureChoice
from speecheval.loaders.hf.loader import HfModel
from tests.support.data import DURATIONS_S, read_waveforms
from tests.support.engines import BANDS, bare_model, last_run, normal, write_graph, write_qdq
from tests.support.models import Upstream
from tests.support.runs import STORE
from tests.support.standin.engine import WEIGHTS_BYTES


@cache
def upstream(model, corpus):
    reference = Upstream(model)
    return [reference.transcript(audio) for audio in read_waveforms(corpus).values()]


def graph_of(folder):
    return HfModel(str(folder)).load(FeatureChoice()).encoder.graph().path


@pytest.fixture
def run(cli, tiny):
    """Evaluate the tiny Parakeet, unless told otherwise, and return the row and transcripts."""

    def run(*overrides):
        changed = {override.partition("=")[0] for override in overrides} | {"device"}
        kept = [override for override in tiny if override.partition("=")[0] not in changed]
        row, hyps = last_run(cli(*kept, *overrides))
        return row, list(hyps.values())

    return run


pytestmark = pytest.mark.usefixtures("own_engines")


def test_a_dynamic_engine_gives_pytorchs_transcripts(gpu, run, tiny_model, tiny_corpus):
    row, hyps = run(
        "runtime=trt",
        f"model.path={tiny_model}",
        "batch_size=3",
        "padding.buckets=[]",
        "padding.max_seconds=4",
    )
    assert hyps == upstream(tiny_model, tiny_corpus)
    assert all(hyps)
    (build,) = gpu.builds
    assert (len(build["profiles"]), build["flags"], build["workspace"]) == (1, [], None)
    labels = ("runtime", "runtime_version", "device", "device_name", "precision", "provider")
    assert [row[key] for key in labels] == [
        "trt",
        "tensorrt 10.16.1",
        "cuda:0",
        "Stand-in GPU",
        "fp32",
        "",
    ]
    assert row["padding_safe"].lower() == "true"
    assert set(gpu.card.pinned) == {True}


@pytest.mark.parametrize("library", ["gpu", "rtx_gpu"])
def test_each_profile_is_warmed_up_and_used(request, library, run, tiny_parakeet, tiny_corpus):
    gpu = request.getfixturevalue(library)
    row, hyps = run("runtime=trt", "warmup=1", *BANDS)
    assert hyps == upstream(tiny_parakeet, tiny_corpus)
    assert row["runtime_version"].split()[0] == gpu.module.__name__
    profiles = [profile for profile, _ in gpu.runs]
    warm, timed = profiles[: -len(hyps)], profiles[-len(hyps) :]
    assert set(warm) == {0, 1, 2, 3}
    assert sorted(timed) == [0, 0, 1, 1, 2, 2, 3]
    assert gpu.contexts == 4


def test_a_run_is_not_timed_again_with_a_rebuilt_engine(gpu, run, tiny_parakeet, tmp_path):
    def write_engine(frames):
        model = onnx.load(graph_of(tiny_parakeet))
        make_dim_param_fixed(model.graph, "batch", 1)
        make_dim_param_fixed(model.graph, "frames", frames)
        onnx.save(model, tmp_path / f"{frames}.onnx")
        return gpu.write_engine(tmp_path / "static.engine", tmp_path / f"{frames}.onnx")

    row, _ = run("runtime=trt", f"runtime.engine={write_engine(320)}")
    stored = STORE.get(row["run_id"])
    with reopen(stored) as (_, corpus):
        assert corpus.digest == row["data_hash"]
    write_engine(400)
    with pytest.raises(RequestError, match=r"engine of .* has changed"), reopen(stored):
        pass


def test_a_static_engine_whose_batch_does_not_divide_the_corpus(
    gpu, run, tiny_parakeet, tiny_corpus, tmp_path
):
    model = onnx.load(graph_of(tiny_parakeet))
    make_dim_param_fixed(model.graph, "batch", 3)
    make_dim_param_fixed(model.graph, "frames", 320)
    onnx.save(model, tmp_path / "static.onnx")
    engine = gpu.write_engine(tmp_path / "static.engine", tmp_path / "static.onnx")
    row, hyps = run("runtime=trt", f"runtime.engine={engine}", "batch_size=3")
    assert hyps == upstream(tiny_parakeet, tiny_corpus)
    assert {shapes["audio_signal"] for _, shapes in gpu.runs} == {(3, 80, 320)}
    assert (row["padding"], float(row["padding_seconds"]), row["precision"]) == ("fixed", 3.2, "")
    assert float(row["audio_s"]) == pytest.approx(sum(DURATIONS_S))
    assert float(row["padding_share"]) == pytest.approx(1 - sum(DURATIONS_S) / (9 * 3.2), abs=1e-3)
    assert not gpu.builds


@pytest.fixture
def jasper_like(tmp_path):
    """A network of one input and no lengths, in which no frame sees another."""
    text = """g (float[batch, 80, frames] FEATURES) => (float[batch, frames, 32] LOGITS) {
        hidden = Conv(FEATURES, w)
        LOGITS = Transpose<perm = [0, 2, 1]>(hidden)
    }"""
    return write_graph(tmp_path / "one.onnx", text, w=normal(32, 80, 1))


@pytest.mark.parametrize(
    ("bounds", "chunked"),
    [
        ([(1, 80, 1), (2, 80, 200), (4, 80, 400)], 0),
        ([(4, 80, 150), (4, 80, 200), (4, 80, 400)], 0),
        ([(4, 80, 200)] * 3, 2),
    ],
    ids=["dynamic", "with a floor", "static and too short"],
)
def test_an_engine_with_one_input(gpu, run, jasper_like, tmp_path, bounds, chunked):
    model = bare_model(jasper_like)
    engine = gpu.write_engine(tmp_path / "one.engine", jasper_like, {"FEATURES": bounds})
    same_windows = ["padding=fixed", "padding.seconds=2.0099375"] if chunked else []
    _, expected = run(*model, "runtime=onnx", "device=cpu", *same_windows)
    row, hyps = run(*model, "runtime=trt", f"runtime.engine={engine}", "batch_size=4")
    assert hyps == expected
    assert int(row["chunked"]) == chunked
    assert float(row["audio_s"]) == pytest.approx(sum(DURATIONS_S))


def test_audio_beyond_the_engine_follows_overflow(gpu, cli, run, jasper_like, tiny, tmp_path):
    engine = gpu.write_engine(tmp_path / "e", jasper_like, {"FEATURES": [(1, 80, 200)] * 3})
    overrides = [*bare_model(jasper_like), "runtime=trt", f"runtime.engine={engine}"]
    row, _ = run(*overrides, "padding.overflow=cut")
    assert int(row["cut"]) == 2
    assert float(row["audio_s"]) == pytest.approx(sum(min(s, 2.01) for s in DURATIONS_S), abs=1e-3)
    cli(*overrides, *tiny[2:4], "padding.overflow=error").refused("u2: 2.40 s", "u5: 3.10 s")
    cli(*overrides, *tiny[2:4], "batch_size=2").refused("batch_size=2 is outside", "at most 1")


@pytest.mark.parametrize("library", ["gpu", "rtx_gpu"])
def test_cuda_graphs_replay_every_timed_batch(request, library, run, tiny_parakeet, tiny_corpus):
    gpu = request.getfixturevalue(library)
    row, hyps = run(
        "runtime=trt", "runtime.cuda_graph=true", "padding=bucket", "batch_size=2", *BANDS
    )
    assert hyps == upstream(tiny_parakeet, tiny_corpus)
    assert row["provider"] == "cuda-graph"
    shapes = [shapes["audio_signal"] for _, shapes in gpu.runs]
    assert gpu.card.captures == len(set(shapes))
    assert gpu.card.replays == len(shapes) - len(set(shapes))
    assert set(shapes[-4:]) <= set(shapes[:-4])


def test_late_work_is_charged_to_infer(gpu, run):
    gpu.delay_s = 0.05
    row, _ = run("runtime=trt", "batch_size=4", "warmup=0", *BANDS)
    assert float(row["infer_s"]) >= 2 * gpu.delay_s


def test_peak_memory_counts_the_engine_and_all_of_it_is_freed(gpu, run):
    row, _ = run("runtime=trt", *BANDS)
    buffers = sum(each.size for each in gpu.card.allocations.values())
    assert float(row["peak_gpu_mb"]) == pytest.approx((WEIGHTS_BYTES + buffers) / 1e6, abs=1e-3)
    assert len(gpu.card.allocations) == 4  # Two inputs, one output, and the scratch area.
    assert gpu.card.free_bytes == gpu.card.memory_bytes


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_reduced_precisions_run_and_are_named(gpu, run, precision):
    row, hyps = run("runtime=trt", f"precision={precision}", "batch_size=4", *BANDS)
    assert row["precision"] == precision
    assert all(hyps)
    (build,) = gpu.builds
    assert build["flags"] == (["TF32"] if precision == "tf32" else [])
    weights = onnx.load(build["path"], load_external_data=False).graph.initializer
    largest = max(weights, key=lambda weight: np.prod(weight.dims))
    assert largest.data_type == {"tf32": 1, "fp16": 10, "bf16": 16}[precision]


def test_a_qdq_graph_runs_as_int8(gpu, run, tmp_path):
    row, hyps = run(*bare_model(write_qdq(tmp_path / "qdq.onnx")), "runtime=trt", *BANDS)
    assert (row["precision"], row["quantization"]) == ("int8", "qdq-per-channel")
    assert all(hyps)


def test_an_exported_engine_runs_and_keeps_its_label(gpu, cli, run, tiny, tmp_path):
    overrides = ["runtime=trt", "batch_size=2", *BANDS]
    assert cli("export", *tiny[:2], *overrides, "precision=fp16", "to=out").status == 0
    _, built = run(*overrides, "precision=fp16")
    row, hyps = run(*overrides, "runtime.engine=out/model.engine")
    assert (row["precision"], hyps, len(gpu.builds)) == ("fp16", built, 1)
    cli(*tiny[:4], *overrides, "runtime.engine=out/model.engine", "precision=fp32").refused(
        "was built in fp16", "Leave out precision=fp32"
    )
    # Once the engine's bytes change, its description no longer applies.
    shutil.copytree("out", "edited")
    with open("edited/model.engine", "a") as stream:
        stream.write(" ")
    assert run(*overrides, "runtime.engine=edited/model.engine")[0]["precision"] == ""
