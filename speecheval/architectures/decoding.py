"""The config group `decoding`: which search turns a model's outputs into text.

Importing this module does not import torch, so a job's keys can be checked quickly.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from speecheval.architectures.search import Search
    from speecheval.architectures.transducer.steps import StepNetworks
    from speecheval.architectures.vocabulary import Vocabulary
    from speecheval.runtimes.devices import Device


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
