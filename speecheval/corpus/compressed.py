"""MP3, Ogg, Opus, m4a, webm and shortened SPHERE, through PyAV's bundled FFmpeg."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

# FFmpeg also opens playlists, which would let a corpus point it at other files and at hosts.
_FORMATS = "mp3,ogg,mov,mp4,m4a,matroska,webm,aac,nistsphere,wav,w64,flac,aiff,amr,au"
_SLACK_S = 0.15
_BLOCK_FRAMES = 1 << 16
# MPEG layer III bit rates in kbit/s, by the header's index: for MPEG-1, and for later versions.
_KBPS = (
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
)


class AudioError(Exception):
    """What is wrong with an audio file, as the rest of a sentence that begins with its name."""


def needs_sph2pipe(path: Path) -> bool:
    """Tell µ-law SPHERE packed with shorten, which neither libsndfile nor FFmpeg decodes."""
    try:
        with path.open("rb") as source:
            head = source.read(1024)
    except OSError:
        return False
    return head.startswith(b"NIST") and b"ulaw,embedded-shorten" in head


def decode_blocks(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the rate and float32 `[frames, channels]`; at the end, raise if audio is missing."""
    import av

    if needs_sph2pipe(path):
        raise AudioError("is µ-law packed with shorten. Decode it with sph2pipe")
    with path.open("rb") as source:
        try:
            container = av.open(source, "r", options={"format_whitelist": _FORMATS})
        except (av.FFmpegError, OSError) as error:
            raise AudioError("is not audio in a known format, or its header is damaged") from error
        with container:
            if not container.streams.audio:
                raise AudioError("has no audio track")
            try:
                yield from _decode(path, container)
            except (av.FFmpegError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                raise AudioError(f"is truncated or damaged: {reason}") from error


def _decode(path: Path, container: Any) -> Iterator[tuple[int, np.ndarray]]:
    import av

    stream = container.streams.audio[0]
    to_float = av.AudioResampler("flt", frame_size=_BLOCK_FRAMES)
    decoded_s, first_at, last = 0.0, None, b""
    kind, size = container.format.name, path.stat().st_size
    for packet in container.demux(stream):
        is_last = packet.size and (packet.pos or 0) + packet.size >= size
        if kind == "mp3" and is_last and not bytes(packet).startswith(b"\xff"):
            continue  # Padding or a tag, after the last frame.
        frames = packet.decode()
        if packet.size:
            first_at, last = packet.pos if first_at is None else first_at, bytes(packet)
        else:
            frames.append(None)
        for frame in frames:
            if frame is not None:
                frame.pts = None
            for block in to_float.resample(frame):
                decoded_s += block.samples / block.sample_rate
                yield block.sample_rate, block.to_ndarray().reshape(block.samples, -1)
    stated_s = _stated_s(path, container, first_at or 0)
    if stated_s and decoded_s < stated_s - _SLACK_S:
        raise AudioError(
            f"is truncated: its header states {stated_s:.2f} s, and {decoded_s:.2f} s follow"
        )
    if kind == "mp3" and len(last) < _mp3_frame_bytes(last, stream.rate):
        raise AudioError("is truncated: it ends in the middle of a frame")
    if kind == "ogg" and not _ogg_is_closed(path):
        raise AudioError("is truncated: its last page is missing")


def _stated_s(path: Path, container: Any, first_packet_at: int) -> float | None:
    """Return the length that the file states, and None where FFmpeg only estimates one."""
    kind, stream = container.format.name, container.streams.audio[0]
    if kind == "mp3":
        with path.open("rb") as source:
            source.seek(max(0, first_packet_at - 2048))
            before = source.read(min(first_packet_at, 2048))
        if not any(tag in before for tag in (b"Xing", b"Info", b"VBRI")):
            return None
    elif kind in ("aac", "amr", "wav", "ogg"):
        return None
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return container.duration / 1e6 if container.duration and len(container.streams) == 1 else None


def _mp3_frame_bytes(frame: bytes, rate: int) -> int:
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0x06 != 0x02:
        return 0
    later_version = not frame[1] & 0x08
    return (72_000 if later_version else 144_000) * _KBPS[later_version][frame[2] >> 4] // rate


def _ogg_is_closed(path: Path) -> bool:
    with path.open("rb") as source:
        source.seek(max(0, path.stat().st_size - 70_000))
        tail = source.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return False
    body = 27 + page[26]
    return bool(page[5] & 0x04) and len(page) >= body + sum(page[27:body])
