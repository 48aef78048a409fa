"""What a GPU computes is compared with PyTorch, once in each profile."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from speecheval.export.reference import Reference
from speecheval.runtimes.pytorch import TorchRuntime
from tests.support.cli import read_rows
from tests.support.engines import BANDS
from tests.support.standin.gpu import install


@pytest.fixture
def gpu(monkeypatch):
    return install(monkeypatch)


def shifted_in(profile):
    return lambda number, output: np.roll(output, 1, 1) if number == profile else output


def output_errors():
    record = Path("outputs/runs", read_rows()[-1]["run_id"], "run.json")
    return json.loads(record.read_bytes())["output_errors"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_sound_engine_passes_in_every_profile(gpu, cli, tiny, precision):
    assert (
        cli(*tiny[:4], "runtime=trt", f"precision={precision}", "batch_size=3", *BANDS).status == 0
    )
    assert len(output_errors()) == 4
    assert (max(output_errors()) < 1e-4) == (precision == "fp32")


@pytest.mark.parametrize(
    ("profile", "overrides"),
    [(0, "warmup=0"), (1, "precision=fp16"), (2, "padding=bucket"), (3, "data.limit=2")],
)
def test_an_engine_that_is_wrong_in_one_profile_gives_a_failed_row(
    gpu, cli, tiny, profile, overrides
):
    gpu.corrupt = shifted_in(profile)
    done = cli(*tiny[:4], "runtime=trt", "batch_size=3", overrides, *BANDS)
    (row,) = read_rows()
    assert (done.status, row["status"], row["wer"]) == (1, "failed", "")
    for part in ("tensorrt 10.16.1 on Stand-in GPU", f"(profile {profile})", "% of their standard"):
        assert part in row["error"]


def test_a_wrong_row_at_the_end_of_a_batch_and_nan_are_found(gpu, cli, tiny):
    gpu.corrupt = lambda _, output: np.concatenate([output[:4], np.roll(output[4:], 1, 1)])
    assert (
        "computes this model wrongly" in cli(*tiny[:4], "runtime=trt", "batch_size=5", *BANDS).err
    )
    gpu.corrupt = lambda _, output: output * np.nan
    assert "differ from PyTorch's by NaN" in cli(*tiny[:4], "runtime=trt", *BANDS).err


def test_a_wrong_engine_is_not_excused_by_resume(gpu, cli, tiny):
    gpu.corrupt = shifted_in(1)
    overrides = [*tiny[:4], "runtime=trt", "warmup=0", "resume=true", *BANDS]
    assert [cli(*overrides).status for _ in range(2)] == [1, 1]


def test_pytorch_on_a_gpu_is_checked_too(gpu, cli, tiny, monkeypatch):
    real = TorchRuntime.__call__
    monkeypatch.setattr(
        TorchRuntime, "__call__", lambda *given: {k: v.roll(1, 1) for k, v in real(*given).items()}
    )
    assert "on Stand-in GPU computes this model wrongly" in cli(*tiny[:4]).err


def test_bench_is_checked(gpu, cli, tiny):
    gpu.corrupt = shifted_in(0)
    assert cli("bench", *tiny[:2], "runtime=trt", "audio_s=1", "iterations=1").status == 1
    assert "computes this model wrongly" in read_rows("outputs/bench.csv")[0]["error"]


def test_an_exported_folder_carries_its_reference_outputs(gpu, cli, tiny):
    assert (
        cli("export", *tiny[:2], "to=out", "padding.buckets=[1]", "padding.max_seconds=4").status
        == 0
    )
    overrides = ["model=onnx", "model.path=out", *tiny[2:4], "runtime=trt", "batch_size=2", *BANDS]
    assert (cli(*overrides).status, len(output_errors())) == (0, 4)
    gpu.corrupt = shifted_in(1)
    assert "(profile 1)" in cli(*overrides).err
    shutil.rmtree("out/reference")
    assert "Profile 1 is not checked" in cli(*overrides).err


def test_an_odd_frame_is_excused_but_not_a_fifth_of_them():
    output = np.random.default_rng(0).normal(size=(1, 50, 8))
    output[..., 0] = -np.inf
    reference = Reference({"x": np.zeros((1, 50))}, output, np.array([50]))

    def error(frames, by):
        return reference.error(output + np.where(np.arange(50) < frames, by, 0)[:, None])

    assert (error(0, 1), error(5, 1), error(1, np.nan)) == (0, 0, np.inf)
    assert error(10, 3) == pytest.approx(1 / 3, rel=0.1)
