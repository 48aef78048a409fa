"""PyTorch on a CPU: its precisions, prepacked weights and the compiler."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch

import speecheval
from speecheval.runtimes.prepack import prepack
from tests.support import level_model
from tests.support.cli import ROOT
from tests.support.data import babble
from tests.support.models import Upstream, save_wav2vec2
from tests.support.networks import scorer


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs an x86 CPU"
)
@pytest.mark.parametrize("shape", [(1, 1, 300), (3, 77, 300), (300,)])
def test_a_prepacked_layer_computes_what_the_plain_one_does(shape):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(300, 500), torch.nn.Linear(500, 200, bias=False))
    packed = copy.deepcopy(plain.requires_grad_(False))
    prepack(packed)
    values = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    assert not any(isinstance(layer, torch.nn.Linear) for layer in packed)
    torch.testing.assert_close(packed(values), plain(values))
    assert torch.equal(packed[0].weight, plain[0].weight)


@pytest.mark.parametrize("family", ["Wav2Vec2", "WavLM"])
def test_a_model_wide_enough_to_be_prepacked_matches_transformers(tmp_path, family):
    folder = save_wav2vec2(tmp_path, family=family, hidden_size=256, num_hidden_layers=1)
    wanted = Upstream(folder).log_probabilities(babble(1))
    for precision, tolerance in (("fp32", 1e-3), ("bf16", 0.2)):
        with scorer(folder, "torch", precision) as run:
            np.testing.assert_allclose(run([babble(1)])[0], wanted, atol=tolerance)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_half_precision_really_rounds_and_stays_near(tiny_model, precision):
    with scorer(tiny_model, "torch") as exact, scorer(tiny_model, "torch", precision) as half:
        difference = np.abs(exact([babble(2)])[0] - half([babble(2)])[0]).mean()
    assert 1e-5 < difference < 0.05


@pytest.mark.parametrize(("precision", "hint"), [("int8", "runtime=onnx"), ("tf32", "CUDA GPU")])
def test_a_precision_that_torch_lacks_on_a_cpu_is_refused(cli, tiny, precision, hint):
    cli(*tiny, f"precision={precision}").refused(hint)


def test_a_missing_compiler_is_named(cli, tiny, monkeypatch):
    def no_compiler(*_, **__):
        raise RuntimeError("No working C++ compiler found")

    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda m, **keys: compile_(m, backend=no_compiler))
    cli(*tiny, "runtime.compile=true").refused("No working C++ compiler", "runtime.compile")


# Compiling a conformer for any length takes ten minutes, however small it is.
@pytest.mark.parametrize(
    "model",
    [
        pytest.param("own", marks=pytest.mark.slow),
        pytest.param("parakeet", marks=pytest.mark.weights),
    ],
)
def test_the_compiler_changes_no_transcript_and_is_named_in_the_row(tiny, model):
    words = tiny if model == "parakeet" else [*level_model.as_module(), *tiny[2:]]
    eager = speecheval.evaluate(words)
    compiled = speecheval.evaluate([*words, "runtime.compile=true"])
    assert compiled.transcripts == eager.transcripts
    assert (eager.row["provider"], compiled.row["provider"]) == (None, "inductor")


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    ["torch.backends.fp32_precision = 'tf32'", "torch.set_float32_matmul_precision('medium')"],
)
def test_the_callers_tf32_switches_are_overruled_and_given_back(setting):
    program = f"""
import torch
from speecheval.runtimes.devices import tf32
b = torch.backends
def read():
    return [each.fp32_precision for each in (b.cuda.matmul, b.cudnn.conv, b.mkldnn.matmul)]
{setting}
before = read()
with tf32(False):
    assert read()[:2] == ["ieee", "ieee"] and not b.cuda.matmul.allow_tf32
assert read() == before
assert "medium" not in {setting!r} or torch.get_float32_matmul_precision() == "medium"
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0
