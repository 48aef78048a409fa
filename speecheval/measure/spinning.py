"""Shortens the spin-wait of PyTorch's OpenMP threads on a busy machine.

By default, a waiting thread spins for longer than a scheduler time slice. Long spins are faster on
a quiet machine. On a busy machine, they keep cores from threads that still have work to do.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from speecheval.measure.contention import read_counters

_KEY, _SHORT, _DEFAULT = "GOMP_SPINCOUNT", "1000", "300000"
_WATCH_S, _BUSY_CORES = 0.06, 0.6


def spin_setting() -> dict[str, str]:
    """Return `{"GOMP_SPINCOUNT": count}`, with a low count if the machine is busy now.

    Return {} if the user has already set `GOMP_SPINCOUNT` or `OMP_WAIT_POLICY`.
    """
    if os.environ.keys() & {_KEY, "OMP_WAIT_POLICY"}:
        return {}
    return {_KEY: _SHORT if _is_busy() else _DEFAULT}


def _is_busy() -> bool:
    if (before := read_counters(None)) is None:
        return False
    time.sleep(_WATCH_S)
    after = read_counters(None) or before
    return (after.busy_s - before.busy_s) - (after.own_s - before.own_s) > _BUSY_CORES * _WATCH_S


@contextmanager
def short_spins() -> Iterator[None]:
    """Lower OpenMP's spin count in the environment during the block, if the machine is busy.

    Import torch inside the block, because OpenMP reads its settings only when it is loaded.
    """
    is_set = "torch" not in sys.modules and spin_setting().get(_KEY) == _SHORT
    if is_set:
        os.environ[_KEY] = _SHORT
    try:
        yield
    finally:
        if is_set:
            del os.environ[_KEY]
