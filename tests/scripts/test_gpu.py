"""`scripts/gpu` and its benchmark, without a GPU and at a toy size."""

import json
import os
import runpy
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from speecheval.features.config import PRESETS
from speecheval.features.front_end import FrontEnd
from speecheval.measure.contention import ContentionMeter
from tests.support import hardware
from tests.support.cli import ROOT
from tests.support.data import babble
from tests.support.standin.gpu import install

BENCHMARK = ROOT / "scripts/benchmarks/gpu.py"
CHECK = runpy.run_path(str(ROOT / "scripts/gpu_check.py"))
TOY = ["--tiny", "--utterances", "5", "--repeats", "1"]
ABSENT = (
    "hydra",
    "omegaconf",
    "jiwer",
    "rapidfuzz",
    "msgspec",
    "tabulate",
    "whisper_normalizer",
    "torchaudio",
    "librosa",
    "soundfile",
    "soxr",
    "av",
    "nemo",
    "silero_vad",
    "peft",
    "scipy",
    "sklearn",
)


@pytest.fixture
def paths(tmp_path, monkeypatch):
    """`paths()` gives what the benchmark has logged, by name."""
    monkeypatch.setenv("SPEECHEVAL_GPU_LOG", str(log := tmp_path / "log"))
    return lambda: {e["name"]: e for e in CHECK["read_log"](log) if e["kind"] == "path"}


@pytest.fixture
def benchmark_main():
    return runpy.run_path(str(BENCHMARK))["main"]


@pytest.mark.slow
def test_the_suite_and_the_benchmark_run_on_a_stock_image(paths, tmp_path):
    """No Hydra, no audio library, no network: the suite's tests, and then every model's timing."""
    chosen = "ctc_model and parakeet and fp16 or qdq or device or cpus_transcripts"
    suite = [str(ROOT / "tests/gpu"), "-m", "slow", "-k", chosen]
    program = f"""
import runpy, socket, sys
sys.modules.update(dict.fromkeys({ABSENT!r}))
def offline(*_):
    raise SystemExit("the network was used")
socket.socket.connect = offline
import pytest
assert pytest.main({suite!r} + ["-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]) == 0
main = runpy.run_path({str(BENCHMARK)!r})["main"]
for model in ("wav2vec2", "parakeet", "parakeet_tdt", "whisper"):
    assert main({TOY!r} + ["--device", "cpu", "--only", "fp32", "--model", model]) == 0
"""
    cache = {"SPEECHEVAL_TEST_CACHE": os.environ["SPEECHEVAL_CACHE"], "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | cache, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
    found = paths()
    peer = found["parakeet under the peer: transformers, bf16"]
    assert peer["note"].endswith("speecheval's front end")
    for model in hardware.ROUTES_BY_MODEL:
        assert found[f"{model} runtime=torch precision=fp32"]["error"] < hardware.TOLERANCES["fp32"]
    absent = found["parakeet runtime=trt precision=fp32 runtime.library=tensorrt"]
    assert absent["note"] == "runtime=trt needs a CUDA GPU, so it cannot use device=cpu"
    assert (absent["outcome"], absent.get("warm_rtfx")) == ("skipped", None)
    tests = [
        e for e in CHECK["results"](CHECK["read_log"](tmp_path / "log")) if e["kind"] == "test"
    ]
    assert {each["outcome"] for each in tests} == {"passed"}
    assert f"{len(tests)} passed" in done.stdout


@pytest.mark.slow
def test_the_log_tells_what_ran_from_what_failed_or_could_not_run(
    benchmark_main, monkeypatch, paths
):
    install(monkeypatch).capturable = False
    monkeypatch.setattr(ContentionMeter, "share", 0.0)  # A busy machine would be noted.
    assert benchmark_main([*TOY, "--only", "runtime=trt precision=fp16"]) == 1
    ran, failed, absent, absent_too, peer = paths().values()
    assert peer["note"].endswith("its own front end")
    assert (ran["outcome"], ran["note"]) == ("passed", "tensorrt 10.16.1")
    assert ran["first_ratio"] == pytest.approx(ran["first_rtfx"] / peer["first_rtfx"])
    assert min(ran["warm_rtfx"], ran["warm_ratio"], ran["overlap_rtfx"]) > 0
    assert failed["note"].startswith("This engine cannot be captured")
    assert all(
        each["note"].startswith("runtime=trt cannot import") for each in (absent, absent_too)
    )
    assert "Stand-in GPU, torch" in Path("log").read_text()


@pytest.mark.slow
def test_a_path_with_wrong_logits_gets_no_speed(benchmark_main, monkeypatch, paths):
    monkeypatch.setattr("speecheval.architectures.fastconformer._by_key", lambda s: s[..., ::2])
    assert benchmark_main([*TOY, "--device", "cpu", "--only", "torch precision=fp32"]) == 1
    found = paths()["parakeet runtime=torch precision=fp32"]
    assert (found["note"], found.get("warm_rtfx")) == ("its logits are wrong", None)


@pytest.mark.slow
def test_a_transducer_whose_search_loses_its_state_gets_no_speed(
    benchmark_main, monkeypatch, paths
):
    monkeypatch.setattr(
        "speecheval.architectures.transducer.steps.NetworkSteps.advance", lambda self, tokens: None
    )
    chosen = ["--model", "parakeet_tdt", "--only", "torch precision=fp32"]
    assert benchmark_main([*TOY, "--device", "cpu", *chosen]) == 1
    assert paths()["parakeet_tdt runtime=torch precision=fp32"]["note"] == "its logits are wrong"


def test_every_model_is_timed_with_and_without_cuda_graphs_before_any_engine_is_built():
    parse, timed = runpy.run_path(str(BENCHMARK))["parse"], []
    for command in CHECK["plan_steps"]([]).values():
        if "pytest" not in command:
            options = parse(command)
            timed += [f"{options.model} {route}" for route in options.routes]
    before_engines = timed[: timed.index(next(name for name in timed if "runtime=trt" in name))]
    for model in ("parakeet", "parakeet_tdt", "whisper"):
        for graphs in ("", " runtime.cuda_graph=true"):
            assert f"{model} runtime=torch precision=bf16{graphs}" in before_engines
        routes = {f"{model} {route}" for route in hardware.ROUTES_BY_MODEL[model]}
        assert routes <= set(timed)


def test_the_filter_bank_that_replaces_torchaudios_gives_the_same_features():
    audio = (torch.from_numpy(babble(1.0))[None], torch.tensor([16000]))
    with hardware.mel_filters_of_transformers():
        replaced = FrontEnd(PRESETS["nemo"])
    wanted = FrontEnd(PRESETS["nemo"])(*audio)
    torch.testing.assert_close(replaced(*audio), wanted, atol=1e-3, rtol=0)


def step(*outcomes, then=""):
    """A process that announces these tests, and gives the outcome of those that have one."""
    events = [{"name": f"t{n}", "outcome": "not reached"} for n in range(len(outcomes))]
    events += [{"name": f"t{n}", "outcome": o, "note": "why"} for n, o in enumerate(outcomes) if o]
    lines = "".join(json.dumps(event | {"kind": "test"}) + "\n" for event in events)
    write = (
        f"import os; f = open(os.environ['SPEECHEVAL_GPU_LOG'], 'a'); f.write({lines!r}); f.close()"
    )
    return [sys.executable, "-c", f"{write}\n{then}"]


def check(steps, seconds=60):
    options = Namespace(only="", out=Path("gpu.md"))
    status = CHECK["run_steps"](dict(enumerate(steps)), options, time.monotonic() + seconds)
    return status, options.out.read_text() if options.out.exists() else ""


@pytest.mark.parametrize(
    ("steps", "status", "start"),
    [
        ([step("passed", "passed")], 0, "**Passed.** Tests: 2 passed."),
        ([step("passed", "skipped", "skipped")], 3, "**Incomplete.** Tests: 1 passed, 2 skipped."),
        ([step("failed", "skipped")], 1, "**FAILED.** Tests: 1 failed, 1 skipped."),
        (
            [step("passed", None, then="os._exit(9)"), step()],
            1,
            "**FAILED.** Tests: 1 passed, 1 not reached. Steps: 1 passed, 1 failed.",
        ),
        ([step()], 2, ""),
    ],
    ids=["all", "skips", "a failure", "a crash", "nothing chosen"],
)
def test_only_a_check_in_which_everything_ran_is_a_pass(steps, status, start):
    found = check(steps)
    assert (found[0], found[1][: len(start) or None]) == (status, start)


def test_results_are_written_as_they_come_and_outlast_the_deadline():
    wait = (
        "while '1 passed' not in open('gpu.md').read(): pass\nopen('seen', 'w')\nwhile True: pass"
    )
    status, table = check([step("passed", None, then=wait), step("passed")], seconds=3)
    assert Path("seen").exists()
    assert status == 3
    assert table.startswith("**Incomplete.** Tests: 1 passed, 1 not reached. Steps: 2 not reached.")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_with_no_gpu_the_command_refuses_before_any_test():
    env = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run([ROOT / "scripts/gpu"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "scripts/gpu needs a CUDA GPU" in done.stderr


@pytest.mark.slow
def test_the_filter_chooses_tests_and_a_skip_is_logged_with_its_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    steps = {"tests": CHECK["plan_steps"]([])["engines and every path"]}
    options = Namespace(only="runtime=onnx precision=fp16", out=Path("gpu.md"))
    assert CHECK["run_steps"](steps, options, time.monotonic() + 300) == 3
    assert "Tests: 6 skipped." in options.out.read_text()
    assert "- 6 skipped: needs a CUDA GPU" in options.out.read_text()
