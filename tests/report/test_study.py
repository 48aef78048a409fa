import pytest

from speecheval.report.methods import methods
from speecheval.report.plots import latency_against_length, pareto_front, time_by_stage
from speecheval.report.settings import varying
from speecheval.report.study import build_study
from tests.support.runs import REFERENCES, save_run, with_errors

ONNX = {"runtime": "onnx", "provider": "CPU", "runtime_version": "2.0"}


def options(**keys):
    return {"config": {"runtime": {"arena": None, "provider_options": {}} | keys}}


@pytest.mark.parametrize(
    ("runs", "shown"),
    [
        ([{}, {}], []),
        ([options(), ONNX | options(arena=True)], ["runtime"]),
        ([{}, {"precision": "int8", "quantization": "dynamic"}], ["precision"]),
        ([ONNX, ONNX | {"runtime_version": "2.1"}], ["runtime_version"]),
        ([ONNX | options(arena=True), ONNX | options(arena=False)], ["runtime.arena"]),
        ([options(), options(provider_options={"a": 1})], ["runtime.provider_options.a"]),
        ([{}, ONNX | {"model_path": "other", "model_hash": "m2"}], ["runtime", "model_path"]),
        ([{}, ONNX | {"model_hash": "new weights"}], ["runtime", "model_hash"]),
        ([{}, {"device_name": "Another chip"}], ["device_name"]),
        ([{"config": {"output": {"dir": name}, "resume": name}} for name in "ab"], []),
    ],
)
def test_only_the_settings_that_vary_are_shown(runs, shown):
    assert varying([save_run(["a"], ["a"], **each) for each in runs]) == shown


@pytest.fixture
def runs():
    return [
        save_run(with_errors(30), precision="int8", rtfx=80, quantization="dynamic", **ONNX),
        save_run(rtfx=20, **ONNX),
        save_run(rtfx=10),
        save_run(with_errors(1), precision="bf16", rtfx=40),
        save_run(with_errors(2), precision="fp16", rtfx=5),
    ]


def test_the_fastest_run_that_is_within_is_named(runs):
    assert build_study(runs, None, 0.002).findings() == [
        "The fastest run within 0.2 points of the WER of run 1 (torch fp32) is run 3 (onnx fp32), "
        "2.00 times as fast."
    ]
    assert build_study(runs, None, 0.02).groups[0].fastest.run is runs[3]
    assert "No run is both faster" in build_study(runs, runs[1], 0.002).findings()[0]


def test_each_corpus_has_its_own_baseline(runs):
    other = [save_run(REFERENCES[:9], REFERENCES[:9], data="calls", **more) for more in (ONNX, {})]
    study = build_study([*runs, *other], runs[1], 0.002)
    assert [group.baseline.run for group in study.groups] == [runs[1], other[1]]
    assert [finding.partition(":")[0] for finding in study.findings()] == ["sample", "calls"]
    assert [entry.number for entry in study.entries] == [1, 2, 3, 4, 5, 6, 7]


def test_the_plots_hold_the_runs_figures(runs):
    study = build_study(runs, None, 0.002)
    assert [entry.run.row["rtfx"] for entry in pareto_front(study.entries)] == [80, 40, 20]
    bars = time_by_stage(study).axes[0].containers
    assert sum(stage[0].get_width() for stage in bars) == pytest.approx(1000 / 10)
    line = latency_against_length(study).axes[0].lines[0]
    assert line.get_ydata() == pytest.approx(100 * line.get_xdata())


def test_the_methods_come_from_the_records(runs):
    runs.append(save_run(batch_size=8, chunked=3, machine={"cpu": "Chip 9000", "cores": 64}))
    text = methods(build_study(runs, None, 0.005))
    for fact in (
        "PyTorch 1.0 and ONNX Runtime 2.0 (CPU)", "int8 (dynamic)", "Chip 9000 (64 cores",
        "40 utterances (180 seconds, 400 reference words)", "batches of 1 or 8", "folding case",
        "chunks: 0 or 3", "3 warm-up batches", "over its 40 utterances", "at most 0.5 points",
        "It leaves out reading",
    ):  # fmt: skip
        assert fact in text
