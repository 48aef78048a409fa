"""Explain why a CUDA build of PyTorch cannot use a GPU or its driver, and what to install."""

import re
from collections.abc import Sequence

Capability = tuple[int, int]

# The oldest NVIDIA driver that runs each major version of CUDA.
_OLDEST_DRIVERS = {"12": 525, "13": 580}
# As torch.cuda.get_arch_list() names them: sm_86 is machine code, and compute_86 is PTX.
_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")


def explain_old_driver(driver_version: int, torch_cuda: str) -> str:
    """Return a message that the driver is too old. `driver_version` is 12040 for CUDA 12.4."""
    major, minor = driver_version // 1000, driver_version % 1000 // 10
    oldest = _OLDEST_DRIVERS.get(torch_cuda.partition(".")[0])
    update = f"Update the driver to {oldest} or later" if oldest else "Update the driver"
    # torchaudio refuses to import beside a torch that was built for another version of CUDA.
    return (
        f"the NVIDIA driver is too old: it runs CUDA {major}.{minor}, and this PyTorch is built "
        f"for CUDA {torch_cuda}. {update}, or install torch, torchaudio, ONNX Runtime and "
        f"TensorRT built for CUDA {major}"
    )


def explain_missing_kernels(
    name: str, capability: Capability, architectures: Sequence[str]
) -> str | None:
    """Return an error message if PyTorch has no kernels for this GPU, and None otherwise.

    A build that lists no NVIDIA architecture, such as a ROCm build, is assumed to work.
    """
    builds = [match for each in architectures if (match := _ARCHITECTURE.fullmatch(each))]
    if not builds or any(_runs_on(build, capability) for build in builds):
        return None
    if capability > max(map(_built_for, builds)):
        wanted = "a newer version of CUDA"
    else:
        wanted = "this GPU (the builds for CUDA 12.6 cover compute capability 5.0 to 9.0)"
    return (
        f"this PyTorch has no kernels for the {name}: the GPU has compute capability "
        f"{capability[0]}.{capability[1]}, and PyTorch is built for {', '.join(architectures)}. "
        f"Install torch and torchaudio built for {wanted}"
    )


def _built_for(build: re.Match[str]) -> Capability:
    return int(build[2]), int(build[3])


def _runs_on(build: re.Match[str], capability: Capability) -> bool:
    """Return whether kernels built for an architecture such as `sm_86` run on this GPU.

    Machine code (`sm_`) runs on later GPUs of the same major version, and PTX (`compute_`) on all
    later GPUs. For both, the suffix `a` allows only that exact compute capability, and the suffix
    `f` only that major version.
    """
    kind, suffix, built_for = build[1], build[4], _built_for(build)
    if suffix == "a":
        return capability == built_for
    if kind == "compute" and not suffix:
        return capability >= built_for
    return capability >= built_for and capability[0] == built_for[0]
