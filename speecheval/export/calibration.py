"""What static int8 is made from: sample inputs, and a recipe."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Recipe:
    """scripts/benchmarks/calibration.py measures these choices, and docs/int8.md has its figures.

    `smoothing` is SmoothQuant's alpha: the share of a channel's range that moves to the weights.
    `levelled` says which matmuls have each frame divided by its peak before it is rounded: none,
    those that do not follow a norm, or all.
    """

    smoothing: float = 0.3
    levelled: Literal["none", "unnormed", "all"] = "unnormed"


@dataclass(frozen=True)
class Calibration:
    """`digest` names the audio, and `key` the `inputs` that a network gets from it."""

    digest: str
    key: str
    inputs: Callable[[], Iterator[Mapping[str, np.ndarray]]]
    recipe: Recipe = Recipe()
