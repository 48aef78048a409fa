"""Keep PyTorch's waiting threads from spinning on a core that the thread they wait for needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# GNU OpenMP spins 300,000 times by default, which is longer than a time slice.
_KEY, _SPINS = "GOMP_SPINCOUNT", "1000"


@contextmanager
def short_spins() -> Iterator[None]:
    """Import torch in this block: OpenMP reads its settings once. The user's own are kept."""
    if os.environ.keys() & {_KEY, "OMP_WAIT_POLICY"}:
        yield
        return
    os.environ[_KEY] = _SPINS
    try:
        yield
    finally:
        del os.environ[_KEY]
