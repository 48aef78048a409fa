"""A `torch.nn.Module` that the calling program holds, such as the one that it is training."""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from speecheval.architectures.base import Model, ModelSpec
from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.vocabulary import fit_vocabulary, order_tokens, read_tokens
from speecheval.errors import RequestError, first_line, suggestion
from speecheval.features.config import PRESETS, FeatureChoice
from speecheval.io.files import compute_digest
from speecheval.lengths import LengthRule
from speecheval.loaders.pytorch.modules import CustomNetwork, observe, read_signature

if TYPE_CHECKING:
    from speecheval.loaders.pytorch.ctc_model import CtcModel

_PLAIN = (bool, int, float, str, type(None))
# Enough for a config within a config, and not for all that a trainer or a logger leads to.
_MAX_DEPTH = 3


def describe_live(source: "CtcModel", features: FeatureChoice) -> Model:
    """Describe the module as it is now. Only copies of it are ever run."""
    if source.features not in PRESETS:
        raise RequestError(
            f"features={source.features!r} is unknown. {suggestion(str(source.features), PRESETS)}"
        )
    front_end, layout = features.resolve(PRESETS[source.features]), source.layout
    module = _copy(_unwrapped(source.module))
    takes = read_signature(module, layout, exported=False)
    gives = observe(module, layout, takes, front_end, source.subsampling)
    vocabulary = fit_vocabulary(_tokens(source.vocabulary), gives.tokens, source.blank)
    spec = ModelSpec(front_end, vocabulary, LengthRule(gives.span, gives.stride), "features_first")
    digest = compute_digest([fingerprint(source), spec.as_dict()])
    network = ctc_network(
        digest, front_end, gives.tokens,
        lambda: CustomNetwork(_copy(_unwrapped(source.module)), layout, gives.axes),
        takes_lengths=takes.takes_lengths,
    )  # fmt: skip
    return Model(type(module).__qualname__, digest, spec, network)


def fingerprint(source: "CtcModel") -> str:
    """Name the module's weights, attributes and code, none of which need lie in a file."""
    total = hashlib.sha256(source.layout.encode())
    for part in _state(_unwrapped(source.module), {}, set()):
        total.update(part)
    return total.hexdigest()


def _state(value: Any, visited: dict[int, Any], seen: set[Any], depth: int = 0) -> Iterator[Any]:
    """Yield the bytes of all that a value holds. `depth` counts the objects that led to it."""
    if isinstance(value, (*_PLAIN, Enum, torch.dtype, np.generic)):
        yield repr(value).encode()
        return
    if id(value) in visited:
        return
    visited[id(value)] = value  # Holding it keeps its id from being used again.
    yield type(value).__qualname__.encode()
    held: Iterable[Any] = ()
    if isinstance(value, Tensor):
        yield repr((value.dtype, value.shape)).encode()
        yield value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, FunctionType | MethodType):
        yield from _code(getattr(value, "__func__", value), seen)
    elif isinstance(value, nn.Module):
        held, depth = [item for item in value.__getstate__().items() if item[0] != "training"], 0
        own = (kind for kind in type(value).__mro__ if not kind.__module__.startswith("torch."))
        for member in (member for kind in own for member in vars(kind).values()):
            yield from _code(getattr(member, "__func__", member), seen)
    elif isinstance(value, Mapping):
        held = value.items()
    elif isinstance(value, list | tuple):
        held = value
    elif isinstance(value, set | frozenset):
        held = sorted(value, key=repr)
    elif depth < _MAX_DEPTH and not isinstance(value, type | ModuleType):
        held, depth = getattr(value, "__dict__", {}).items(), depth + 1
    for each in held:
        yield from _state(each, visited, seen, depth)


def _code(value: Any, seen: set[Any]) -> Iterator[bytes]:
    """Yield a function's bytecode, and what it uses of its module's functions and constants."""
    if isinstance(value, FunctionType) and value not in seen:
        seen.add(value)
        yield from _code(value.__code__, seen)
        for used in map(value.__globals__.get, value.__code__.co_names):
            if isinstance(used, _PLAIN) or getattr(used, "__module__", None) == value.__module__:
                yield from _code(used, seen)
    elif isinstance(value, CodeType):
        yield value.co_code + repr(value.co_names).encode()
        for constant in value.co_consts:
            yield from _code(constant, seen)
    elif isinstance(value, _PLAIN):
        yield repr(value).encode()
    elif isinstance(value, tuple):
        for item in value:
            yield from _code(item, seen)


def _unwrapped(module: Any) -> nn.Module:
    """Look inside what training wraps a module in."""
    if not isinstance(module, nn.Module):
        raise RequestError(f"CtcModel takes a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if hasattr(module, "_orig_mod") else module


def _copy(module: nn.Module) -> nn.Module:
    """Copy a module to the CPU in fp32, without its gradients and using none of its GPU."""
    on_cpu = partial(Tensor.to, device="cpu", copy=True)
    # deepcopy takes from this table whatever it finds there.
    memo: dict[int, Any] = {
        id(each): nn.Parameter(on_cpu(each.detach()), requires_grad=False)
        for each in module.parameters()
    }
    for part in module.modules():
        for each in (*part._buffers.values(), *vars(part).values()):
            if isinstance(each, Tensor):
                memo.setdefault(id(each), on_cpu(each.detach()))
    try:
        return copy.deepcopy(module, memo).float().eval()
    except Exception as error:  # The user's own module can fail in any way.
        raise RequestError(
            f"{type(module).__qualname__} is evaluated as a copy, and copy.deepcopy fails on it: "
            f"{first_line(error)}"
        ) from error


def _tokens(vocabulary: Sequence[str] | Mapping[str, int] | str | Path) -> Sequence[str]:
    if isinstance(vocabulary, str | Path):
        if not (path := Path(vocabulary).expanduser()).is_file():
            raise RequestError(
                f"The vocabulary {str(vocabulary)!r} is not a file. Give characters as a list."
            )
        return read_tokens(path)
    if not all(isinstance(token, str) for token in vocabulary):
        raise RequestError("The vocabulary must be a list of tokens, or map each token to its id.")
    if isinstance(vocabulary, Mapping):
        return order_tokens("The vocabulary", list(vocabulary.items()))
    return list(vocabulary)
