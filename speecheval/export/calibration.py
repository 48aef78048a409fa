"""The sample inputs on which static int8 quantisation measures the ranges of activations."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Calibration:
    """The calibration inputs of one network.

    `digest` is a hash of the calibration audio. `inputs()` yields that audio as the network's input
    arrays, and `key` identifies those arrays in the cache.
    """

    digest: str
    key: str
    inputs: Callable[[], Iterator[Mapping[str, np.ndarray]]]
