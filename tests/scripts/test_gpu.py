"""`scripts/gpu` and its benchmark, without a GPU and at a toy size."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from speecheval.features.config import PRESETS
from speecheval.features.front_end import FrontEnd
from tests.support import hardware
from tests.support.cli import ROOT
from tests.support.data import babble
from tests.support.standin.gpu import install

BENCHMARK = ROOT / "scripts/benchmarks/gpu.py"
TOY = ["--tiny", "--utterances", "5", "--repeats", "1"]
ABSENT = (
    "hydra", "omegaconf", "jiwer", "rapidfuzz", "msgspec", "tabulate", "whisper_normalizer",
    "torchaudio", "librosa", "soundfile", "soxr", "av", "nemo",
)  # fmt: skip


def rows():
    lines = Path("outputs/gpu.md").read_text().splitlines()[4:]
    cells = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]
    return {path: rest for path, *rest in cells}


@pytest.fixture
def benchmark_main():
    return runpy.run_path(str(BENCHMARK))["main"]


@pytest.mark.slow
def test_the_suite_and_the_benchmark_run_on_a_stock_image():
    """No Hydra, no audio library, no network: the suite's tests, and then both front ends."""
    suite = [str(ROOT / "tests/gpu"), "-m", "slow", "-k", "parakeet and fp16 or qdq or device"]
    program = f"""
import runpy, socket, sys
sys.modules.update(dict.fromkeys({ABSENT!r}))
def offline(*_):
    raise SystemExit("the network was used")
socket.socket.connect = offline
import pytest
assert pytest.main({suite!r} + ["-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]) == 0
main = runpy.run_path({str(BENCHMARK)!r})["main"]
for model in ("wav2vec2", "parakeet"):
    assert main({TOY!r} + ["--device", "cpu", "--only", "fp32", "--model", model]) == 0
"""
    cache = {"SPEECHEVAL_TEST_CACHE": os.environ["SPEECHEVAL_CACHE"], "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | cache, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
    table = rows()
    assert table["the peer: transformers, bf16"][0].endswith("speecheval's front end")
    assert float(table["runtime=torch precision=fp32"][3]) < hardware.TOLERANCES["fp32"]
    assert table["runtime=trt precision=fp32 runtime.library=tensorrt"] == [
        "not run: runtime=trt needs a CUDA GPU, so it cannot use device=cpu", "", "", "", "",
    ]  # fmt: skip


@pytest.mark.slow
def test_the_table_tells_what_ran_from_what_failed_or_could_not_run(benchmark_main, monkeypatch):
    install(monkeypatch).capturable = False
    assert benchmark_main([*TOY, "--only", "runtime=trt precision=fp16"]) == 1
    peer, ran, failed, *absent = rows().values()
    assert (peer[0].endswith("its own front end"), peer[2]) == (True, "1.00")
    assert ran[0] == "ran, tensorrt 10.16.1"
    rtfx, peer_rtfx = (float(row[1].replace(",", "")) for row in (ran, peer))
    # The table rounds speeds to whole numbers, and their ratio to hundredths.
    assert (float(ran[2]) + 0.005) * (peer_rtfx + 0.5) >= rtfx - 0.5
    assert (float(ran[2]) - 0.005) * (peer_rtfx - 0.5) <= rtfx + 0.5
    assert failed[0].startswith("FAILED: This engine cannot be captured")
    assert [row[0].startswith("not run: runtime=trt cannot import") for row in absent] == [True] * 2
    assert Path("outputs/gpu.md").read_text().startswith("Stand-in GPU, torch")


@pytest.mark.slow
def test_a_path_with_wrong_logits_gets_no_speed(benchmark_main, monkeypatch):
    monkeypatch.setattr("speecheval.models.networks.parakeet._by_key", lambda s: s[..., ::2])
    assert benchmark_main([*TOY, "--device", "cpu", "--only", "torch precision=fp32"]) == 1
    assert rows()["runtime=torch precision=fp32"][:3] == ["FAILED: its logits are wrong", "", ""]


def test_the_filter_bank_that_replaces_torchaudios_gives_the_same_features():
    audio = (torch.from_numpy(babble(1.0))[None], torch.tensor([16000]))
    with hardware.mel_filters_of_transformers():
        replaced = FrontEnd(PRESETS["nemo"])
    wanted = FrontEnd(PRESETS["nemo"])(*audio)
    torch.testing.assert_close(replaced(*audio), wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("fails", "status", "calls"),
    [
        ("nothing", 0, ["--check --tiny", "-m gpu", "--suite passed --tiny"]),
        ("pytest", 1, ["--check --tiny", "-m gpu", "--suite FAILED --tiny"]),
        ("--check", 2, ["--check --tiny"]),
    ],
)
def test_the_command_checks_then_tests_then_measures(tmp_path, fails, status, calls):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho "$*"\ncase "$*" in *" {fails} "*) exit 2;; esac\n')
    python.chmod(0o755)
    done = subprocess.run(
        [ROOT / "scripts/gpu", "--tiny"],
        env=os.environ | {"PYTHON": str(python)}, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == status
    assert all(map(str.endswith, done.stdout.splitlines(), calls))
    assert len(done.stdout.splitlines()) == len(calls)
