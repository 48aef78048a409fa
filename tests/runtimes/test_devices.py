"""Which GPUs are used, and which are refused because PyTorch has no kernels for them."""

import pytest

from speecheval.runtimes.cuda_builds import explain_missing_kernels
from tests.support.engines import last_run
from tests.support.standin.gpu import install


@pytest.fixture
def v100(monkeypatch):
    card = install(monkeypatch).card
    card.name, card.capability = "Tesla V100", (7, 0)
    return card


@pytest.mark.parametrize(
    "overrides", ["runtime=torch device=cuda", "runtime=torch device=cuda:0", "runtime=trt"]
)
def test_a_gpu_without_kernels_is_refused(v100, cli, tiny, overrides):
    outcome = cli(*tiny[:4], *overrides.split())
    outcome.refused("no kernels for the Tesla V100", "capability 7.0", "torch and torchaudio")


def test_device_auto_passes_over_a_gpu_without_kernels_and_says_why(v100, cli, tiny):
    outcome = cli(*tiny[:4], "runtime=torch")
    assert last_run(outcome)[0]["device"] == "cpu"
    assert "Using the CPU, since this PyTorch has no kernels for the Tesla V100" in outcome.err


def test_the_same_gpu_is_used_by_a_build_that_has_its_kernels(v100, cli, tiny):
    v100.torch_kernels.append((7, 0))
    assert last_run(cli(*tiny[:4], "runtime=torch"))[0]["device"] == "cuda:0"


@pytest.mark.parametrize(
    ("capability", "architectures", "advice"),
    [
        ((8, 9), "sm_75 sm_86 sm_90", None),
        ((12, 1), "sm_120", None),
        ((12, 0), "sm_80 compute_90", None),
        ((9, 0), "sm_90a", None),
        ((10, 3), "sm_100f", None),
        ((9, 4), "gfx90a gfx942", None),
        ((6, 0), "sm_75 sm_120 compute_120", "CUDA 12.6"),
        ((8, 0), "sm_75 sm_86", "this GPU"),
        ((12, 0), "sm_50 sm_90", "a newer version of CUDA"),
        ((10, 3), "sm_100a", "a newer version of CUDA"),
        ((12, 0), "compute_90a", "a newer version of CUDA"),
    ],
)
def test_cudas_compatibility_rules(capability, architectures, advice):
    fault = explain_missing_kernels("GPU", capability, architectures.split())
    assert fault is None if advice is None else advice in fault
