"""Load a `torch.nn.Module` that the calling program holds in memory, as during training."""

import copy
import hashlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from speecheval.architectures.ctc.model import Model
from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.spec import ModelSpec
from speecheval.architectures.vocabulary import fit_vocabulary, order_tokens, read_tokens
from speecheval.errors import RequestError, first_line, suggestion
from speecheval.features.config import PRESETS, FeatureChoice
from speecheval.io.files import compute_digest
from speecheval.loaders.pytorch.ctc_model import CtcModel
from speecheval.loaders.pytorch.modules import CustomNetwork, measure_module

_PLAIN_TYPES = (bool, int, float, str, type(None), Enum, torch.dtype, np.generic)
# How many nested objects the digest follows from a module's attribute. Three reach a config inside
# a config, but stop short of everything that a trainer or a logger refers to.
_MAX_DEPTH = 3


def describe_live(source: CtcModel, features: FeatureChoice) -> Model:
    """Wrap the user's module, with its current weights, as a Model that runs copies of the module.

    The model's digest covers the module's weights and attributes. It omits the module's code, which
    may have no source file, so never use the digest to resume a run or as a cache key.
    """
    if source.features not in PRESETS:
        raise RequestError(
            f"features={source.features!r} is unknown. {suggestion(str(source.features), PRESETS)}"
        )
    front_end = features.resolve(PRESETS[source.features])
    original = _unwrapped(source.module)
    module = _copy(original)
    signature, output = measure_module(
        module, layout=source.layout, front_end=front_end, subsampling=source.subsampling
    )
    vocabulary = fit_vocabulary(_tokens(source.vocabulary), output.tokens, source.blank)
    spec = ModelSpec(front_end, vocabulary, output.rule, layout="features_first")
    network = ctc_network(
        # A new cache key on every call, so that no earlier graph or engine is reused.
        digest=uuid.uuid4().hex,
        front_end=front_end,
        tokens=output.tokens,
        load=lambda: CustomNetwork(_copy(original), source.layout, output.axes),
        takes_lengths=signature.takes_lengths,
    )
    digest = compute_digest([_state_digest(original), source.layout, spec.as_dict()])
    return Model(type(module).__qualname__, digest=digest, spec=spec, networks=network)


def _state_digest(module: nn.Module) -> str:
    """Return a digest of the weights and attributes of a module and its submodules."""
    total = hashlib.sha256()
    for part in _state_bytes(module, visited={}):
        total.update(part)
    return total.hexdigest()


def _state_bytes(value: Any, visited: dict[int, Any], depth: int = 0) -> Iterator[bytes]:
    if isinstance(value, _PLAIN_TYPES):
        yield repr(value).encode()
        return
    if id(value) in visited:
        return
    visited[id(value)] = value  # Holding the value keeps Python from reusing its id.
    yield type(value).__qualname__.encode()
    children: Iterable[Any] = ()
    if isinstance(value, Tensor):
        yield repr((value.dtype, value.shape)).encode()
        yield value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, nn.Module):
        children = [item for item in value.__getstate__().items() if item[0] != "training"]
        depth = 0
    elif isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = value
    elif isinstance(value, set | frozenset):
        children = sorted(value, key=repr)
    elif depth < _MAX_DEPTH and not isinstance(value, type | ModuleType):
        children = getattr(value, "__dict__", {}).items()
        depth += 1
    for child in children:
        yield from _state_bytes(child, visited, depth)


def _unwrapped(module: Any) -> nn.Module:
    """Remove the wrappers that data-parallel training and `torch.compile` add."""
    if not isinstance(module, nn.Module):
        raise RequestError(f"CtcModel takes a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _copy(module: nn.Module) -> nn.Module:
    """Copy a module to the CPU in fp32, without its gradients and without using GPU memory."""
    # Put CPU copies of the tensors in `memo`, which deepcopy uses instead of making its own.
    memo: dict[int, Any] = {
        id(each): nn.Parameter(each.detach().to("cpu", copy=True), requires_grad=False)
        for each in module.parameters()
    }
    for part in module.modules():
        for each in (*part._buffers.values(), *vars(part).values()):
            if isinstance(each, Tensor) and id(each) not in memo:
                memo[id(each)] = each.detach().to("cpu", copy=True)
    try:
        return copy.deepcopy(module, memo).float().eval()
    except Exception as error:  # The user's own module can fail in any way.
        raise RequestError(
            f"{type(module).__qualname__} is evaluated as a copy, and copy.deepcopy fails on it: "
            f"{first_line(error)}"
        ) from error


def _tokens(vocabulary: Sequence[str] | Mapping[str, int] | str | Path) -> Sequence[str]:
    if isinstance(vocabulary, str | Path):
        path = Path(vocabulary).expanduser()
        if not path.is_file():
            raise RequestError(
                f"The vocabulary {str(vocabulary)!r} is not a file. Give characters as a list."
            )
        return read_tokens(path)
    if not all(isinstance(token, str) for token in vocabulary):
        raise RequestError("The vocabulary must be a list of tokens, or map each token to its id.")
    if isinstance(vocabulary, Mapping):
        return order_tokens("The vocabulary", list(vocabulary.items()))
    return list(vocabulary)
