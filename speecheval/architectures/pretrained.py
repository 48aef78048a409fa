"""What Whisper and the generative models need from a transformers checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol


class Pretrained(Protocol):
    """A transformers checkpoint on disk. Its methods return `Any`, for lack of useful types."""

    @property
    def folder(self) -> Path: ...

    @property
    def files(self) -> Sequence[Path]: ...

    @property
    def config(self) -> Mapping[str, Any]: ...

    def load(self, class_name: str) -> Any:
        """Call `from_pretrained` on the checkpoint with a class such as "AutoTokenizer"."""

    def load_weights(self, class_name: str | type, dtype: Any = ..., **changes: Any) -> Any:
        """Load the model and its weights. `changes` overrides keys of the model's config."""
