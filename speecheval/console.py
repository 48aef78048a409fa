"""What the user sees while a run works: notes and progress, all on standard error."""

import contextlib
import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from tqdm.auto import tqdm

from speecheval.masking import mask_log_record

log = logging.getLogger("speecheval")
log.addFilter(mask_log_record)

# Set for a process that shares its terminal with another's progress bar.
NO_PROGRESS = "SPEECHEVAL_NO_PROGRESS"
_LIBRARIES = r"(torch|torchaudio|transformers|huggingface_hub|nemo|onnxscript|hydra)\b"


def progress(description: str, **options: Any) -> tqdm:
    """Return a bar that draws on a terminal and stays out of logs and pipes."""
    hidden = True if os.environ.get(NO_PROGRESS) else None
    return tqdm(desc=description, disable=hidden, leave=False, dynamic_ncols=True, **options)


@contextlib.contextmanager
def working(description: str) -> Iterator[None]:
    """Announce a long step that reports no progress of its own, and show its elapsed time."""
    log.info("%s", description)
    done = threading.Event()
    with progress("", bar_format="{elapsed}") as bar:

        def tick() -> None:
            while not done.wait(1):
                bar.refresh()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()


class _Silence:
    """Switches off standard output, Python's warnings and logging while any thread is inside.

    All three belong to the whole process. So the first thread to enter switches them off, and the
    last to leave restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entered = 0
        self._restore = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._entered == 0:
                self._restore.callback(logging.disable, logging.root.manager.disable)
                logging.disable(logging.WARNING)
                self._restore.enter_context(warnings.catch_warnings(action="ignore"))
                self._restore.enter_context(contextlib.redirect_stdout(io.StringIO()))
            self._entered += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._entered -= 1
            if self._entered == 0:
                self._restore.close()

    @property
    def is_on(self) -> bool:
        return self._entered > 0


_SILENCE = _Silence()


def quiet_libraries() -> contextlib.AbstractContextManager[None]:
    """Hold back the prints and warnings of a library call whose result is checked afterwards."""
    return _SILENCE


class _OwnLogger(logging.Logger):
    """speecheval's logger. One thread's `quiet_libraries` must not hide another's warning."""

    def isEnabledFor(self, level: int) -> bool:
        if _SILENCE.is_on:
            return not self.disabled and level >= self.getEffectiveLevel()
        return super().isEnabledFor(level)


# The logger may exist before this module is imported, so logging.setLoggerClass cannot do this.
log.__class__ = _OwnLogger


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_notes() -> None:
    """Print our own notes and warnings on standard error, above any progress bar.

    What the libraries warn of concerns code that the user cannot change; `python -W` shows it.
    """
    if not sys.warnoptions:
        warnings.filterwarnings("ignore", module=_LIBRARIES)
    log.handlers, log.propagate = [_Notes()], False
    log.setLevel(logging.INFO)
    if logging.lastResort:
        # Other libraries' warnings are printed by this handler, and may quote a URL.
        logging.lastResort.addFilter(mask_log_record)
