"""Audio that is given as an array."""

import hashlib
from numbers import Real
from typing import Any

import numpy as np

from speecheval.corpus.audio import MAX_CHANNELS, MAX_RATE, Recording
from speecheval.corpus.compressed import AudioError

# Loud audio can pass 1 a little. Far beyond that, the floats are on the scale of integers.
_MAX_PEAK = 16


def inspect_array(audio: Any, sample_rate: Any) -> Recording:
    """Copy samples to `[frames, channels]` in float32, or raise AudioError."""
    if sample_rate is None:
        raise AudioError("needs its rate: give Utterance(..., sample_rate=)")
    if not (isinstance(sample_rate, Real) and sample_rate in range(1, MAX_RATE + 1)):
        raise AudioError(f"has sample_rate={sample_rate!r}, not a whole number up to {MAX_RATE}")
    samples = copy_samples(audio)
    if samples.dtype == np.int16:
        samples = samples / np.float32(2**15)
    if samples.dtype.kind != "f":
        raise AudioError(f"holds {samples.dtype}, and only floats and int16 have a known scale")
    if not samples.size:
        raise AudioError("is empty")
    samples = np.ascontiguousarray(_channels_last(samples), np.float32)
    if not np.isfinite(peak := np.abs(samples).max()):
        raise AudioError("holds NaN or infinite samples")
    if peak > _MAX_PEAK:
        raise AudioError(f"reaches {peak:g}, where floats lie between -1 and 1: scale it down")
    rate, (frames, channels) = int(float(sample_rate)), samples.shape
    digest = hashlib.sha256(f"{rate} {channels}".encode() + samples.tobytes()).hexdigest()
    return Recording(samples, rate, channels, frames, digest, True)


def copy_samples(audio: Any) -> np.ndarray:
    """Copy an array, a list, or a tensor on any device."""
    if hasattr(audio, "detach"):
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu().numpy()
    return np.array(audio)


def _channels_last(samples: np.ndarray) -> np.ndarray:
    if samples.ndim == 1:
        return samples[:, None]
    if samples.ndim != 2 or not min(samples.shape) <= MAX_CHANNELS < max(samples.shape):
        raise AudioError(f"has the shape {list(samples.shape)}, not samples with their channels")
    return samples.T if len(samples) <= MAX_CHANNELS else samples
