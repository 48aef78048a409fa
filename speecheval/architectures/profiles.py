"""TRANSITION: model.profiles."""

from typing import Any


def build_profiles(model: Any, padding: Any, batch_size: int) -> Any:
    return model.profiles(padding, batch_size)
