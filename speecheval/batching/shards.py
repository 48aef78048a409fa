"""One batch plan, split over processes. Batches stay whole, so no transcript can change."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speecheval.batching.plan import Batch


@dataclass(frozen=True)
class Shard:
    """`wait_for_others` is called with the number of a timed pass before it starts.

    It is called once more after the last, so that no shard's checks run beside another's timing.
    In `shared_folder` the shards exchange the work that each would otherwise repeat.
    """

    index: int = 0
    count: int = 1
    wait_for_others: Callable[[int], None] = lambda repeat: None
    shared_folder: Path | None = None

    def share(self, batches: Sequence[Batch]) -> dict[int, Batch]:
        """Return this shard's batches in the plan's order, keyed by their place in it.

        Largest first, each batch goes to the shard with the fewest frames so far.
        """
        costs = [batch.size * batch.frames for batch in batches]
        loads, own = [(0, index) for index in range(self.count)], []
        for place in sorted(range(len(batches)), key=lambda place: -costs[place]):
            frames, index = loads[0]
            heapq.heapreplace(loads, (frames + costs[place], index))
            if index == self.index:
                own.append(place)
        return {place: batches[place] for place in sorted(own)}


WHOLE = Shard()
