"""Collect the warnings that a run prints, so that its record can keep them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from speecheval.console import log


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each distinct warning logged within the block."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.getMessage() not in messages:
            messages.append(record.getMessage())
        return True

    log.addFilter(collect)
    try:
        yield messages
    finally:
        log.removeFilter(collect)
