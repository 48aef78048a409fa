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

# Returns a hypothesis for each item of a batch, or None where the scores hold NaN or infinity.
FinishSearch = Callable[[], Sequence[Hypothesis | None]]


class Search(ABC):
    """A decoding algorithm, set up for one loaded model, that turns encoder frames into text."""

    label: DecoderLabel

    @abstractmethod
    def start(self, frames: Tensor, lengths: Sequence[int], clock: StageClock) -> FinishSearch:
        """Start decoding a batch, and return a function that finishes it.

        `frames` is `[batch, frames, width]`, and `lengths` is each item's number of frames without
        padding.

        Do all work that needs the device in this method, and time it on `clock` as the stages
        `decode` and `to_host`. The returned function may run while the device is busy with the next
        batch, so it must use only the host. It returns hypotheses with `tokens`, `frames`,
        `durations`, `scores` and `length` set.
        """


class Decoding:
    """The object that `decoding=` builds. Its fields are the `decoding.*` keys.

    A subclass inherits `CtcDecoding`, `TransducerDecoding` or both, according to the models that it
    can decode.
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
