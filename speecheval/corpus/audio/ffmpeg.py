"""Decode compressed audio, such as MP3, Ogg, m4a and webm, with the FFmpeg that PyAV bundles."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from speecheval.console import counted, log
from speecheval.corpus.audio.errors import AudioError
from speecheval.corpus.audio.levels import BLOCK_FRAMES

# Only these formats are opened. A playlist could make FFmpeg read other files or contact hosts.
_FORMATS = "mp3,ogg,mov,mp4,m4a,matroska,webm,aac,nistsphere,wav,w64,flac,aiff,amr,au"
# Timestamps and stated lengths may be wrong by this much without any audio being missing.
_SLACK_S = 0.15
_LONGEST_GAP_S = 60
# AAC encoders hide their own delay with an edit list. That delay is always shorter than this.
_EDITED_S = 0.5
# This many stray bytes may follow the audio. MP3 encoders and taggers leave more than other tools.
_STRAY_BYTES, _MP3_STRAY_BYTES = 64, 2048
LONGEST_ID3V1_BYTES = 355
# MPEG layer III bit rates in kbit/s, by the header's index: for MPEG-1, and for later versions.
_KBPS = (
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
)


def needs_sph2pipe(path: Path) -> bool:
    """Tell whether a file is µ-law SPHERE compressed with shorten, which only sph2pipe decodes."""
    try:
        with path.open("rb") as source:
            head = source.read(1024)
    except OSError:
        return False
    return head.startswith(b"NIST") and b"ulaw,embedded-shorten" in head


def is_filler(tail: bytes) -> bool:
    """Tell whether the bytes after a file's audio are only metadata tags and padding."""
    tail = tail.lstrip(b"\0")
    if tail.startswith(b"ID3") and len(tail) >= 10:
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(tail[6:10])))
        return is_filler(tail[10 + size :])
    if tail.startswith(b"TAG") and len(tail) <= LONGEST_ID3V1_BYTES:
        return True
    is_other_tag = tail.startswith((b"APETAGEX", b"LYRICSBEGIN")) or b"APETAGEX" in tail[-160:]
    return is_other_tag or len(tail.rstrip(b"\0")) <= _STRAY_BYTES


def decode_blocks(
    path: Path, track: int | None = None, *, quiet: bool = False
) -> Iterator[tuple[int, np.ndarray]]:
    """Decode a file, and yield pairs of its sample rate and a `[frames, channels]` float32 block.

    Raise AudioError if part of the audio is missing. `track` counts from 0, and is required if the
    file has several audio tracks. Set `quiet` when decoding a file again, to avoid repeating its
    warnings.
    """
    if needs_sph2pipe(path):
        raise AudioError("is µ-law packed with shorten. Decode it with sph2pipe")
    with _open(path) as container:
        stream, timeline = _audio_track(container, track), _Timeline()
        yield from _decode(path, stream, timeline)
        if not quiet:
            timeline.warn(path, stream)


def survey_packets(path: Path) -> tuple[int, int]:
    """Return the number of samples in a FLAC file, and the byte offset of its last packet."""
    samples = last_at = 0
    with _open(path) as container:
        for packet in container.demux(audio=0):
            samples += packet.duration or 0
            last_at = packet.pos or last_at
    return samples, last_at


def require_track(track: int | None, tracks: int) -> None:
    if track is not None and track >= tracks:
        raise AudioError(
            f"has {counted(tracks, 'audio track')}, and so no track {track} (counting from 0)"
        )


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    import av

    with path.open("rb") as source:
        try:
            # Metadata tags are often not UTF-8, and decoding does not need them.
            container = av.open(
                source, "r", options={"format_whitelist": _FORMATS}, metadata_errors="replace"
            )
        except (av.FFmpegError, OSError) as error:
            raise AudioError("is not audio in a known format, or its header is damaged") from error
        with container:
            try:
                yield container
            except av.error.PatchWelcomeError as error:
                raise AudioError(
                    "uses a feature that FFmpeg lacks, such as chained streams in different formats"
                ) from error
            except (av.FFmpegError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                raise AudioError(f"is truncated or damaged: {reason}") from error


def _audio_track(container: Any, track: int | None) -> Any:
    streams = container.streams.audio
    if not streams:
        raise AudioError("has no audio track")
    if track is None and len(streams) > 1:
        listed = "; ".join(f"{number}: {_describe(each)}" for number, each in enumerate(streams))
        raise AudioError(
            f"has {len(streams)} audio tracks ({listed}). Choose one with data.track=N, or for "
            "each row with a column audio_track"
        )
    require_track(track, len(streams))
    if streams[track or 0].codec_context is None:
        raise AudioError("is in a codec that FFmpeg cannot decode")
    return streams[track or 0]


def _describe(stream: Any) -> str:
    codec = stream.codec_context
    details = [stream.metadata.get("title"), stream.language if stream.language != "und" else None]
    if codec is not None:
        details += [codec.name, counted(codec.channels, "channel"), f"{codec.sample_rate} Hz"]
    return ", ".join(filter(None, details))


def _decode(path: Path, stream: Any, timeline: "_Timeline") -> Iterator[tuple[int, np.ndarray]]:
    import av

    to_float = av.AudioResampler("flt", frame_size=BLOCK_FRAMES)
    first_packet_at, last_packet = None, b""
    kind, size = stream.container.format.name, path.stat().st_size
    for packet in stream.container.demux(stream):
        is_last = packet.size and (packet.pos or 0) + packet.size >= size
        if kind == "mp3" and is_last and not bytes(packet).startswith(b"\xff"):
            if packet.size > _MP3_STRAY_BYTES and not is_filler(bytes(packet)):
                raise AudioError(f"has {packet.size} bytes after its last MP3 frame")
            continue
        frames = [each for frame in packet.decode() for each in timeline.add(frame)]
        if packet.size:
            last_packet = bytes(packet)
            if first_packet_at is None:
                first_packet_at = packet.pos
        else:
            frames.append(None)  # An empty packet ends the stream, and None flushes the resampler.
        for frame in frames:
            for block in to_float.resample(frame):
                yield block.sample_rate, block.to_ndarray().reshape(block.samples, -1)
    stated_s = _stated_s(path, stream, first_packet_at or 0)
    if stated_s and timeline.decoded_s < stated_s - _SLACK_S:
        raise AudioError(
            f"is truncated: its header states {stated_s:.2f} s, and {timeline.decoded_s:.2f} s "
            "follow"
        )
    if kind == "mp3" and len(last_packet) < _mp3_frame_bytes(last_packet, stream.rate):
        raise AudioError("is truncated: it ends in the middle of a frame")


class _Timeline:
    """Fills timestamp gaps with silence, and refuses a change of sample rate or channel count.

    A recorder leaves a gap when it is paused or drops packets. Without the silence, all later
    words would come too early.
    """

    def __init__(self) -> None:
        self.decoded_s = self.filled_s = 0.0
        self.frames = 0
        self._format: tuple[int, int] | None = None
        self._next_s: float | None = None

    def add(self, frame: Any) -> list[Any]:
        """Return the decoded `frame`, preceded by silence if there is a timestamp gap before it."""
        own = len(frame.layout.channels), frame.sample_rate
        if self._format and self._format != own:
            old, new = (f"{counted(n, 'channel')} at {rate} Hz" for n, rate in (self._format, own))
            raise AudioError(
                f"changes from {old} to {new} after {self.decoded_s:.2f} s. Convert its parts to "
                "one format before joining them"
            )
        start_s, frames = frame.time, [frame]
        gap_s = 0.0 if start_s is None or self._next_s is None else start_s - self._next_s
        if gap_s > _LONGEST_GAP_S:
            raise AudioError(
                f"has a gap of {gap_s:.0f} s after {self.decoded_s:.2f} s. If that is a pause, "
                "convert the file to WAV"
            )
        if gap_s > _SLACK_S:
            frames.insert(0, _silence_like(frame, gap_s))
            self.filled_s += gap_s
        self._format = own
        self._next_s = None if start_s is None else start_s + frame.samples / frame.sample_rate
        self.decoded_s += sum(each.samples for each in frames) / frame.sample_rate
        self.frames += 1
        frame.pts = None
        return frames

    def warn(self, path: Path, stream: Any) -> None:
        """Warn if timestamp gaps were filled with silence, or if an MP4 edit list hides audio."""
        if self.filled_s:
            log.warning(
                "%s has gaps of %.1f s in all, which are filled with silence.", path, self.filled_s
            )
        packet_s = (stream.codec_context.frame_size or 0) / stream.rate
        hidden_s = (stream.frames - self.frames) * packet_s
        if "mp4" in stream.container.format.name and hidden_s > _EDITED_S:
            log.warning(
                "%s has an edit list that hides %.1f s of its audio. As in a media player, only "
                "the other %.1f s are used.",
                path,
                hidden_s,
                self.decoded_s,
            )


def _silence_like(frame: Any, duration_s: float) -> Any:
    import av

    silence = av.AudioFrame(frame.format, frame.layout, round(duration_s * frame.sample_rate))
    silence.sample_rate = frame.sample_rate
    zero = b"\x80" if frame.format.bits == 8 else b"\0"
    for plane in silence.planes:
        plane.update(zero * plane.buffer_size)
    return silence


def _stated_s(path: Path, stream: Any, first_packet_at: int) -> float | None:
    """Return the duration that the file states, or None if FFmpeg can only estimate it."""
    container = stream.container
    kind = container.format.name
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
    """Return an MP3 frame's size according to its header, or 0 if the header is not valid."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0x06 != 0x02:
        return 0
    later_version = not frame[1] & 0x08
    return (72_000 if later_version else 144_000) * _KBPS[later_version][frame[2] >> 4] // rate
