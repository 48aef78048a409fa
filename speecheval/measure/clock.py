"""One clock for every runtime: a stage ends when the device has finished its work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

STAGES = ("load", "features", "pad", "to_device", "infer", "to_host", "decode")
# The times that add up to the real-time factor. `segment` is the voice activity detector's, which
# runs before the batches and so has a total but no latency.
TIMED_STAGES = ("segment", *(stage for stage in STAGES if stage != "load"))


class Timer(Protocol):
    def mark(self) -> Any:
        """Return the moment at which all the work queued so far is done."""

    def seconds_between(self, start: Any, end: Any) -> float: ...


class HostTimer:
    """For work that is done when its call returns."""

    def mark(self) -> Any:
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(end - start)


class StageClock:
    """Adds up the time of each stage. A stage inside another is charged to the inner one alone."""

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
        """Return the seconds of each stage entered since the last call, once its work is done."""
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
