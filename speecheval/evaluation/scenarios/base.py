"""What a scenario is given, and what it must return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import Recognizer
from speecheval.batching.plan import Batch, Chunk
from speecheval.batching.prefetch import Loader
from speecheval.measure.timings import BatchTiming

if TYPE_CHECKING:
    from speecheval.runtimes.devices import Device


@dataclass(frozen=True)
class Feed:
    """A recognizer, and the means to feed it audio.

    `load` reads a chunk's samples. `overlap` allows work on the host to run while the device is
    busy. `needs_details` says whether a chunk's whole hypothesis must be kept, and not only its
    text.
    """

    recognizer: Recognizer
    device: "Device"
    load: Loader
    overlap: bool
    needs_details: Callable[[Chunk, Hypothesis], bool]


@dataclass(frozen=True)
class BatchResult:
    """A batch's stage times, each chunk's text, and the kept hypotheses by place in the batch."""

    timing: BatchTiming
    texts: Sequence[str]
    parts: Mapping[int, Hypothesis]


class Scenario(ABC):
    """The object that `scenario=` builds. Its fields are the `scenario.*` keys."""

    @abstractmethod
    def run(self, batches: Sequence[Batch], feed: Feed) -> Generator[BatchResult, None, None]:
        """Give each batch to the recognizer, and yield the results in the same order."""
