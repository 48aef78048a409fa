"""The sample inputs on which static int8 quantisation measures the ranges of activations."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Calibration:
    """The calibration inputs of one network.

    `inputs()` yields the calibration audio, converted to the network's input arrays. `digest` is a
    hash of the audio, and `key` is the arrays' cache key.
    """

    digest: str
    key: str
    inputs: Callable[[], Iterator[Mapping[str, np.ndarray]]]
