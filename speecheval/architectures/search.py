"""`Search`: what a decoder gives a CTC model or a transducer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from torch import Tensor

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import DecoderLabel
from speecheval.measure.clock import StageClock

# Returns a hypothesis for each row, or None for a row whose scores hold NaN or infinity.
FinishSearch = Callable[[], Sequence[Hypothesis | None]]


class Search(ABC):
    """A search over a batch of encoder frames."""

    label: DecoderLabel

    @abstractmethod
    def start(self, frames: Tensor, lengths: Sequence[int], clock: StageClock) -> FinishSearch:
        """Start to search `[batch, frames, width]`. `lengths` counts each row's unpadded frames.

        Do the work that needs the device here, timed as `decode` and `to_host`. The function that
        is returned does the rest on the host, perhaps while the device runs the next batch. Its
        hypotheses must have their tokens' frames, durations and scores, and their `length`.
        """
