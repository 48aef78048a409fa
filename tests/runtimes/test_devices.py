"""A GPU is used only if PyTorch has kernels for it."""

import pytest

from speecheval.errors import UnsupportedError
from speecheval.runtimes.cuda_builds import explain_missing_kernels
from speecheval.runtimes.registry import create_backend
from tests.support.standin.gpu import install


@pytest.fixture
def v100(monkeypatch):
    card = install(monkeypatch).card
    card.name, card.capability = "Tesla V100", (7, 0)
    return card


@pytest.mark.parametrize(
    ("runtime", "device"), [("torch", "cuda"), ("torch", "cuda:0"), ("trt", "auto")]
)
def test_a_gpu_without_kernels_is_refused(v100, runtime, device):
    message = r"no kernels for the Tesla V100.*capability 7\.0.*torch and torchaudio"
    with pytest.raises(UnsupportedError, match=message):
        create_backend(runtime).select_device(device, None)


def test_device_auto_skips_a_gpu_without_kernels_and_says_why(v100, caplog):
    assert create_backend("torch").select_device("auto", None).label == "cpu"
    assert "Using the CPU, since this PyTorch has no kernels for the Tesla V100" in caplog.text


def test_the_same_gpu_is_used_by_a_build_that_has_its_kernels(v100):
    v100.torch_kernels.append((7, 0))
    assert create_backend("torch").select_device("auto", None).label == "cuda:0"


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
