"""`runs`, `label=`, `--version`, and the columns that name the data."""

import json
from importlib import metadata
from pathlib import Path

import pytest

import speecheval
from speecheval.runtimes.pytorch import TorchRuntime
from tests.support.cli import read_rows
from tests.support.runs import save_run


def test_runs_are_listed_selected_and_deleted(cli):
    assert "no runs" in cli("runs").out
    first, second, third = save_run(label="base"), save_run(runtime="onnx"), save_run(batch_size=2)
    lines = cli("runs").out.splitlines()
    assert [line.split()[0] for line in lines] == ["run_id", first.id, second.id, third.id]
    assert lines[1].split()[1:] == ["ok", "base", "m", "torch", "fp32", "0.00%", "10.0"]
    (row,) = json.loads(cli("runs", "select=runtime:onnx", "format=json").out)
    assert row == second.row
    assert cli("runs", f"delete={first.id},{third.id}").status == 0
    assert [row["run_id"] for row in read_rows()] == [second.id]
    assert list(Path("outputs/runs").iterdir()) == [second.folder]


def test_the_decoder_is_listed_where_it_tells_runs_apart(cli):
    save_run()
    save_run(model_path="org/n", decoder="greedy-tdt")
    assert "greedy" not in cli("runs").out
    save_run(decoder="beam-ctc")
    assert "beam-ctc" in cli("runs").out


@pytest.mark.parametrize("name", ["nothing", "..", "", "*", "runtime:torch"])
def test_nothing_is_deleted_if_any_id_is_unknown(cli, name):
    run = save_run()
    cli("runs", f"delete={run.id},{name}").refused("There is no run")
    assert (len(read_rows()), run.folder.exists()) == (1, True)


def test_an_interrupted_run_is_listed_with_the_command_that_continues_it(cli, tiny, monkeypatch):
    infer, left = TorchRuntime.__call__, [1, 1]

    def interrupted(runtime, inputs):
        if not left:
            raise KeyboardInterrupt
        left.pop()
        return infer(runtime, inputs)

    monkeypatch.setattr(TorchRuntime, "__call__", interrupted)
    assert cli(*tiny, "warmup=0").status == 130
    listed = cli("runs").out
    assert " interrupted " in listed
    assert f"has done 2 of its batches. To go on, run: speecheval {' '.join(tiny)}" in listed
    cli("runs", f"delete={listed.splitlines()[1].split()[0]}")
    assert list(Path("outputs/journals").iterdir()) == []


@pytest.mark.parametrize("label", ["2024", "=a, b (c)", "no"])
def test_the_row_names_the_run_and_its_data(tiny, tiny_corpus, label):
    row = speecheval.evaluate([*tiny, f"label={label}", "data.limit=6", "data.sample_size=3"]).row
    keys = ("label", "test_set", "data_path", "data_limit", "data_sample_size", "data_seed")
    assert [row[key] for key in keys] == [label, "manifest.jsonl", str(tiny_corpus), 6, 3, 0]
    assert row["utterances"] == 3


def test_version(cli):
    assert cli("--version").out == f"speecheval {metadata.version('speecheval')}\n"


def test_bench_refuses_an_output_folder_of_null(cli, tiny):
    cli("bench", *tiny[:2], "audio_s=1", "output.dir=null").refused("Set output.dir")
    assert not Path("None").exists()


def test_a_model_can_name_any_runtime_as_its_default(cli, tiny, monkeypatch):
    from tests.support.standin.gpu import install

    Path("mine/runtime").mkdir(parents=True)
    own = "defaults: [onnx, _self_]\nname: mine\noptimization: basic"
    Path("mine/runtime/mine.yaml").write_text(own)
    install(monkeypatch)
    for name, words in (("trt", ["padding.max_seconds=4"]), ("mine", ["device=cpu"])):
        done = cli("--config-dir", "mine", *tiny[:4], f"+model.default_runtime={name}", *words)
        assert done.status == 0, done.err
    assert [row["runtime"] for row in read_rows()] == ["trt", "mine"]
    cli(*tiny, "+model.default_runtime=trx").refused("Did you mean trt?")
