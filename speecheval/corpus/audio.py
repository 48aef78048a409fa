"""Audio files: decoded once in full to prove them whole, then read by the stretch."""

import re
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speecheval.corpus.compressed import (
    AudioError,
    decode_blocks,
    require_track,
)
from speecheval.corpus.containers import require_flac_end, require_intact
from speecheval.corpus.levels import LevelMeter
from speecheval.errors import RequestError
from speecheval.io.files import file_sha256, file_stamp

RESAMPLER = f"soxr {soxr.__libsoxr_version__} HQ"
MAX_HOURS, MAX_RATE, MAX_CHANNELS = 100, 768_000, 64
_BLOCK_FRAMES = 1 << 16
# Compressed audio longer than this is kept decoded, because it will be read in chunks.
_KEPT_BEYOND_S = 60


@dataclass(frozen=True, slots=True)
class Recording:
    """`source` is the file, a decoded copy, or `[frames, channels]`. `digest` is the original's.

    `stamp` is that of a file that will be read again, from before its digest was taken.
    `mix_energies` are a LevelMeter's, where there are several channels.
    """

    source: Path | np.ndarray
    rate: int
    channels: int
    frames: int
    digest: str
    seekable: bool
    stamp: Sequence[int] | None = None
    track: int | None = None
    mix_energies: np.ndarray | None = None


def inspect(path: Path, spool: Path, *, shared: bool, track: int | None = None) -> Recording:
    """Decode a whole file in bounded memory, or raise AudioError.

    Audio that cannot be seeked to the sample, and that is long or `shared` by several segments,
    is left decoded under `spool`. `track` chooses among several audio tracks, counting from 0.
    """
    try:
        if path.exists() and not path.is_file():
            raise AudioError("is not a file")
        if not path.stat().st_size:
            raise AudioError("is empty (0 bytes)")
        stamp, digest = file_stamp(path), file_sha256(path)
        require_intact(path)
        if exact := _open_exact(path):
            with exact:
                require_track(track, tracks=1)
                recording = _inspect_exact(path, exact, digest)
        else:
            recording = _inspect_compressed(path, digest, spool, shared=shared, track=track)
    except FileNotFoundError:
        raise AudioError("does not exist") from None
    except OSError as error:
        raise AudioError(f"cannot be read: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise AudioError(f"is truncated or damaged: {error.error_string}") from error
    if not recording.frames:
        raise AudioError("holds a header and no audio")
    return replace(recording, stamp=stamp) if recording.source == path else recording


def read(recording: Recording, start: int, frames: int, channel: int | None) -> np.ndarray:
    """Return float32 samples at the recording's rate, of one channel or of all mixed down."""
    if isinstance(recording.source, np.ndarray):
        audio = recording.source[start : start + frames].copy()
    elif recording.seekable:
        audio, _ = soundfile.read(recording.source, frames, start, dtype="float32", always_2d=True)
    else:
        blocks = [
            block for _, block in decode_blocks(recording.source, recording.track, quiet=True)
        ]
        audio = np.concatenate(blocks)[start : start + frames]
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


def _open_exact(path: Path) -> soundfile.SoundFile | None:
    """Open a file with libsndfile, if its format lets that seek to the sample."""
    with path.open("rb") as stream:
        head = stream.read(12)
    containers = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"NIST", b"FORM", b".snd", b"caff")
    if not head.startswith(containers):
        return None
    try:
        sound = soundfile.SoundFile(path)
    except soundfile.LibsndfileError:
        return None
    # A file written to a pipe may state no length, or a length of 0.
    if sound.seekable() and "MPEG" not in sound.subtype and 0 < sound.frames < 1 << 62:
        return sound
    sound.close()
    return None


def _require_limits(rate: int, channels: int, frames: int) -> None:
    if rate > MAX_RATE or channels > MAX_CHANNELS or frames > MAX_HOURS * 3600 * rate:
        raise AudioError(
            f"has {channels} channels of {frames / rate / 3600:.1f} hours at {rate} Hz, beyond the "
            f"limits of {MAX_CHANNELS} channels, {MAX_HOURS} hours and {MAX_RATE} Hz"
        )


def _inspect_exact(path: Path, sound: soundfile.SoundFile, digest: str) -> Recording:
    _require_limits(sound.samplerate, sound.channels, sound.frames)
    meter, frames = LevelMeter(), 0
    while len(block := sound.read(_BLOCK_FRAMES, "float32", always_2d=True)):
        meter.add(block)
        frames += len(block)
    _require_stated_length(path, sound, frames)
    return Recording(
        source=path,
        rate=sound.samplerate,
        channels=sound.channels,
        frames=frames,
        digest=digest,
        seekable=True,
        mix_energies=meter.mix_energies(),
    )


def _require_stated_length(path: Path, sound: soundfile.SoundFile, frames: int) -> None:
    """Compare the length with the header's, in the formats that state samples and not bytes."""
    stated = sound.frames
    if sound.format == "NIST":
        with path.open("rb") as stream:
            found = re.search(rb"sample_count -i (\d+)", stream.read(1024))
        stated = int(found[1]) if found else stated
    if frames < stated:
        raise AudioError(f"is truncated: its header states {stated} samples, and {frames} follow")
    if sound.format == "FLAC":
        require_flac_end(path, stated)


def _inspect_compressed(
    path: Path, digest: str, spool: Path, *, shared: bool, track: int | None
) -> Recording:
    copy_path = spool / f"{uuid.uuid4().hex}.w64"
    waiting: list[np.ndarray] = []
    meter, copy, frames, rate, channels = LevelMeter(), None, 0, 1, 0
    with ExitStack() as files:
        for rate, block in decode_blocks(path, track):
            frames, channels = frames + len(block), block.shape[1]
            _require_limits(rate, channels, frames)
            meter.add(block)
            waiting.append(block)
            if not shared and frames <= _KEPT_BEYOND_S * rate:
                continue
            try:
                if copy is None:
                    copy = soundfile.SoundFile(copy_path, "w", rate, channels, "FLOAT")
                    files.enter_context(copy)
                copy.write(np.concatenate(waiting))
            # soundfile asserts that a write was whole.
            except (soundfile.LibsndfileError, AssertionError) as error:
                raise RequestError(
                    f"Cannot keep {path} decoded under {spool}. Set TMPDIR to a disk with room."
                ) from error
            waiting.clear()
    return Recording(
        source=path if copy is None else copy_path,
        rate=rate,
        channels=channels,
        frames=frames,
        digest=digest,
        seekable=copy is not None,
        track=track,
        mix_energies=meter.mix_energies(),
    )
