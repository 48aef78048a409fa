"""`export`: ONNX folders, and what goes wrong. Real engines are in runtimes/tensorrt/."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.engines import bare_model, last_run, write_qdq
from tests.support.standin.gpu import install


@pytest.fixture
def small(tmp_path_factory):
    return bare_model(write_qdq(tmp_path_factory.mktemp("graph") / "qdq.onnx"))


def test_a_folder_runs_alone_and_gives_what_its_source_does(cli, tiny):
    outcome = cli("export", *tiny[:2], "to=new/folder")
    listed = [line.split()[-1] for line in outcome.out.splitlines()]
    names = ["config.json", "model.onnx", "model.onnx.data", "vocab.txt"]
    others = [name for name in listed if not name.startswith("new/folder/reference/")]
    assert (others, len(listed)) == ([f"new/folder/{name}" for name in names], 4 + 5)
    os.rename("new/folder", "moved")
    _, hyps = last_run(cli("model=onnx", "model.path=moved", *tiny[2:]))
    assert hyps == last_run(cli(*tiny))[1]


@pytest.mark.parametrize("keys", [[], ["batch_size=8"], ["padding=fixed", "padding.seconds=5"]])
def test_shapes_that_a_graph_does_not_store_are_pointed_out(cli, small, keys):
    outcome = cli("export", *small, *keys, "to=out")
    assert (outcome.status, "do not change an ONNX graph" in outcome.err) == (0, bool(keys))


def test_fp16_is_written_into_the_graph(cli, tiny):
    assert cli("export", *tiny[:2], "precision=fp16", "to=half").status == 0
    cli("model=onnx", "model.path=half", *tiny[2:]).refused("would compute fp16 in fp32")


def test_an_empty_folder_is_filled_and_not_replaced(cli, small, tmp_path):
    before = tmp_path.stat().st_ino
    assert cli("export", *small, "to=.").status == 0
    assert sorted(os.listdir()) == ["config.json", "model.onnx", "vocab.txt"]
    assert tmp_path.stat().st_ino == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "to"),
        (["to=null"], "Set to=DIR"),
        (["to=full"], "is not empty"),
        (["to=full/notes"], "is not empty"),
        (["to=full/notes/below"], "Cannot write"),
        (["to=out", "runtime=torch"], "export takes runtime=onnx"),
        (["to=out", "runtime=trt", "runtime.engine=full/notes"], "with no runtime.engine"),
        (["to=out", "precision=tf32"], "TF32 is a way to run"),
        (["to=out", "precision=bf16"], "Use runtime=trt"),
        (["to=out", "runtime=trt", "runtime.library=tensorrt", "device=cpu"], "needs a CUDA GPU"),
    ],
)
def test_a_refusal_writes_nothing(cli, small, overrides, message):
    Path("full").mkdir()
    Path("full/notes").write_text("mine")
    cli("export", *small, *overrides).refused(message)
    assert sorted(map(str, Path().rglob("*"))) == ["full", "full/notes"]
    assert Path("full/notes").read_text() == "mine"


def test_an_engine_needs_a_gpu_or_rtx(cli, small, monkeypatch):
    install(monkeypatch).card.count = 0
    assert sys.modules["tensorrt"]
    cli("export", *small, "runtime=trt", "to=out").refused("or else TensorRT-RTX", "trt-rtx")


def test_a_build_that_runs_out_of_memory(cli, small, monkeypatch, empty_cache):
    install(monkeypatch).build_error = "OutOfMemory (Requested size was 9663676416 bytes.)"
    outcome = cli("export", *small, "runtime=trt", "padding.max_seconds=1", "to=out")
    assert (outcome.status, os.listdir()) == (1, [])
    assert "No memory is left" in outcome.err
