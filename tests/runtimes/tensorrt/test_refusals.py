"""Each refusal gives its cause and a fix in one message, and nothing falls back to the CPU."""

import sys
from pathlib import Path

import pytest

from speecheval.errors import UnsupportedError
from speecheval.runtimes.tensorrt.library import find_library
from tests.support.cli import read_rows, spawn
from tests.support.engines import BANDS, bare_model, write_qdq
from tests.support.standin.engine import WEIGHTS_BYTES
from tests.support.standin.gpu import install


def no_row_is_ok():
    return not Path("outputs/results.csv").exists() or all(r["status"] != "ok" for r in read_rows())


@pytest.fixture
def trt(cli, tiny, tmp_path, empty_cache):
    """Run a small graph under runtime=trt, and check that no row with status ok is written."""
    model = bare_model(write_qdq(tmp_path / "graph.onnx"))

    def run(*overrides):
        outcome = cli(*model, *tiny[2:4], "runtime=trt", *BANDS, *overrides)
        assert no_row_is_ok()
        return outcome

    return run


def test_no_gpu_is_said_before_any_model_or_tensorrt_is_touched():
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    spawn("runtime=trt", "model.path=no/such-model", env=hidden).refused("needs a CUDA GPU")
    assert no_row_is_ok()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["device=cpu"], "cannot use device=cpu"),
        (["device=cuda:1"], "the GPUs here are cuda:0 to cuda:0"),
        (["device=gpu"], "Choose from: auto, cpu, cuda"),
        (["runtime.library=tensorrt_rtx"], "scripts/setup gpu trt-rtx"),
        (["runtime.library=rtx"], "runtime.library=rtx is unknown"),
        (["runtime.engine=missing.engine"], "missing.engine is not a file"),
        (["runtime.workspace_mb=0"], "from 1 to"),
        (["runtime.workspace_mb=4294967296"], "is in megabytes"),
        (["precision=fp16"], "cannot be made fp16"),
    ],
)
def test_wrong_requests(gpu, trt, overrides, message):
    trt(*overrides).refused(message)


def test_int8_needs_a_qdq_graph(gpu, cli, tiny):
    cli(*tiny[:4], "runtime=trt", "precision=int8").refused("symmetric Q/DQ", "precision=fp16")


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_a_precision_that_the_card_lacks(gpu, trt, precision):
    gpu.card.capability = (7, 5)
    trt(f"precision={precision}").refused("needs an Ampere GPU")


@pytest.mark.parametrize("precision", [[], ["precision=fp32"]])
@pytest.mark.parametrize("command", [[], ["export", "to=out"]])
def test_rtx_has_no_fp32_for_turing_and_says_so_before_the_export(
    rtx_gpu, cli, tiny, empty_cache, command, precision
):
    rtx_gpu.card.capability = (7, 5)
    inputs = tiny[:2] if command else tiny[:4]
    cli(*command, *inputs, "runtime=trt", *precision).refused("no fp32 matmuls", "precision=fp16")
    assert not list(empty_cache.rglob("*.onnx"))


@pytest.mark.parametrize("precision", [[], ["precision=int8"]])
def test_rtx_gives_no_result_that_is_labelled_int8(rtx_gpu, trt, precision):
    trt(*precision).refused("only weight-only INT8", "runtime.library=tensorrt")
    assert not rtx_gpu.builds


def test_an_int8_engine_that_rtx_has_exported_is_not_evaluated(rtx_gpu, trt, cli, tmp_path):
    exported = cli("export", *bare_model(tmp_path / "graph.onnx"), "runtime=trt", "to=out")
    assert exported.status == 0
    assert "will not evaluate it" in exported.err
    trt("runtime.engine=out/model.engine").refused("only weight-only INT8")


def test_a_failed_fp16_build_under_tensorrt_11_names_version_10(monkeypatch, cli, tiny):
    gpu = install(monkeypatch, version="11.2.1")
    gpu.build_error = "No low-precision conv kernel available for this strongly-typed Conv"
    cli(*tiny[:4], "runtime=trt", "precision=fp16").refused(gpu.build_error, '"tensorrt<11"')


def test_a_gpu_that_is_full_before_the_run(gpu, trt):
    gpu.card.memory_bytes = 0
    trt().refused("cuda:0 cannot be used: CUDA error: out of memory.", "nvidia-smi")


def test_no_tensorrt(gpu, trt, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    trt().refused("cannot import TensorRT", "scripts/setup gpu")


def test_a_tensorrt_that_is_too_old(trt, monkeypatch):
    install(monkeypatch, version="10.0.1")
    trt().refused("tensorrt 10.0.1 is too old")


def test_a_broken_tensorrt_is_not_hidden_by_its_sibling(rtx_gpu, monkeypatch, tmp_path):
    (tmp_path / "tensorrt.py").write_text("import tensorrt_bindings_that_are_missing")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt")
    with pytest.raises(UnsupportedError, match="tensorrt_bindings_that_are_missing"):
        find_library("auto")


@pytest.mark.parametrize("fault", ["version", "card", "bytes", "empty"])
def test_an_engine_from_elsewhere(gpu, trt, monkeypatch, tmp_path, fault):
    engine = gpu.write_engine(tmp_path / "model.engine", tmp_path / "graph.onnx")
    if fault == "version":
        install(monkeypatch, version="11.1.0")
    elif fault == "card":
        gpu.card.name = "Another GPU"
    else:
        engine.write_bytes(b"\x00\xffftrt" if fault == "bytes" else b"")
    cause = {"version": "not compatible with this version", "card": "incompatible device"}
    trt(f"runtime.engine={engine}").refused(cause.get(fault, "magicTag"), "Build it again for")


def test_a_failed_build_names_its_first_error_and_caches_nothing(gpu, trt, empty_cache):
    gpu.build_error = "Could not find any implementation for node MatMul"
    outcome = trt("runtime.workspace_mb=64")
    outcome.refused(gpu.build_error, "runtime.workspace_mb=64 may be too little")
    assert "driver version" not in outcome.err
    assert not [entry for entry in (empty_cache / "engines").iterdir() if entry.is_dir()]


@pytest.mark.parametrize("moment", ["build", "load", "buffers"])
def test_no_memory_left(gpu, trt, moment):
    if moment == "build":
        gpu.build_error = "OutOfMemory (Requested size was 9663676416 bytes.)"
    else:
        gpu.card.memory_bytes = WEIGHTS_BYTES + (10_000 if moment == "buffers" else -1)
    outcome = trt()
    assert outcome.status == 1
    assert "No memory is left on cuda:0" in outcome.err
    assert "Lower batch_size" in outcome.err
    assert "Traceback" not in outcome.err


def test_an_rtx_engine_that_was_not_built_to_be_captured(rtx_gpu, trt, tmp_path):
    bounds = {"audio_signal": [(1, 80, 1), (1, 80, 400), (1, 80, 400)]}
    engine = rtx_gpu.write_engine(tmp_path / "model.engine", tmp_path / "graph.onnx", bounds)
    trt(f"runtime.engine={engine}", "runtime.cuda_graph=true").refused("export the engine again")
