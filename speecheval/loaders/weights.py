"""Read PyTorch checkpoints. Pickled code runs only if the user allows it."""

import pickle
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch
from torch import nn

from speecheval.errors import RequestError, first_line


def read_weights(source: Path | IO[bytes], name: object, *, allow_pickle: bool) -> Any:
    try:
        return torch.load(source, map_location="cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError as error:
        raise RequestError(
            f"{name} holds pickled objects as well as weights, or is no checkpoint. Loading "
            "objects can run code: if you trust the file, set model.allow_pickle=true."
        ) from error
    except Exception as error:  # A damaged file can fail in any way at all.
        raise RequestError(f"{name} is no PyTorch checkpoint: {first_line(error)}") from error


def under(weights: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the weights whose names start with `prefix`, with the prefix removed."""
    return {
        key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)
    }


def fill(module: nn.Module, weights: Mapping[str, Any], name: object) -> None:
    """Load weights into a module. Raise if any weight is missing, extra or of the wrong shape."""
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        wanted = next(iter(module.state_dict()), "")
        prefixes = [key.removesuffix(wanted) for key in weights if key.endswith(f".{wanted}")]
        hint = f" Try model.weights_prefix={prefixes[0]}" if prefixes else ""
        cause = textwrap.shorten(str(error), 600, placeholder=" ...")
        raise RequestError(f"{name} does not fit the network. {cause}{hint}") from error
