"""Decode audio ahead of the model, a bounded distance."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from speecheval.batching.plan import Batch, Chunk


def prefetch(
    batches: Iterable[Batch], load: Callable[[Chunk], np.ndarray], workers: int, ahead: int = 2
) -> Generator[list[np.ndarray], None, None]:
    """Yield each batch's waveforms in order, holding at most `ahead` batches beyond that one."""
    queue: deque[list[Future[np.ndarray]]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="speecheval-audio")
    try:
        for batch in batches:
            queue.append([pool.submit(load, chunk) for chunk in batch.chunks])
            if len(queue) > ahead:
                yield [future.result() for future in queue.popleft()]
        while queue:
            yield [future.result() for future in queue.popleft()]
    finally:
        pool.shutdown(cancel_futures=True)
