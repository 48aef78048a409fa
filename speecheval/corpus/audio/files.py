"""Check an audio file by decoding all of it once."""

import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from speecheval.corpus.audio.containers import require_flac_end, require_intact
from speecheval.corpus.audio.errors import AudioError
from speecheval.corpus.audio.ffmpeg import decode_blocks, require_track
from speecheval.corpus.audio.levels import BLOCK_FRAMES, LevelMeter
from speecheval.corpus.audio.recording import MAX_CHANNELS, MAX_HOURS, MAX_RATE, Recording
from speecheval.errors import RequestError
from speecheval.io.files import file_sha256, file_stamp

# The first bytes of the formats in which libsndfile can seek to an exact sample.
_SEEKABLE = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"NIST", b"FORM", b".snd", b"caff")
# Compressed audio longer than this gets a decoded copy on disk, because it will be read in chunks.
_KEPT_BEYOND_S = 60


def inspect_file(path: Path, spool: Path, *, shared: bool, track: int | None = None) -> Recording:
    """Decode a whole file in bounded memory, and return its Recording or raise AudioError.

    Formats such as MP3 cannot seek exactly. Such a file gets a decoded copy in the folder `spool`
    if the file is long, or if several utterances use it (`shared`). `track` selects an audio track,
    counting from 0.
    """
    try:
        if path.exists() and not path.is_file():
            raise AudioError("is not a file")
        if not path.stat().st_size:
            raise AudioError("is empty (0 bytes)")
        return _decode(path, spool, shared=shared, track=track)
    except FileNotFoundError:
        raise AudioError("does not exist") from None
    except OSError as error:
        raise AudioError(f"cannot be read: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise AudioError(f"is truncated or damaged: {error.error_string}") from error


def _decode(path: Path, spool: Path, *, shared: bool, track: int | None) -> Recording:
    stamp, digest = file_stamp(path), file_sha256(path)
    require_intact(path)
    sound = _open_seekable(path)
    blocks = _read_blocks(path, sound, track) if sound else decode_blocks(path, track)
    meter, copy, copy_path = LevelMeter(), None, spool / f"{uuid.uuid4().hex}.w64"
    uncopied: list[np.ndarray] = []
    frames = rate = channels = 0
    with ExitStack() as files:
        for rate, block in blocks:
            frames, channels = frames + len(block), block.shape[1]
            _require_limits(rate, channels, frames)
            meter.add(block)
            if sound:
                continue  # A seekable file needs no decoded copy.
            uncopied.append(block)
            if shared or frames > _KEPT_BEYOND_S * rate:
                try:
                    if copy is None:
                        copy = soundfile.SoundFile(copy_path, "w", rate, channels, "FLOAT")
                        files.enter_context(copy)
                    copy.write(np.concatenate(uncopied))
                # soundfile reports an incomplete write with an AssertionError.
                except (soundfile.LibsndfileError, AssertionError) as error:
                    raise RequestError(
                        f"Cannot write a decoded copy of {path} to {spool}. "
                        "Set TMPDIR to a disk with more free space."
                    ) from error
                uncopied.clear()
    if not frames:
        raise AudioError("holds a header and no audio")
    return Recording(
        source=path if copy is None else copy_path,
        rate=rate,
        channels=channels,
        frames=frames,
        digest=digest,
        mix_energies=meter.mix_energies(),
        seekable=sound is not None or copy is not None,
        stamp=stamp if copy is None else None,
        track=track,
    )


def _open_seekable(path: Path) -> soundfile.SoundFile | None:
    """Open a file with libsndfile, or return None if libsndfile cannot seek in it exactly."""
    with path.open("rb") as stream:
        if stream.read(4) not in _SEEKABLE:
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


def _read_blocks(
    path: Path, sound: soundfile.SoundFile, track: int | None
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield `(sample rate, block of samples)` pairs from a file that libsndfile has opened.

    At the end, raise AudioError if the amount of audio does not match the file's header.
    """
    frames, stated = 0, sound.frames
    with sound:
        require_track(track, tracks=1)
        _require_limits(sound.samplerate, sound.channels, stated)
        while len(block := sound.read(BLOCK_FRAMES, "float32", always_2d=True)):
            frames += len(block)
            yield sound.samplerate, block
    if sound.format == "NIST":
        with path.open("rb") as stream:
            found = re.search(rb"sample_count -i (\d+)", stream.read(1024))
        stated = int(found[1]) if found else stated
    if frames < stated:
        raise AudioError(f"is truncated: its header states {stated} samples, and {frames} follow")
    if sound.format == "FLAC":
        require_flac_end(path, stated)
