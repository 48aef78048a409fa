"""PyTorch on a CPU: its precisions, prepacked weights and the compiler."""

import copy

import numpy as np
import pytest
import torch

import speecheval
from speecheval.errors import UnsupportedError
from speecheval.runtimes.devices import tf32
from speecheval.runtimes.prepack import prepack
from speecheval.runtimes.pytorch import TorchBackend
from tests.support import level_model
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
def test_a_precision_that_torch_lacks_on_a_cpu_is_refused(precision, hint):
    with pytest.raises(UnsupportedError, match=hint):
        TorchBackend().select_device("cpu", precision)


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
    overrides = tiny if model == "parakeet" else [*level_model.as_module(), *tiny[2:]]
    eager = speecheval.evaluate(overrides)
    compiled = speecheval.evaluate([*overrides, "runtime.compile=true"])
    assert compiled.transcripts == eager.transcripts
    assert (eager.row["provider"], compiled.row["provider"]) == (None, "inductor")


@pytest.fixture
def torch_precision_restored():
    backends = torch.backends
    switches = [
        backends,
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.cudnn.rnn,
        backends.mkldnn.matmul,
    ]
    before = [each.fp32_precision for each in switches]
    yield
    torch.set_float32_matmul_precision("highest")
    for each, value in zip(switches, before, strict=True):
        each.fp32_precision = value


@pytest.mark.usefixtures("torch_precision_restored")
@pytest.mark.parametrize("api", ["fp32_precision", "set_float32_matmul_precision"])
def test_the_callers_tf32_switches_are_overruled_and_restored(api):
    backends = torch.backends

    def read():
        switches = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
        return [each.fp32_precision for each in switches]

    if api == "fp32_precision":
        backends.fp32_precision = "tf32"
    else:
        torch.set_float32_matmul_precision("medium")
    before = read()
    with tf32(False):
        assert read()[:2] == ["ieee", "ieee"]
        assert not backends.cuda.matmul.allow_tf32
    assert read() == before
    if api == "set_float32_matmul_precision":
        assert torch.get_float32_matmul_precision() == "medium"
