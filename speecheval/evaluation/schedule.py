"""When the host's part of a batch runs: in its turn, or beside the device's work on another."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Protocol, TypeVar

from speecheval.measure.clock import Timer
from speecheval.runtimes.devices import Device

A = TypeVar("A")
B = TypeVar("B")


class Schedule(Protocol):
    """`timer` marks the stages on the device. `before` and `after` map a step over the batches."""

    timer: Timer

    def before(self, step: Callable[[A, Device], B], items: Iterable[A]) -> Iterator[B]: ...

    def after(self, step: Callable[[A], B], items: Iterable[A]) -> Iterator[B]: ...

    def close(self) -> None: ...


class InTurn:
    """One stage after another: each waits until the device has finished the last."""

    def __init__(self, device: Device) -> None:
        self.timer: Timer = device
        self._device = device

    def before(self, step: Callable[[A, Device], B], items: Iterable[A]) -> Iterator[B]:
        return (step(item, self._device) for item in items)

    def after(self, step: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        return map(step, items)

    def close(self) -> None:
        """Nothing is under way between the stages."""


class Overlapped:
    """One thread uploads the next batch on a stream of its own, and one finishes the last batch.

    The calling thread only queues the device's work. It is never more than one batch ahead of the
    finishing thread, which is how long a download's buffer lasts.
    """

    def __init__(self, device: Device) -> None:
        self.timer = device.queue_timer()
        self._device = device
        self._uploader = ThreadPoolExecutor(1, thread_name_prefix="speecheval-upload")
        self._finisher = ThreadPoolExecutor(1, thread_name_prefix="speecheval-finish")

    def before(self, step: Callable[[A, Device], B], items: Iterable[A]) -> Iterator[B]:
        def aside(item: A) -> B:
            with self._device.side_stream() as side:
                return step(item, side)

        return _one_behind(self._uploader.submit(aside, item) for item in items)

    def after(self, step: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
        return _one_behind(self._finisher.submit(step, item) for item in items)

    def close(self) -> None:
        for pool in (self._uploader, self._finisher):
            pool.shutdown(cancel_futures=True)


def open_schedule(device: Device, *, overlap: bool) -> "closing[Schedule]":
    return closing(Overlapped(device) if overlap else InTurn(device))


def _one_behind(futures: Iterable[Future[B]]) -> Iterator[B]:
    """Give each result only once the next piece of work has been started."""
    last = None
    for future in futures:
        if last is not None:
            yield last.result()
        last = future
    if last is not None:
        yield last.result()
