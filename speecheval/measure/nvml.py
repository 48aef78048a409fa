"""What NVIDIA's driver says of its GPUs, with no CUDA context opened on any."""

from contextlib import suppress
from functools import cache
from typing import Any


@cache
def open_nvml() -> Any:
    """Return the NVML bindings, or None on a machine without NVIDIA's driver."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def gpu_names() -> list[str]:
    """Name the kinds of GPU in this machine."""
    if (nvml := open_nvml()) is None:
        return []
    names = set()
    for index in range(nvml.nvmlDeviceGetCount()):
        # A scheduler may deny access to the GPUs of other jobs.
        with suppress(nvml.NVMLError):
            names.add(nvml.nvmlDeviceGetName(nvml.nvmlDeviceGetHandleByIndex(index)))
    return sorted(names)
