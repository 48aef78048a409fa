"""The interface of a scenario, which decides how audio is fed to the recognizer and timed."""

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
    """What a scenario needs to run batches: the recognizer, its device and an audio loader.

    `load` reads the samples of one item of a batch. `overlap` allows the CPU to work while the GPU
    is busy. `needs_details` says whether to keep an item's whole hypothesis, or only its text.
    """

    recognizer: Recognizer
    device: "Device"
    load: Loader
    overlap: bool
    needs_details: Callable[[Chunk, Hypothesis], bool]


@dataclass(frozen=True)
class BatchResult:
    """The stage times and the transcripts of one batch.

    `parts` holds the hypotheses that `Feed.needs_details` chose to keep, by position in the batch.
    """

    timing: BatchTiming
    texts: Sequence[str]
    parts: Mapping[int, Hypothesis]


class Scenario(ABC):
    """The base class of the `scenario=` options. A subclass's fields are its `scenario.*` keys."""

    @abstractmethod
    def run(self, batches: Sequence[Batch], feed: Feed) -> Generator[BatchResult, None, None]:
        """Give each batch to the recognizer, and yield the results in the same order."""
