import shutil
from pathlib import Path

import numpy as np
import pytest

import speecheval
from speecheval.results.store import Store
from tests.support.cli import forbid, read_rows, spawn
from tests.support.corpora import write_audio
from tests.support.runs import save_failure, save_large, save_run


@pytest.fixture
def _no_plots(monkeypatch):
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda study: [])


@pytest.mark.usefixtures("_no_plots")
def test_runs_copied_from_another_machine_join_the_csv_and_the_table(cli):
    save_large()
    there = Store(Path("there"), Path("there/results.csv"))
    theirs = save_large(runtime="onnx", rtfx=30, store=there, machine={"host": "node7"})
    shutil.copytree(theirs.folder, f"outputs/runs/{theirs.id}")
    done = cli("report")
    assert read_rows()[1:] == read_rows("there/results.csv")
    assert "3.00 times as fast in separate runs, on another machine" in done.out


@pytest.mark.usefixtures("_no_plots")
def test_the_latest_run_of_each_job_is_shown_and_select_narrows(cli):
    earlier = save_run(rtfx=1)
    ids = [save_run(**more).id for more in ({}, {"runtime": "onnx"}, {"batch_size": 8})]
    assert f"the same job ran again: {earlier.id}" in cli("report").err
    assert [row["run_id"] for row in read_rows("outputs/report/table.csv")] == ids
    cli("report", "baseline=runtime:torch").refused("fits several")
    assert cli("report", "select=batch_size:1", "baseline=runtime:torch").status == 0
    assert [row["run_id"] for row in read_rows("outputs/report/table.csv")] == ids[:2]


@pytest.mark.usefixtures("_no_plots")
def test_the_page_lists_the_jobs_that_never_gave_a_result(cli):
    for _ in range(2):
        save_failure(
            "unsupported", "No <GPU>.", {"runtime": {"name": "trt"}}, overrides="runtime=trt"
        )
    save_failure("failed", "Fixed since.", overrides="runtime=onnx", model_path="org/m")
    cli("report").refused("no ok run")
    save_run(overrides="runtime=onnx resume=true")
    Path("outputs/report").mkdir()
    Path("outputs/report/index.html").write_text("<title>speecheval report</title>")
    Path("outputs/report/stages.png").write_text("from an earlier report")
    assert cli("report").status == 0
    page = Path("outputs/report/index.html").read_text()
    assert page.count("No &lt;GPU&gt;.") == 1
    assert "Fixed since" not in page
    assert not Path("outputs/report/stages.png").exists()


def test_an_empty_folder_is_refused_and_left_empty(cli, tmp_path):
    cli("report").refused("no ok run", "output.dir")
    assert not any(tmp_path.iterdir())


def test_one_run_without_references_is_reported_without_torch():
    save_run(["words"], [None])
    done = spawn("report", prelude=forbid("torch", "onnxruntime"))
    assert (done.status, done.err) == (0, "")
    assert [file.stem for file in Path("outputs/report").glob("*.pdf")] == ["stages"]


def test_a_folder_with_benchmarks_alone(cli):
    from onnx import TensorProto, helper, save

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", *ends)
    opset = [helper.make_opsetid("", 20)]
    save(helper.make_model(graph, opset_imports=opset, ir_version=10), "relu.onnx")
    assert cli("bench", "model.path=relu.onnx", "device=cpu", "threads=1").status == 0
    done = cli("report")
    assert done.status == 0
    assert "relu.onnx" in done.out
    assert sorted(file.name for file in Path("outputs/report").glob("[!.]*")) == [
        "bench.md",
        "bench.tex",
        "index.html",
    ]
    assert not Path("outputs/results.csv").exists()
    for key, value in {"x": "batch_size", "by": "speaker", "columns": "wer", "audio": 2}.items():
        cli("report", f"{key}={value}").refused(f"benchmarks cannot use {key}=")


@pytest.mark.usefixtures("_no_plots")
def test_a_number_from_the_command_line_or_from_python_gives_a_curve(cli):
    data = [speecheval.Utterance("u", write_audio("a.wav", [300]), "one two three four")]
    answers = {100: "one", 200: "one two", 300: "one two three"}
    with speecheval.Evaluator(["label=mine"], model=lambda _: [answers[step]]) as evaluator:
        for step in (200, 100):
            evaluator.evaluate(data, tags={"step": np.int64(step)})
        with pytest.raises(speecheval.RequestError, match="Name a tag with letters"):
            evaluator.evaluate(data, tags={"dev loss": 1})
    overrides = ["label=mine", "tags.step=300"]
    speecheval.evaluate(overrides, model=lambda _: [answers[300]], data=data)
    cli("report", "x=step").refused("Did you mean tags.step")
    assert cli("report", "x=tags.step").status == 0
    rows = read_rows("outputs/report/curve.csv")
    assert [(row["name"], row["x"], row["error"]) for row in rows] == [
        ("mine", "100", "0.75"),
        ("mine", "200", "0.5"),
        ("mine", "300", "0.25"),
    ]
    assert Path("outputs/report/curve.pdf").read_bytes().startswith(b"%PDF")
    assert cli("report").status == 0
    assert not list(Path("outputs/report").glob("curve.*"))
