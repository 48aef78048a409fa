"""What Whisper and the generative models need from a transformers checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol


class Pretrained(Protocol):
    """A checkpoint on disk. transformers' own objects have no useful types, hence `Any`."""

    @property
    def folder(self) -> Path: ...

    @property
    def files(self) -> Sequence[Path]: ...

    @property
    def config(self) -> Mapping[str, Any]: ...

    def load(self, class_name: str) -> Any:
        """Return the result of `from_pretrained` for one of transformers' classes."""

    def load_weights(self, class_name: str | type, dtype: Any = ..., **changes: Any) -> Any:
        """Return the model with its weights. `changes` override keys of its config."""
