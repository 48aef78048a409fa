import json
from pathlib import Path

import numpy as np
import pytest

from speecheval.runtimes.profiling.operators import OperatorProfile, OperatorTime
from tests.support.cli import read_rows
from tests.support.graphs import bench_json, save_graph, save_vocoder


def events_in(folder):
    events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def test_operators_are_per_inference_and_say_where_they_ran():
    times = [
        OperatorTime("Conv", "CUDA", 2),
        OperatorTime("Conv", "CUDA", 4),
        OperatorTime("STFT", "CPU", 18, calls=4),
    ]
    assert OperatorProfile.of(times, 2, "").text().splitlines()[2:] == [
        "STFT        CPU               2  9.000    75.0%",
        "Conv        CUDA              1  3.000    25.0%",
        "CPU: 75.0% of the time, 2 of 3 calls",
        "CUDA: 25.0% of the time, 1 of 3 calls",
    ]


def test_a_graph_is_profiled_as_it_is_and_in_a_pass_of_its_own(cli):
    overrides = [f"model.path={save_vocoder()}", "dims.frames=50", "runtime.optimization=none"]
    result = bench_json(cli, *overrides, "iterations=7", "profile=true")
    calls = {each["operator"]: each["calls"] for each in result["operators"]}
    once = ["Transpose", "Unsqueeze", "Sin", "Add", "Tanh", "Flatten"]
    assert calls == {"MatMul": 2, **dict.fromkeys(once, 1)}
    assert {each["provider"] for each in result["operators"]} == {"CPUExecutionProvider"}
    assert sum(event["name"] == "model_run" for event in events_in(result["folder"])) == 6


def test_a_branch_is_not_counted_twice(cli):
    text = """g (float[300, 300] x, bool flag) => (float[300, 300] y) {
        y = If (flag) <then_branch = a () => (float[300, 300] p) { p = Neg (x) },
                       else_branch = b () => (float[300, 300] q) { q = MatMul (x, w) }>
    }"""
    save_graph("if.onnx", text, w=np.eye(300, dtype=np.float32))
    result = bench_json(cli, "model.path=if.onnx", "iterations=1", "profile=true")
    whole_us = [e["dur"] for e in events_in(result["folder"]) if e["args"].get("op_name") == "If"]
    assert {each["operator"] for each in result["operators"]} == {"If", "MatMul"}
    total_ms = sum(each["ms"] for each in result["operators"])
    assert total_ms == pytest.approx(np.mean(whole_us[1:]) / 1000)


@pytest.mark.parametrize(("runtime", "operator"), [("torch", "aten::addmm"), ("onnx", "Conv")])
def test_an_evaluation_profiles_the_network_alone(cli, tiny, runtime, operator):
    outcome = cli(*tiny, f"runtime={runtime}", "profile=true")
    assert outcome.status == 0, outcome.err
    assert "Costliest operators in one inference, over 7 profiled" in outcome.out
    (folder,) = Path("outputs/runs").iterdir()
    operators = [row["operator"] for row in read_rows(folder / "operators.csv")]
    assert operator in operators
    assert not any("fft" in name for name in operators)
    assert len(events_in(folder)) > len(operators)
    assert len(read_rows(folder / "batches.csv")) == 7
