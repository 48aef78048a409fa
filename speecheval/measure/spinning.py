"""Keep PyTorch's waiting threads from spinning on a core that the thread they wait for needs."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from speecheval.measure.contention import take_reading

# GNU OpenMP's default spin outlasts a time slice. On a quiet machine it is the faster of the two.
_KEY, _SHORT, _DEFAULT = "GOMP_SPINCOUNT", "1000", "300000"
_WATCH_S, _BUSY_CORES = 0.06, 0.6


def spin_setting() -> dict[str, str]:
    """Return the variable that suits the machine as it is now, unless the user has set one."""
    if os.environ.keys() & {_KEY, "OMP_WAIT_POLICY"}:
        return {}
    return {_KEY: _SHORT if _is_busy() else _DEFAULT}


def _is_busy() -> bool:
    if (before := take_reading(None)) is None:
        return False
    time.sleep(_WATCH_S)
    after = take_reading(None) or before
    return (after.busy_s - before.busy_s) - (after.own_s - before.own_s) > _BUSY_CORES * _WATCH_S


@contextmanager
def short_spins() -> Iterator[None]:
    """Import torch in this block, as OpenMP reads settings once. A quiet machine gets none."""
    is_set = "torch" not in sys.modules and spin_setting().get(_KEY) == _SHORT
    if is_set:
        os.environ[_KEY] = _SHORT
    try:
        yield
    finally:
        if is_set:
            del os.environ[_KEY]
