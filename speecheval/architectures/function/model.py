"""Any function from waveforms to texts, such as another library's recognizer or a service."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speecheval.io.cache import content_digest
from speecheval.io.files import compute_digest
from speecheval.loaders.user_code import source_digest

Transcribe = Callable[[list[np.ndarray]], Iterable[str]]


@dataclass(frozen=True)
class FunctionModel:
    """`create` gives the function. `digest` is None where nothing can stand for what it does."""

    path: str
    digest: str | None
    create: Callable[[], Transcribe]

    sample_rate = 16000
    padding_exact = False
    revision = None

    def load(self, features: object) -> "FunctionModel":
        """A function is its own source: there is nothing to describe."""
        return self


def live_function(function: Transcribe) -> FunctionModel:
    named = getattr(function, "func", function)
    named = named if inspect.isroutine(named) else type(named)
    return FunctionModel(named.__qualname__, None, lambda: function)


def configured_function(
    target: str, arguments: Mapping[str, Any], create: Callable[[], Transcribe]
) -> FunctionModel:
    """Name it by its code, its arguments, and the content of any that is a file or a folder."""
    paths = [
        Path(v).expanduser() for v in arguments.values() if isinstance(v, str) and "\0" not in v
    ]
    files = [
        file
        for path in paths
        if path.name and len(str(path)) < 256
        for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
        if file.is_file()
    ]
    sources = [source_digest({"_target_": target}), content_digest(files)]
    return FunctionModel(target, compute_digest([target, arguments, *sources]), create)
