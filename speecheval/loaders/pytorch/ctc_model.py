"""`CtcModel`, which wraps a module in memory. Importing this file loads no model library."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, eq=False)
class CtcModel:
    """A PyTorch module in memory that maps `(signal, lengths)`, or the signal alone, to logits.

    `vocabulary` is a list of tokens, a mapping from token to id, or a file. `blank` is an index,
    `"first"` or `"last"`. `features` names a front end, such as `"nemo"` or `"waveform"`.
    `subsampling` is the number of input frames per output frame, and is measured if it is None.
    """

    module: "nn.Module"
    vocabulary: Sequence[str] | Mapping[str, int] | str | Path
    _: KW_ONLY
    blank: int | Literal["first", "last"]
    features: str
    layout: Literal["features_first", "frames_first"] = "features_first"
    subsampling: int | None = None
