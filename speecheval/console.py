"""Log messages and progress bars, which all go to standard error."""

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

# This environment variable hides progress bars in a child process that shares the terminal.
NO_PROGRESS = "SPEECHEVAL_NO_PROGRESS"
_LIBRARIES = r"(torch|torchaudio|transformers|huggingface_hub|nemo|onnxscript|hydra)\b"

_quiet_calls = 0  # How many `quiet_libraries` blocks are open, in all threads.
_quiet_lock = threading.Lock()
_restore_output = contextlib.ExitStack()


def progress(description: str, **options: Any) -> tqdm:
    """Return a progress bar that is shown only on a terminal."""
    hidden = True if os.environ.get(NO_PROGRESS) else None
    return tqdm(desc=description, disable=hidden, leave=False, dynamic_ncols=True, **options)


@contextlib.contextmanager
def working(description: str) -> Iterator[None]:
    """Log `description`, and show the elapsed time while the `with` block runs."""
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


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Suppress the prints, warnings and log messages of libraries inside the `with` block.

    Warnings are lost, so the caller must check the library's result itself. The suppression is
    process-wide: it starts when the first thread enters, and ends when the last thread leaves.
    """
    global _quiet_calls
    with _quiet_lock:
        if _quiet_calls == 0:
            _restore_output.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.WARNING)
            _restore_output.enter_context(warnings.catch_warnings(action="ignore"))
            _restore_output.enter_context(contextlib.redirect_stdout(io.StringIO()))
        _quiet_calls += 1
    try:
        yield
    finally:
        with _quiet_lock:
            _quiet_calls -= 1
            if _quiet_calls == 0:
                _restore_output.close()


class _OwnLogger(logging.Logger):
    """speecheval's logger, which still logs while `quiet_libraries` silences other loggers."""

    def isEnabledFor(self, level: int) -> bool:
        if _quiet_calls:
            return not self.disabled and level >= self.getEffectiveLevel()
        return super().isEnabledFor(level)


# The logger may exist before this module is imported, so logging.setLoggerClass cannot do this.
log.__class__ = _OwnLogger


def counted(count: int, noun: str, ending: str = "s") -> str:
    """Format a count with its noun, as in "1 word" or "1,200 words"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}{ending}"


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_notes() -> None:
    """Print speecheval's log messages on standard error, above any progress bar.

    Python warnings from libraries are hidden, as users cannot act on them. `python -W` shows them.
    """
    if not sys.warnoptions:
        warnings.filterwarnings("ignore", module=_LIBRARIES)
    log.handlers, log.propagate = [_Notes()], False
    log.setLevel(logging.INFO)
    if logging.lastResort:
        # Other libraries' warnings are printed by this handler, and may quote a URL.
        logging.lastResort.addFilter(mask_log_record)
