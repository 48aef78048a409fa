"""Everything that a model family, a decoder or a scenario of your own needs to import.

docs/extending.md explains these names. Unlike `import speecheval`, this module imports torch.
"""

from speecheval.architectures.ctc.model import Model
from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.ctc.search import PathSearch
from speecheval.architectures.decoding import CtcDecoding, Decoding, TransducerDecoding
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.network_recognizer import LoadedNetworks, NetworkRecognizer
from speecheval.architectures.recognizer import DecoderLabel, PendingBatch, Recognizer
from speecheval.architectures.search import Search
from speecheval.architectures.spec import ENCODER, ModelSpec, SearchRules, cached_spec
from speecheval.architectures.transducer.model import Transducer
from speecheval.architectures.transducer.networks import TransducerSizes, transducer_networks
from speecheval.architectures.transducer.steps import StepNetworks
from speecheval.architectures.vocabulary import Vocabulary, fit_vocabulary, read_tokens
from speecheval.evaluation.scenarios.base import (
    BatchResult,
    Feed,
    Observations,
    Scenario,
    ScenarioSummary,
)
from speecheval.features.config import PRESETS
from speecheval.io.cache import content_digest
from speecheval.lengths import LengthRule, measure_rule
from speecheval.measure.clock import StageClock
from speecheval.measure.timings import BatchTiming

__all__ = [
    "ENCODER",
    "PRESETS",
    "BatchResult",
    "BatchTiming",
    "CtcDecoding",
    "DecoderLabel",
    "Decoding",
    "Feed",
    "Hypothesis",
    "LengthRule",
    "LoadedNetworks",
    "Model",
    "ModelSpec",
    "NetworkModel",
    "NetworkRecognizer",
    "Observations",
    "PathSearch",
    "PendingBatch",
    "Recognizer",
    "Scenario",
    "ScenarioSummary",
    "Search",
    "SearchRules",
    "SpeechModel",
    "StageClock",
    "StepNetworks",
    "Transducer",
    "TransducerDecoding",
    "TransducerSizes",
    "Vocabulary",
    "cached_spec",
    "content_digest",
    "ctc_network",
    "fit_vocabulary",
    "measure_rule",
    "read_tokens",
    "transducer_networks",
]
