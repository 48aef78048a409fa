"""Read and resample the samples of a recording that has passed its checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speecheval.corpus.audio.errors import AudioError
from speecheval.corpus.audio.ffmpeg import decode_blocks
from speecheval.io.files import file_sha256, file_stamp

RESAMPLER = f"soxr {soxr.__libsoxr_version__} HQ"
MAX_HOURS, MAX_RATE, MAX_CHANNELS = 100, 768_000, 64


@dataclass(frozen=True, slots=True)
class Recording:
    """One checked audio file or array. A frame is one sample of each channel."""

    source: Path | np.ndarray  # The file, a decoded copy of it, or `[frames, channels]`.
    rate: int
    channels: int
    frames: int
    digest: str  # The SHA-256 of the original file or array.
    mix_energies: np.ndarray | None  # From LevelMeter. None for mono audio.
    seekable: bool = True
    stamp: Sequence[int] | None = None  # The original's `file_stamp`, unless a copy is read.
    track: int | None = None


def read_samples(recording: Recording, start: int, frames: int, channel: int | None) -> np.ndarray:
    """Return mono float32 samples at the recording's rate. `channel=None` mixes all channels."""
    if isinstance(recording.source, np.ndarray):
        audio = recording.source[start : start + frames].copy()
    elif recording.seekable:
        audio, _ = soundfile.read(recording.source, frames, start, dtype="float32", always_2d=True)
    else:
        decoded = decode_blocks(recording.source, recording.track, quiet=True)
        audio = np.concatenate([block for _, block in decoded])[start : start + frames]
    if len(audio) != frames or _has_changed(recording):
        raise AudioError("has changed since it was checked")
    if channel is None and audio.shape[1] > 1:
        return np.asarray(audio.mean(1))
    return np.ascontiguousarray(audio[:, channel or 0])


def _has_changed(recording: Recording) -> bool:
    file = recording.source
    if not isinstance(file, Path) or recording.stamp in (None, file_stamp(file)):
        return False
    return file_sha256(file) != recording.digest


def resample(audio: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return audio if rate == new_rate else np.asarray(soxr.resample(audio, rate, new_rate, "HQ"))
