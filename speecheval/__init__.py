"""Evaluate speech recognition models: how accurate, and how fast, under each runtime.

These names are the whole Python interface. Every module beneath them is private.
"""

from speecheval.api import Result, evaluate
from speecheval.corpus.utterance import Utterance
from speecheval.errors import RequestError, SpeechevalError, UnsupportedError
from speecheval.io.tables import Problem

__all__ = [
    "Problem",
    "RequestError",
    "Result",
    "SpeechevalError",
    "UnsupportedError",
    "Utterance",
    "evaluate",
]
