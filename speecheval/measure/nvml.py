"""Queries NVIDIA's driver about the GPUs, without opening a CUDA context."""

import os
import time
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def open_nvml() -> Any:
    """Return the NVML bindings, or None on a machine without NVIDIA's driver."""
    # The GPU tests run on images that have PyTorch but may lack these bindings.
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            return pynvml
    return None


def gpu_names() -> list[str]:
    """Return the product names of this machine's GPUs, without duplicates."""
    if (nvml := open_nvml()) is None:
        return []
    names = set()
    for index in range(nvml.nvmlDeviceGetCount()):
        # A scheduler may deny access to the GPUs of other jobs.
        with suppress(nvml.NVMLError):
            names.add(nvml.nvmlDeviceGetName(nvml.nvmlDeviceGetHandleByIndex(index)))
    return sorted(names)


class GpuMonitor:
    """A callable that returns the share of GPU time lost to other processes or to throttling.

    Each call covers the time since the previous call. Throttling by the power cap does not count,
    because a card at full load reaches that cap even on a quiet machine.
    """

    def __init__(self, nvml: Any, uuid: str) -> None:
        self._nvml, self._handle = nvml, nvml.nvmlDeviceGetHandleByUUID(uuid)
        self._since_us = time.time_ns() // 1000

    def __call__(self) -> float:
        return 1 - (1 - self._taken_by_others()) * (1 - self._slowed())

    def _taken_by_others(self) -> float:
        since_us, self._since_us = self._since_us, time.time_ns() // 1000
        by_process: dict[int, int] = {}
        # NVML raises an error if no process has used the GPU.
        with suppress(self._nvml.NVMLError):
            for each in self._nvml.nvmlDeviceGetProcessUtilization(self._handle, since_us):
                by_process[each.pid] = max(each.smUtil, by_process.get(each.pid, 0))
        # In a container NVML gives the host's process ids, so assume that the busiest is ours.
        own = by_process.get(os.getpid(), max(by_process.values(), default=0))
        return min(1.0, (sum(by_process.values()) - own) / 100)

    def _slowed(self) -> float:
        nvml, handle = self._nvml, self._handle
        faults = (
            nvml.nvmlClocksEventReasonHwSlowdown
            | nvml.nvmlClocksEventReasonSwThermalSlowdown
            | nvml.nvmlClocksEventReasonHwThermalSlowdown
            | nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
        )
        with suppress(nvml.NVMLError):
            if nvml.nvmlDeviceGetCurrentClocksEventReasons(handle) & faults:
                clock = nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)
                return max(
                    0.0, 1 - clock / nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_SM)
                )
        return 0.0
