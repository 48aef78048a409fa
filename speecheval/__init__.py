"""Evaluate speech recognition models: how accurate, and how fast, under each runtime.

The names in `__all__` are the public API, and `speecheval.extend` has those for plug-ins. Any other
name is private, unless the manual shows it.
"""

from speecheval.api.evaluation import Evaluator, evaluate
from speecheval.api.results import Result, load_results
from speecheval.api.scoring import compare, score
from speecheval.architectures.streaming_model import StreamingModel
from speecheval.corpus.utterance import Utterance
from speecheval.errors import RequestError, SpeechevalError, UnsupportedError
from speecheval.io.tables import Problem
from speecheval.loaders.pytorch.ctc_model import CtcModel
from speecheval.telemetry import switch_off_telemetry

# The imports above load none of the libraries that report usage.
switch_off_telemetry()

__all__ = [
    "CtcModel",
    "Evaluator",
    "Problem",
    "RequestError",
    "Result",
    "SpeechevalError",
    "StreamingModel",
    "UnsupportedError",
    "Utterance",
    "compare",
    "evaluate",
    "load_results",
    "score",
]
