from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from speecheval.bench.agreement import difference
from speecheval.bench.table import bench_table
from speecheval.measure.contention import ContentionMeter
from tests.support.cli import read_rows
from tests.support.graphs import Faulty, bench_json, faulty, save_graph, save_vocoder

VOCODER = ["model.path=vocoder.onnx", "dims.frames=20", "iterations=10"]


@pytest.mark.parametrize(
    ("ours", "reference", "max_abs", "max_rel"),
    [
        ([1.0, 2.0, 4.4], [1.0, 2.0, 4.0], 0.4, 0.1),
        ([0.02, 2.0, 2.0], [1e-9, 2.0, 2.0], 0.02, 0.01),
        ([-1e9, 1.0, 1.5], [-1e9, 1.0, 1.0], 0.5, 0.5),
        ([-np.inf, 1.0], [-np.inf, 1.0], 0, 0),
        ([0.5], [0.0], 0.5, 0.5),
        ([], [], 0, 0),
    ],
)
def test_differences(ours, reference, max_abs, max_rel):
    found = difference("y", np.array(ours), np.array(reference))
    assert (found.max_abs, found.max_rel) == pytest.approx((max_abs, max_rel))
    assert found.problem is None


@pytest.mark.parametrize(
    ("ours", "reference", "problem"),
    [
        ([np.nan], [np.nan], "NaN"),
        ([np.inf], [1.0], "infinity"),
        ([1.0], [1.0, 1.0], "shapes [1] and [2]"),
        ([100001], [100000], "1 of 1 integers differ"),
    ],
)
def test_no_tolerance_covers(ours, reference, problem):
    found = difference("y", np.array(ours), np.array(reference))
    assert problem in found.problem
    assert not found.within(1e9)


def test_beyond_the_tolerance_it_exits_with_1_and_keeps_the_row(cli):
    save_vocoder(), save_vocoder("louder.onnx", gain=1.25)
    result = bench_json(cli, *VOCODER, "against=louder.onnx", status=1)
    assert result["max_rel_diff"] == pytest.approx(0.2, rel=1e-3)
    assert result["differences"][0]["output"] == "audio"
    assert bench_json(cli, *VOCODER, "against=louder.onnx", "tolerance=0.21")["within_tolerance"]
    assert [row["within_tolerance"] for row in read_rows("outputs/bench.csv")] == ["false", "true"]


def test_the_two_alternate_in_blocks_and_the_speed_up_is_over_the_baseline(cli):
    save_vocoder()
    against = "against=runtime.tag:b,runtime.sleep_s:0.03"
    result = bench_json(cli, *VOCODER, *faulty(tag="a"), against)
    blocks = [(tag, len(list(calls))) for tag, calls in groupby(Faulty.calls)]
    assert blocks[0] == ("a", 14)
    assert blocks[-3:] == [("a", 6), ("b", 12), ("a", 6)]
    assert result["against_p50_ms"] >= 30
    assert result["speedup"] > 1
    assert result["speedup_low"] < result["speedup"] < result["speedup_high"]
    assert len(read_rows(f"{result['folder']}/against.csv")) == 10


@pytest.mark.parametrize("contention", [0.0, 0.5])
def test_a_speed_up_from_a_busy_machine_is_marked(cli, monkeypatch, contention):
    monkeypatch.setattr(ContentionMeter, "share", contention)
    save_vocoder()
    outcome = cli("bench", *VOCODER, "device=cpu", "threads=1", "against=runtime.arena:false")
    (row,) = bench_table(Path("outputs"))
    marks = [
        "Do not rely on the speed-up" in outcome.err,
        "unreliable: the machine was busy" in outcome.out,
        read_rows("outputs/bench.csv")[0]["speedup_contended"] == "true",
        "busy" in str(row["speed-up"]),
    ]
    assert set(marks) == {contention > 0}


def test_a_random_network_is_called_so(cli):
    save_graph("r.onnx", "g (float[9] x) => (float[9] y) { y = RandomNormalLike (x) }")
    outcome = cli("bench", "model.path=r.onnx", "iterations=1", "against=threads:1")
    assert outcome.status == 1
    assert "the network is random" in outcome.out


def test_a_model_agrees_with_itself_under_torch_and_onnx(cli, tiny_parakeet):
    model = ["model=hf", f"model.path={tiny_parakeet}", "audio_s=2", "batch_size=2"]
    result = bench_json(cli, *model, "iterations=2", "against=onnx")
    assert (result["runtime"], result["against_ran"]["runtime"]) == ("torch", "onnx")
    assert (result["shapes"], result["audio_s"]) == ("audio_signal:2x80x200 length:2", 4)
    assert 0 < result["max_rel_diff"] < 1e-3


@pytest.mark.parametrize(
    ("against", "message"),
    [
        ("onxx", "cannot read 'onxx'"),
        ("dims.frames:3", "cannot read"),
        ("runtime.arenas:false", "runtime.arena"),
        ("torch", "PyTorch cannot run"),
        ("other.onnx", "needs the same inputs"),
    ],
)
def test_a_wrong_baseline_is_refused(cli, against, message):
    save_vocoder(), save_graph("other.onnx", "g (float[9] x) => (float[9] y) { y = Neg (x) }")
    cli("bench", *VOCODER, f"against={against}").refused(message)
