"""`doctor`, on this machine and on descriptions of broken ones."""

import json

import pytest
import torch

from speecheval.doctor import installation
from speecheval.runtimes.openvino.backend import has_bf16
from speecheval.runtimes.pytorch import TorchRuntime


def statuses(outcome):
    return {
        (trial["runtime"], trial["device"], trial["precision"]): trial["status"]
        for trial in json.loads(outcome.out)["trials"]
    }


def test_it_runs_what_works_and_explains_the_rest(cli, empty_cache, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    outcome = cli("doctor", "format=json")
    metadata, found = json.loads(outcome.out), statuses(outcome)
    assert (outcome.status, outcome.err) == (0, "")
    assert found.pop(("openvino", "cpu", "bf16")) == ("ok" if has_bf16() else "unsupported")
    assert {status for (_, device, _), status in found.items() if device == "cpu"} == {"ok"}
    assert found["onnx", "cpu", "int8"] == "ok"
    assert found["trt", "cuda", "fp16"] == "unsupported"
    assert all(trial["reason"] for trial in metadata["trials"] if trial["status"] != "ok")
    assert metadata["cache"]["path"] == str(empty_cache)
    assert metadata["cache"]["bytes"] > 0
    text = cli("doctor").out
    assert "needs a CUDA GPU" in text
    assert str(empty_cache) in text


def test_a_runtime_that_computes_wrongly_fails(cli, monkeypatch):
    monkeypatch.setattr(TorchRuntime, "__call__", lambda self, inputs: {"y": inputs["x"]})
    outcome = cli("doctor", "format=json")
    assert outcome.status == 1
    assert statuses(outcome)["torch", "cpu", "fp32"] == "failed"
    assert statuses(outcome)["onnx", "cpu", "fp32"] == "ok"


def test_two_onnx_runtimes_are_a_problem_with_a_hint(cli, monkeypatch):
    packages = dict.fromkeys(["onnxruntime", "onnxruntime-gpu", "onnxruntime-extensions"], "1")
    monkeypatch.setattr(installation, "installed_packages", lambda: packages)
    outcome = cli("doctor", "format=json")
    (problem,) = json.loads(outcome.out)["problems"]
    assert outcome.status == 1
    assert problem.endswith("-y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu")


@pytest.mark.parametrize(
    ("built_for", "driver", "fault"),
    [
        ({"torch": "13.0"}, None, None),
        ({"torch": "12.8", "onnxruntime-gpu": "12.2"}, "12.4", None),
        ({"torch": "13.0"}, "12.4", "torch was built for CUDA 13.0, and the driver"),
        ({"torch": "12.8", "tensorrt-cu13": "13"}, "12.8", "tensorrt-cu13 was built for CUDA 13"),
        ({"torch": "13.0", "onnxruntime-gpu": "12.8"}, "13.0", "the same major version"),
        ({}, "13.0", "built without CUDA"),
        ({"torch": "13.0"}, "12.4", "torchaudio must be the same build"),
    ],
)
def test_cuda_mismatches(built_for, driver, fault):
    found = installation.mismatches(built_for, driver)
    assert [fault in each for each in found] == ([True] if fault else [])


def test_the_drivers_version_comes_from_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installation.driver_cuda() is None
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '| Driver Version: 550.54   CUDA Version: 12.4  |'")
    program.chmod(0o755)
    assert installation.driver_cuda() == "12.4"
