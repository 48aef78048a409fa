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

log = logging.getLogger("speecheval")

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


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hold back the prints and warnings of a library call whose result is checked afterwards."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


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
