"""TRANSITION: model.with_calibration."""

from typing import Any


def with_calibration(model: Any, digest: str, waveforms: Any) -> Any:
    return model.with_calibration(digest, waveforms)
