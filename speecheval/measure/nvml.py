"""What NVIDIA's driver says of its GPUs, with no CUDA context opened on any."""

import os
import time
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def open_nvml() -> Any:
    """Return the NVML bindings, or None on a machine without NVIDIA's driver."""
    # The GPU check runs on images that have PyTorch and little else.
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            return pynvml
    return None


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


class GpuMonitor:
    """Each call gives the share of a GPU that was lost since the last one.

    The power cap does not count, as a card at full load meets it on the quietest machine.
    """

    def __init__(self, nvml: Any, uuid: str) -> None:
        self._nvml, self._handle = nvml, nvml.nvmlDeviceGetHandleByUUID(uuid)
        self._since_us = time.time_ns() // 1000

    def __call__(self) -> float:
        return 1 - (1 - self._taken_by_others()) * (1 - self._slowed())

    def _taken_by_others(self) -> float:
        since_us, self._since_us = self._since_us, time.time_ns() // 1000
        by_process: dict[int, int] = {}
        # NVML reports it as an error that nothing has run.
        with suppress(self._nvml.NVMLError):
            for each in self._nvml.nvmlDeviceGetProcessUtilization(self._handle, since_us):
                by_process[each.pid] = max(each.smUtil, by_process.get(each.pid, 0))
        # In a container NVML gives the host's process ids, and the busiest is taken for ours.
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
