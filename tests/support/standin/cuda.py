"""A stand-in for the part of `torch.cuda` that devices.py uses, over host memory.

An engine's work waits on its stream until an event is recorded there, or torch goes on to use
its buffers. A copy to the host arrives only when something waits for it, and until then its buffer
holds rubbish. Destroying a CUDA graph spoils the other graphs of its stream, as in torch 2.14.
"""

import threading
import time
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support.standin.placement import DEVICE, Placement, put_on_device

ALIGNMENT = 512
_ARRIVING = threading.Lock()


@dataclass(frozen=True)
class Allocation:
    memory: weakref.ref
    offset: int
    size: int
    dtype: torch.dtype

    def bytes(self):
        if (memory := self.memory()) is None:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return memory[self.offset : self.offset + self.size]


class Card:
    """The hardware, and a record of what was asked of it. A test may change any attribute."""

    def __init__(self):
        self.name, self.capability, self.count = "Stand-in GPU", (8, 9), 1
        self.memory_bytes = 1 << 32
        self.torch_kernels = [(7, 5), (8, 0), (8, 6), (9, 0), (10, 0), (12, 0)]
        self.streams, self.allocations = {}, {}
        self.foreign_bytes = 0  # Held by libraries other than torch.
        self.driver, self._local = 13000, threading.local()
        self.pinned, self.captures, self.replays = [], 0, 0
        self._ordered = ordered_type(self)

    @property
    def current_stream(self):
        return getattr(self._local, "stream", None)

    @property
    def free_bytes(self):
        held = sum(each.size for each in [*self.allocations.values()] if each.memory() is not None)
        return self.memory_bytes - self.foreign_bytes - held

    def require_kernels(self):
        major, minor = self.capability
        if not any((major, older) in self.torch_kernels for older in range(minor + 1)):
            raise RuntimeError(
                "CUDA error: no kernel image is available for execution on the device"
            )

    def require_not_capturing(self):
        if self.current_stream and is_capturing(self.current_stream):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    def allocate(self, count, dtype):
        size = count * dtype.itemsize
        if size > self.free_bytes:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        memory = np.full(size + ALIGNMENT, 0xFF, np.uint8)
        offset = -memory.ctypes.data % ALIGNMENT
        allocation = Allocation(weakref.ref(memory), offset, size, dtype)
        self.allocations[memory.ctypes.data + offset] = allocation
        tensor = put_on_device(torch.from_numpy(allocation.bytes()))
        return tensor.view(dtype).as_subclass(self._ordered)


class Stream:
    def __init__(self, card):
        self.cuda_stream = 0x1000 + len(card.streams)
        self._queue, self._recording, self._copies = [], None, []
        self._destroyed_graphs = 0
        card.streams[self.cuda_stream] = self

    def synchronize(self):
        _arrive(self._run())

    def _run(self):
        """Do the queued work, and return the copies to the host that are still on their way."""
        if self._recording is not None:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        while self._queue:
            self._queue.pop(0)()
        self._copies[:] = [copy for copy in self._copies if copy]
        return list(self._copies)


def _arrive(copies):
    for copy in copies:
        with _ARRIVING:
            if copy:
                destination, values = copy
                destination[...] = values
                copy.clear()


def ordered_type(card):
    class Ordered(torch.Tensor):
        """An operator on an engine's buffer comes after the work that its stream already has."""

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                name, stream = function.__name__, card.current_stream
                is_queued = name not in ("__get__", "numpy", "data_ptr", "numel", "view")
                if is_queued and stream and not is_capturing(stream):
                    stream._run()
                result = function(*args, **kwargs or {})
                is_view = isinstance(result, torch.Tensor) and result._is_view()
                return result.as_subclass(cls) if is_view and isinstance(args[0], cls) else result

    return Ordered


def pinned_type(card):
    class Pinned(torch.Tensor):
        def to(self, *_, **__):
            return put_on_device(self.as_subclass(torch.Tensor).clone())

        def copy_(self, source, non_blocking=False):
            if not non_blocking or self.dtype == torch.bfloat16:
                return super().copy_(source)
            card.current_stream._copies.append([self.numpy(), source.detach().cpu().numpy().copy()])
            self.fill_(torch.nan if self.is_floating_point() else -1)
            return self

    return Pinned


def submit(stream, work):
    (stream._queue if stream._recording is None else stream._recording).append(work)


def is_capturing(stream):
    return stream._recording is not None


class Event:
    def __init__(self, enable_timing=False):
        self._timed, self._copies, self._moment = enable_timing, [], None

    def record(self, stream):
        self._copies, self._moment = stream._run(), time.perf_counter()
        self._done = False

    def synchronize(self):
        _arrive(self._copies)
        self._done = True

    def elapsed_time(self, end_event):
        if not (self._timed and end_event._timed and self._moment and end_event._done):
            raise RuntimeError("Both events must be completed, and created with enable_timing.")
        return (end_event._moment - self._moment) * 1000


class CUDAGraph:
    def __init__(self, card):
        self._card, self._work = card, []
        self._stream = self._destroyed_before = None

    def __del__(self):
        if self._stream:
            self._stream._destroyed_graphs += 1

    def replay(self):
        if self._stream._destroyed_graphs != self._destroyed_before:
            raise RuntimeError(
                "CUDA error: an illegal memory access was encountered (destroying another graph "
                "has freed this stream's cuBLAS workspace)"
            )
        self._card.replays += 1
        self._stream._run()
        # The tensors' placement was checked during the capture.
        with torch._C.DisableTorchFunction():
            for work in self._work:
                work()


class _Capture(TorchDispatchMode):
    """Records torch's operators, so that a replay can run them again on the same tensors."""

    def __init__(self, work):
        super().__init__()
        self._work = work

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.is_nonzero.default,
        ):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        result = operator(*args, **kwargs or {})

        def again():
            with torch.autocast("cpu", enabled=False):
                new = operator(*args, **kwargs or {})
                for old, value in zip(tree_leaves(result), tree_leaves(new), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != value.data_ptr():
                        old.copy_(value)

        self._work.append(again)
        return result


class Cuda:
    """The stand-in for the module `torch.cuda`."""

    def __init__(self, card):
        self._card = card

    def is_available(self):
        return self._card.count > 0 and self._card.driver >= 13000

    def init(self):
        if not self._card.count:
            raise RuntimeError("No CUDA GPUs are available")
        if self._card.driver < 13000:
            raise RuntimeError(
                f"The NVIDIA driver on your system is too old (found version {self._card.driver})."
            )

    def graph_pool_handle(self):
        return object()

    def device_count(self):
        return self._card.count

    def get_device_name(self, device):
        return self._card.name

    def get_device_capability(self, device):
        return self._card.capability

    def get_arch_list(self):
        return [f"sm_{major}{minor}" for major, minor in self._card.torch_kernels]

    def mem_get_info(self, device):
        if self._card.free_bytes <= 0:
            raise RuntimeError("CUDA error: out of memory\nCompile with TORCH_USE_CUDA_DSA")
        return self._card.free_bytes, self._card.memory_bytes

    def empty_cache(self):
        """Nothing is cached: memory is free as soon as its tensor is."""

    def Stream(self, device):
        return Stream(self._card)

    def Event(self, enable_timing=False):
        return Event(enable_timing)

    def CUDAGraph(self):
        return CUDAGraph(self._card)

    @contextmanager
    def device(self, device):
        assert 0 <= device < self._card.count
        yield

    @contextmanager
    def stream(self, stream):
        before, self._card._local.stream = self._card.current_stream, stream
        # `install` follows the main thread's tensors already.
        is_main = threading.current_thread() is threading.main_thread()
        try:
            with nullcontext() if is_main else Placement(self._card):
                yield
        finally:
            self._card._local.stream = before

    @contextmanager
    def graph(self, cuda_graph, pool, stream, capture_error_mode):
        stream.synchronize()
        self._card.captures += 1
        stream._recording = cuda_graph._work
        cuda_graph._stream, cuda_graph._destroyed_before = stream, stream._destroyed_graphs
        try:
            with _Capture(cuda_graph._work):
                yield
        finally:
            stream._recording = None


class Torch:
    """The stand-in for `torch` in devices.py. Its GPU is `placement.DEVICE`."""

    def __init__(self, card):
        self._card, self.cuda, self._pinned = card, Cuda(card), pinned_type(card)

    def __getattr__(self, name):
        return getattr(torch, name)

    def device(self, kind, index=None):
        return DEVICE if kind == "cuda" else torch.device(kind)

    def empty(self, size, *, dtype, device=None, pin_memory=False):
        if device is not None:
            return self._card.allocate(size, dtype)
        self._card.pinned.append(pin_memory)
        buffer = torch.empty(size, dtype=dtype)
        return buffer.as_subclass(self._pinned) if pin_memory else buffer
