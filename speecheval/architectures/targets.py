"""TRANSITION: model.targets."""

from typing import Any


def plan_targets(model: Any, *given: Any, for_gpu: bool = False) -> Any:
    return model.targets(*given, for_gpu=for_gpu)
