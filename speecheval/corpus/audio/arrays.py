"""Check audio that is passed as an array or a tensor."""

import hashlib
from numbers import Real
from typing import Any

import numpy as np

from speecheval.corpus.audio.errors import AudioError
from speecheval.corpus.audio.levels import LevelMeter
from speecheval.corpus.audio.recording import MAX_CHANNELS, MAX_RATE, Recording


def inspect_array(audio: Any, sample_rate: Any) -> Recording:
    """Return a Recording that holds a float32 copy of the samples, or raise AudioError."""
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
    samples = np.ascontiguousarray(channels_last(samples), np.float32)
    meter = LevelMeter()
    meter.add(samples)
    rate, (frames, channels) = int(float(sample_rate)), samples.shape
    digest = hashlib.sha256(f"{rate} {channels}".encode() + samples.tobytes()).hexdigest()
    return Recording(
        source=samples,
        rate=rate,
        channels=channels,
        frames=frames,
        digest=digest,
        mix_energies=meter.mix_energies(),
    )


def copy_samples(audio: Any) -> np.ndarray:
    """Copy an array, a list or a tensor on any device into a NumPy array."""
    if hasattr(audio, "detach"):
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu().numpy()
    return np.array(audio)


def channels_last(samples: np.ndarray) -> np.ndarray:
    """Return samples as `[frames, channels]`. The shorter axis is taken to be the channels."""
    if samples.ndim == 1:
        return samples[:, None]
    if samples.ndim != 2 or not min(samples.shape) <= MAX_CHANNELS < max(samples.shape):
        raise AudioError(f"has the shape {list(samples.shape)}, not samples with their channels")
    return samples.T if len(samples) <= MAX_CHANNELS else samples
