"""Split a batch plan over processes. Batches stay whole, so no transcript can change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speecheval.batching.plan import Batch


@dataclass(frozen=True)
class Shard:
    """One of the `count` processes that share an evaluation.

    No shard may do untimed work while another is being timed. So each shard calls the barrier
    `wait_for_others(n)` before its nth timed pass over the batches, and again after its last pass.
    Shards exchange results through files in `shared_folder`, to avoid repeating each other's work.
    """

    index: int = 0
    count: int = 1
    wait_for_others: Callable[[int], None] = lambda repeat: None
    shared_folder: Path | None = None

    def share(self, batches: Sequence[Batch]) -> dict[int, Batch]:
        """Return this shard's batches in the plan's order, keyed by their position in the plan.

        To balance the load, batches are dealt out in descending order of padded frames, each to the
        shard that has the fewest frames so far.
        """
        costs = [batch.size * batch.frames for batch in batches]
        loads, own = [0] * self.count, []
        for place in sorted(range(len(batches)), key=lambda place: -costs[place]):
            index = loads.index(min(loads))
            loads[index] += costs[place]
            if index == self.index:
                own.append(place)
        return {place: batches[place] for place in sorted(own)}


WHOLE = Shard()
