"""Schedule CPU and GPU work in sequence (`overlap=false`) or concurrently (`overlap=true`).

Both schedules have the same interface. `before` uploads each batch to the device, `timer` times the
device's work, and `after` turns each batch's output into text.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from speecheval.measure.clock import Timer
    from speecheval.runtimes.devices import Device

A = TypeVar("A")
B = TypeVar("B")


class Sequential:
    """Runs one stage at a time, and waits for the device to finish each stage before the next."""

    def __init__(self, device: Device) -> None:
        self.timer: Timer = device
        self._device = device

    def before(self, step: Callable[[A, Device], B], items: Iterable[A]) -> Iterator[B]:
        return (step(item, self._device) for item in items)

    def after(self, step: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        return map(step, items)

    def close(self) -> None:
        """Do nothing, as this schedule starts no threads."""


class Overlapped:
    """A schedule in which the CPU and the GPU work on different batches at the same time.

    While the GPU runs a batch, one thread uploads the next batch and a second thread turns the
    previous batch's output into text. The calling thread only queues GPU work. It stays at most one
    batch ahead of the second thread, so that no output buffer is overwritten while in use.
    """

    def __init__(self, device: Device) -> None:
        self.timer = device.queue_timer()
        self._device = device
        self._uploader = ThreadPoolExecutor(1, thread_name_prefix="speecheval-upload")
        self._finisher = ThreadPoolExecutor(1, thread_name_prefix="speecheval-finish")

    def before(self, step: Callable[[A, Device], B], items: Iterable[A]) -> Iterator[B]:
        def on_side_stream(item: A) -> B:
            with self._device.side_stream() as stream:
                return step(item, stream)

        return _one_behind(self._uploader.submit(on_side_stream, item) for item in items)

    def after(self, step: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        return _one_behind(self._finisher.submit(step, item) for item in items)

    def close(self) -> None:
        for pool in (self._uploader, self._finisher):
            pool.shutdown(cancel_futures=True)


def _one_behind(futures: Iterable[Future[B]]) -> Iterator[B]:
    """Yield each future's result only after the next future has been submitted."""
    previous = None
    for future in futures:
        if previous is not None:
            yield previous.result()
        previous = future
    if previous is not None:
        yield previous.result()
