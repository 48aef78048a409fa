"""The sample inputs from which calibrated int8 takes its ranges."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Calibration:
    """The calibration inputs of one network.

    `digest` identifies the audio. `key` identifies the network's `inputs`, for the cache.
    """

    digest: str
    key: str
    inputs: Callable[[], Iterator[Mapping[str, np.ndarray]]]
