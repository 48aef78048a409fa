"""Audio that is given as an array."""

import hashlib
from numbers import Real
from typing import Any

import numpy as np

from speecheval.corpus.audio import MAX_CHANNELS, MAX_RATE, Recording
from speecheval.corpus.compressed import AudioError
from speecheval.corpus.levels import LevelMeter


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
        seekable=True,
        mix_energies=meter.mix_energies(),
    )


def copy_samples(audio: Any) -> np.ndarray:
    """Copy an array, a list, or a tensor on any device."""
    if hasattr(audio, "detach"):
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu().numpy()
    return np.array(audio)


def channels_last(samples: np.ndarray) -> np.ndarray:
    """Return `[frames, channels]`, whichever way round they were given, or raise AudioError."""
    if samples.ndim == 1:
        return samples[:, None]
    if samples.ndim != 2 or not min(samples.shape) <= MAX_CHANNELS < max(samples.shape):
        raise AudioError(f"has the shape {list(samples.shape)}, not samples with their channels")
    return samples.T if len(samples) <= MAX_CHANNELS else samples
