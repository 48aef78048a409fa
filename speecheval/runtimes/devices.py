"""The CPU and CUDA devices: memory, copies, streams and timing."""

import copy
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError, first_line
from speecheval.measure.clock import HostTimer, Timer
from speecheval.measure.contention import ContentionMeter
from speecheval.measure.machine import cpu_name
from speecheval.measure.memory import BYTES_PER_MB
from speecheval.measure.nvml import GpuMonitor, open_nvml
from speecheval.runtimes.cuda_builds import explain_missing_kernels, explain_old_driver


class Device(HostTimer):
    """The CPU, and the base class of the other devices."""

    is_gpu = False

    def __init__(self) -> None:
        self.place = torch.device("cpu")
        self.label = "cpu"
        self.name = cpu_name()
        self._host_buffers: dict[tuple[str, torch.dtype], Tensor] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make torch use this device until the `with` block ends."""
        yield

    def queue_timer(self) -> Timer:
        """Return a timer that does not make the CPU wait for the work queued on this device."""
        return self

    @contextmanager
    def side_stream(self) -> Iterator["Device"]:
        """Yield this device for use by a second thread, with its own stream and host buffers."""
        yield self

    def host_buffer(self, role: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Return an uninitialised host tensor, in pinned memory if this device is a GPU.

        `role` names the buffer: calls with the same role and dtype reuse the same memory.
        """
        size = math.prod(shape)
        buffer = self._host_buffers.get((role, dtype))
        if buffer is None or buffer.numel() < size:
            buffer = torch.empty(size, dtype=dtype, pin_memory=self.is_gpu)
            self._host_buffers[role, dtype] = buffer
        return buffer[:size].view(shape)

    def allocate(self, size: int, dtype: torch.dtype) -> Tensor:
        """Return flat, uninitialised device memory. On a GPU torch aligns it to 512 bytes."""
        return torch.empty(size, dtype=dtype, device=self.place)

    def upload(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.place, non_blocking=True)

    def download(self, role: str, tensor: Tensor) -> Tensor:
        """Start copying a tensor to the host, and return the copy.

        Call `self.mark()`, which waits for the device, before reading the copy. Downloads with the
        same `role` alternate between two host buffers, so the third overwrites the first.
        """
        return tensor

    def contention_meter(self, *, warn: bool = True) -> ContentionMeter:
        return ContentionMeter(warn=warn)

    def watch_memory(self) -> float | None:
        """Sample the GPU's memory use and return the peak so far in MB, or None on a CPU."""
        return None

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        """Track the peak of GPU memory during the `with` block, forgetting any earlier peak.

        The peak excludes memory allocated between two such blocks, for example by another model.
        """
        yield


class CudaDevice(Device):
    """One GPU, with one CUDA stream that torch, ONNX Runtime and TensorRT share."""

    is_gpu = True

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index
        self.place = torch.device("cuda", index)
        self.label = f"cuda:{index}"
        self.name = torch.cuda.get_device_name(index)
        self.capability = torch.cuda.get_device_capability(index)
        self._stream = torch.cuda.Stream(self.place)
        self.stream_handle: int = self._stream.cuda_stream
        self._side_buffers: dict[tuple[str, torch.dtype], Tensor] = {}
        self._side_stream: Any = None
        self._download_counts: Counter[str] = Counter()
        with torch.cuda.device(index):
            torch.cuda.empty_cache()
        self._free_at_start = self._least_free = torch.cuda.mem_get_info(index)[0]
        self._free_at_pause: int | None = None

    @contextmanager
    def activate(self) -> Iterator[None]:
        with torch.cuda.device(self.index), torch.cuda.stream(self._stream), tf32(False):
            yield

    def mark(self) -> Any:
        event = self.queue_timer().mark()
        event.synchronize()
        return event

    def queue_timer(self) -> Timer:
        return _EventTimer(self._stream)

    @contextmanager
    def side_stream(self) -> Iterator[Device]:
        self._side_stream = self._side_stream or torch.cuda.Stream(self.place)
        side = copy.copy(self)
        side._stream, side._host_buffers = self._side_stream, self._side_buffers
        with torch.cuda.device(self.index), torch.cuda.stream(side._stream):
            yield side

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1000

    def download(self, role: str, tensor: Tensor) -> Tensor:
        # Downloads alternate between the buffer's two ends, so the previous one can still be read.
        size = tensor.numel()
        self.host_buffer(role, (2 * size,), tensor.dtype)
        whole = self._host_buffers[role, tensor.dtype]
        buffer = whole[len(whole) - size :] if self._download_counts[role] % 2 else whole[:size]
        self._download_counts[role] += 1
        return buffer.view(tensor.shape).copy_(tensor, non_blocking=True)

    def contention_meter(self, *, warn: bool = True) -> ContentionMeter:
        monitor = None
        if nvml := open_nvml():
            with suppress(nvml.NVMLError):
                monitor = GpuMonitor(
                    nvml, f"GPU-{torch.cuda.get_device_properties(self.index).uuid}"
                )
        if warn and not monitor:
            log.info("NVML cannot watch %s, so contention covers only the CPU.", self.label)
        return ContentionMeter(monitor, warn=warn)

    def watch_memory(self) -> float | None:
        # The driver's free memory reflects every allocator. No runtime frees its GPU memory between
        # batches, so one sample after each batch finds the peak.
        self._least_free = min(self._least_free, torch.cuda.mem_get_info(self.index)[0])
        return (self._free_at_start - self._least_free) / BYTES_PER_MB

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        if self._free_at_pause is not None:
            self._least_free = torch.cuda.mem_get_info(self.index)[0]
            self._free_at_start += self._least_free - self._free_at_pause
        yield
        self._free_at_pause = torch.cuda.mem_get_info(self.index)[0]

    def capture(self, enqueue: Callable[[], object], pool: Any = None) -> Callable[[], None]:
        """Capture the work that `enqueue` queues as a CUDA graph, and return a function to run it.

        Graphs that never run at once can share memory: pass them one `pool` from `graph_pool()`.
        """
        graphs = _GRAPHS_BY_STREAM.setdefault(self.stream_handle, _StreamGraphs())
        graph = graphs.new_graph()
        with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
            enqueue()
        return partial(graphs.replay, graph)

    def graph_pool(self) -> Any:
        return torch.cuda.graph_pool_handle()


class _StreamGraphs:
    """Keeps all the CUDA graphs of one stream alive for as long as any of them can be replayed.

    Destroying a graph frees its stream's cuBLAS workspace, which the other graphs still use
    (https://github.com/pytorch/pytorch/issues/193402). Every replay function therefore holds a
    reference to this object.
    """

    def __init__(self) -> None:
        self._graphs: list[Any] = []

    def new_graph(self) -> Any:
        self._graphs.append(torch.cuda.CUDAGraph())
        return self._graphs[-1]

    def replay(self, graph: Any) -> None:
        graph.replay()


# torch takes its streams from a pool, so two CudaDevice objects may have the same one.
_GRAPHS_BY_STREAM: WeakValueDictionary[int, _StreamGraphs] = WeakValueDictionary()


class _EventTimer:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 in torch's fp32 matmuls and convolutions until the block ends.

    torch has two flags for this, `allow_tf32` and `fp32_precision`. Both are set and restored,
    because reading `allow_tf32` raises an error when the flags disagree.
    """
    backends: Any = torch.backends
    on_gpu = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    before = [(each, each.fp32_precision) for each in (*on_gpu, backends.mkldnn.matmul)]
    matmul_before, cudnn_before = "highest", True
    with suppress(RuntimeError):
        matmul_before = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn_before = backends.cudnn.allow_tf32
    backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = allowed
    for each in on_gpu:
        each.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_before)
        backends.cudnn.allow_tf32 = cudnn_before
        for each, value in before:
            each.fp32_precision = value


def gpu_count() -> int:
    # torch warns of an old driver, which `gpu_fault` explains.
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_fault(index: int = 0) -> str | None:
    """Return the reason why PyTorch cannot use this GPU, or None if the GPU works or is absent."""
    with warnings.catch_warnings(action="ignore"):
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:
            found = re.search(r"driver .* too old \(found version (\d+)\)", str(error))
            return explain_old_driver(int(found[1]), str(torch.version.cuda)) if found else None
    if index >= gpu_count():
        return None
    name, capability = torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)
    return explain_missing_kernels(name, capability, torch.cuda.get_arch_list())


def require_ampere_for(precision: str | None, device: Device) -> None:
    """Refuse tf32 and bf16 on a GPU that has no hardware for them."""
    is_before_ampere = isinstance(device, CudaDevice) and device.capability[0] < 8
    if is_before_ampere and precision in ("tf32", "bf16"):
        raise UnsupportedError(
            f"precision={precision} needs an Ampere GPU or later, which {device.name} is not. "
            "Use fp16 or fp32."
        )


def open_device(request: str, *, gpu_needed_by: str | None = None) -> Device:
    """Return the device that `request` names: `auto`, `cpu`, `cuda` or `cuda:N`.

    `gpu_needed_by` names a setting that cannot run on the CPU, such as `runtime=trt`.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", request):
        raise RequestError(f"device={request} is unknown. Choose from: auto, cpu, cuda, cuda:N.")
    if request == "cpu" and gpu_needed_by:
        raise UnsupportedError(f"{gpu_needed_by} needs a CUDA GPU, so it cannot use device=cpu.")
    if request == "cpu":
        return Device()
    index = int(request.partition(":")[2] or 0)
    fault = gpu_fault(index)
    if fault or not gpu_count():
        if request == "auto" and not gpu_needed_by:
            if fault:
                log.warning("Using the CPU, since %s.", fault)
            return Device()
        setting = gpu_needed_by or f"device={request}"
        raise UnsupportedError(
            f"{setting} needs a CUDA GPU, and {fault or _why_no_gpu()}. "
            "To evaluate on the CPU, use runtime=onnx or runtime=torch with device=cpu."
        )
    if index >= gpu_count():
        raise UnsupportedError(
            f"There is no device={request}: the GPUs here are cuda:0 to cuda:{gpu_count() - 1}."
        )
    try:
        return CudaDevice(index)
    except RuntimeError as error:
        raise UnsupportedError(
            f"cuda:{index} cannot be used: {first_line(error).rstrip('.')}. Check with nvidia-smi "
            "that it is free and that its driver suits this PyTorch, or choose another device."
        ) from error


def _why_no_gpu() -> str:
    if torch.version.cuda:
        return "PyTorch finds none: check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return "this PyTorch was built without CUDA: install CUDA builds of torch and torchaudio"
