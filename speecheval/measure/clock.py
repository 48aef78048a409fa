"""Times the stages of a batch. A stage ends when the device has finished that stage's work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

STAGES = ("load", "features", "pad", "to_device", "infer", "to_host", "decode")
# The stages that count towards the real-time factor. `segment` is the voice activity detector. It
# runs before the batches, so it has a total time but no latency percentiles.
TIMED_STAGES = ("segment", *(stage for stage in STAGES if stage != "load"))


class Timer(Protocol):
    def mark(self) -> Any:
        """Return a timestamp for the moment when the device finishes the work queued so far."""

    def seconds_between(self, start: Any, end: Any) -> float: ...


class HostTimer:
    """A wall-clock timer for work on the CPU, which is complete as soon as its function returns."""

    def mark(self) -> Any:
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(end - start)


class StageClock:
    """Adds up the time of each stage. Time in a nested stage counts only for the inner stage."""

    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._open: list[str] = []
        self._since: Any = None
        self._spans: list[tuple[str, Any, Any]] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._charge()
        self._open.append(name)
        try:
            yield
            self._charge()
        finally:
            self._open.pop()

    def take(self) -> dict[str, float]:
        """Wait for the device, return the seconds spent in each stage, and reset the totals."""
        spans, self._spans = self._spans, []
        seconds: dict[str, float] = {}
        for name, start, end in spans:
            seconds[name] = seconds.get(name, 0.0) + self._timer.seconds_between(start, end)
        return seconds

    def _charge(self) -> None:
        now = self._timer.mark()
        if self._open:
            self._spans.append((self._open[-1], self._since, now))
        self._since = now
