"""Show a build's progress, and let Ctrl-C stop it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from speecheval.console import progress


@contextmanager
def progress_monitor(trt: Any) -> Iterator[Any]:
    """Yield a TensorRT `IProgressMonitor` that draws a progress bar for each phase of a build."""
    bars: dict[str, Any] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            bars[phase_name] = progress(phase_name, total=num_steps)

        def step_complete(self, phase_name: str, step: int) -> bool:
            if (bar := bars.get(phase_name)) is not None:
                bar.update(step + 1 - bar.n)
            return not interrupted.is_set()

        def phase_finish(self, phase_name: str) -> None:
            if (bar := bars.pop(phase_name, None)) is not None:
                bar.close()

    with _deferred_interrupt() as interrupted:
        try:
            yield Monitor()
        finally:
            for bar in bars.values():
                bar.close()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Delay Ctrl-C until the block ends, since TensorRT ignores exceptions in its callbacks."""
    interrupted = threading.Event()
    can_handle = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if can_handle:
        signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        if can_handle:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted.is_set():
            raise KeyboardInterrupt
