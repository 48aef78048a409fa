"""Decode the audio of the next few batches while the model runs."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from speecheval.batching.plan import Batch, Chunk

Loader = Callable[[Chunk], np.ndarray]

_BATCHES_AHEAD = 2


def prefetch(
    batches: Iterable[Batch], load: Loader, workers: int
) -> Generator[list[np.ndarray], None, None]:
    """Yield each batch's waveforms in order, decoding later batches on `workers` threads."""
    queue: deque[list[Future[np.ndarray]]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="speecheval-audio")

    def is_full() -> bool:
        chunks_ahead = sum(map(len, queue)) - len(queue[0])
        return len(queue) > _BATCHES_AHEAD and chunks_ahead >= 2 * workers

    try:
        for batch in batches:
            queue.append([pool.submit(load, chunk) for chunk in batch.chunks])
            while is_full():
                yield [future.result() for future in queue.popleft()]
        while queue:
            yield [future.result() for future in queue.popleft()]
    finally:
        pool.shutdown(cancel_futures=True)
