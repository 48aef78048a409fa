"""The config group `decoding`: which search turns a model's outputs into text.

Importing this module does not import torch, so a job's keys can be checked quickly.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from speecheval.architectures.hypothesis import Hypothesis

if TYPE_CHECKING:
    from torch import Tensor

    from speecheval.architectures.recognizer import DecoderLabel
    from speecheval.architectures.transducer.steps import StepNetworks
    from speecheval.architectures.vocabulary import Vocabulary
    from speecheval.measure.clock import StageClock
    from speecheval.runtimes.devices import Device

# Returns a hypothesis for each row, or None for a row whose scores hold NaN or infinity.
FinishSearch = Callable[[], Sequence[Hypothesis | None]]


class Search(ABC):
    """A search over a batch of encoder frames, which a `Decoding` makes for a loaded model."""

    label: DecoderLabel

    @abstractmethod
    def start(self, frames: Tensor, lengths: Sequence[int], clock: StageClock) -> FinishSearch:
        """Start to search `[batch, frames, width]`. `lengths` counts each row's unpadded frames.

        Do the work that needs the device here, timed as `decode` and `to_host`. The function that
        is returned does the rest on the host, perhaps while the device runs the next batch. Its
        hypotheses must have their tokens' frames, durations and scores, and their `length`.
        """


class Decoding:
    """The object that `decoding=` builds. Its fields are the `decoding.*` keys.

    A decoder inherits one of the classes below for each kind of model that it can decode.
    """


class CtcDecoding(Decoding, ABC):
    @abstractmethod
    def ctc_search(self, vocabulary: Vocabulary, device: Device) -> Search:
        """Return a search over a CTC model's logits, which will be on `device`."""


class TransducerDecoding(Decoding, ABC):
    @abstractmethod
    def transducer_search(self, networks: StepNetworks) -> Search:
        """Return a search over a transducer's encoder frames, using its predictor and joint."""


@dataclass(frozen=True)
class Greedy(CtcDecoding, TransducerDecoding):
    """Take the best token at each step. Every model accepts this, as its default search."""

    def ctc_search(self, vocabulary: Vocabulary, device: Device) -> Search:
        from speecheval.architectures.ctc.search import GreedyCtcSearch

        return GreedyCtcSearch(vocabulary, device)

    def transducer_search(self, networks: StepNetworks) -> Search:
        from speecheval.architectures.transducer.search import GreedyTransducerSearch

        return GreedyTransducerSearch(networks)
