"""Check that an audio file is intact, and that its length agrees with its headers.

libsndfile and FFmpeg do not check this. Both stop at the length that a header states, and both
skip damaged or missing parts without reporting an error.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from speecheval.corpus.audio.errors import AudioError
from speecheval.corpus.audio.ffmpeg import LONGEST_ID3V1_BYTES, is_filler, survey_packets

# A program that writes to a pipe cannot fill in the size, and leaves 0 or a value near the maximum.
_STREAMED_SIZES = (
    range(1),
    range(2**31 - 2**16, 2**31 + 2**8),
    range(2**32 - 2**16, 2**32),
    range(2**63 - 2**16, 2**64),
)
_CHUNK_NAME = re.compile(rb"[\w \xa9][ -~]{3}")
_FLAC_HEADER = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_WAV_HEADER = re.compile(rb"RIFF....WAVE", re.DOTALL)
_SPHERE_HEADER = re.compile(rb"NIST_1A\n")
_BLOCK_BYTES, _LONGEST_TAGS_BYTES = 2**20, 2**26
_LARGEST_FLAC_FRAME_BYTES = 2**17
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_OGG_HEADER = struct.Struct("<5xB8xIIIB")
_OGG_FIRST_PAGE, _OGG_LAST_PAGE = 0x02, 0x04
_EBML_HEADER, _EBML_SEGMENT, _EBML_CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675


@dataclass(frozen=True)
class _Chunks:
    """The byte layout of a format such as WAV, where each chunk starts with its name and size."""

    first: int  # The byte offset of the first chunk.
    audio: bytes  # The name of the chunk that holds the samples.
    byte_order: Literal["little", "big"]
    alignment: int = 2  # Chunks start at multiples of this offset.
    name_bytes: int = 4
    size_bytes: int = 4
    counts_header: bool = False  # Whether a chunk's size includes its name and size fields.


_CHUNKED = {
    b"RIFF": _Chunks(12, b"data", "little"),
    b"RF64": _Chunks(12, b"data", "little"),
    b"RIFX": _Chunks(12, b"data", "big"),
    b"FORM": _Chunks(12, b"SSND", "big"),
    b"caff": _Chunks(8, b"data", "big", alignment=1, size_bytes=8),
    b"riff": _Chunks(
        40, b"data", "little", alignment=8, name_bytes=16, size_bytes=8, counts_header=True
    ),
}


class _Content:
    """An open file that can be sliced like bytes. Only the requested slices are read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        self._file.seek(start)
        return self._file.read(max(0, stop - start))

    def is_filler_from(self, start: int) -> bool:
        return self._size - start <= _LONGEST_TAGS_BYTES and is_filler(self[start:])


def require_intact(path: Path) -> None:
    """Raise AudioError if a file is truncated or damaged, or longer than its header states."""
    with path.open("rb") as file:
        content = _Content(file)
        magic = content[:4]
        if magic in _CHUNKED:
            _check_chunks(content, _CHUNKED[magic])
        elif content[4:8] == b"ftyp":
            _check_mp4(content)
        elif magic in _CHECKS:
            _CHECKS[magic](content)


def _joined_error(at: int) -> AudioError:
    return AudioError(
        f"is several files joined byte by byte: another header starts at byte {at}. Join them with "
        "an audio tool, or list them as separate files"
    )


def _truncated_error(stated: int, present: int) -> AudioError:
    return AudioError(f"is truncated: its header states {stated} bytes, and {present} follow")


def _require_end(content: _Content, end: int) -> None:
    """Refuse a file that has anything but metadata tags and padding after the offset `end`."""
    if end >= len(content):
        return
    if content[end : end + 4] in (*_CHUNKED, *_CHECKS):
        raise _joined_error(end)
    if not content.is_filler_from(end):
        raise AudioError(
            f"has {len(content) - end} bytes beyond the end that its header states, which may be "
            "audio. Repair the header, or write the file again"
        )


def _require_one_header(content: _Content, header: re.Pattern[bytes]) -> None:
    """Refuse concatenated files, by searching for a second `header` (of at most 16 bytes)."""
    for start in range(1, len(content), _BLOCK_BYTES):
        if found := header.search(content[start : start + _BLOCK_BYTES + 16]):
            raise _joined_error(start + found.start())


def _is_streamed(size: int) -> bool:
    return any(size in sizes for sizes in _STREAMED_SIZES)


def _check_chunks(content: _Content, layout: _Chunks) -> None:
    header_bytes = layout.name_bytes + layout.size_bytes
    at, has_audio = layout.first, False
    while at + header_bytes <= len(content):
        name, start = content[at : at + 4], at + header_bytes
        size = int.from_bytes(content[at + layout.name_bytes : start], layout.byte_order)
        if name == layout.audio and content[:4] == b"RF64" and content[12:16] == b"ds64":
            size = int.from_bytes(content[28:36], "little")
        is_streamed = _is_streamed(size)
        size -= header_bytes if layout.counts_header else 0
        present = len(content) - start
        if name == layout.audio and not has_audio:
            if not present or (is_streamed and not 0 < size <= present):
                _require_one_header(content, _WAV_HEADER)
                return
            if size > present + 1:  # Some writers count a pad byte that they do not write.
                raise _truncated_error(size, present)
            has_audio = True
        elif not (_is_other_chunk(name, layout) and 0 <= size <= present + 1):
            break
        at = start + size
        if content[at : at + 1] == b"\0":  # Some writers leave out the padding.
            at += -at % layout.alignment
    if has_audio:
        _require_end(content, at)


def _is_other_chunk(name: bytes, layout: _Chunks) -> bool:
    """Tell whether `name` names a metadata chunk, and not an audio chunk or a file header."""
    return bool(_CHUNK_NAME.match(name)) and name != layout.audio and name not in _CHUNKED


def _check_mp4(content: _Content) -> None:
    at, has_index = 0, False
    while at + 16 <= len(content) and _CHUNK_NAME.match(content[at + 4 : at + 8]):
        size, name = int.from_bytes(content[at : at + 4]), content[at + 4 : at + 8]
        if size == 1:  # A 64-bit size follows the name.
            size = int.from_bytes(content[at + 8 : at + 16])
        if has_index and name in (b"ftyp", b"moov"):
            raise _joined_error(at)
        if size == 0:  # The box runs to the end of the file.
            return
        if at + size > len(content):
            if name in (b"mdat", b"moov", b"moof"):
                raise _truncated_error(size, len(content) - at)
            break
        has_index |= name == b"moov"
        at += size
    if has_index:  # FFmpeg itself refuses a file that has no index.
        _require_end(content, at)


def _check_au(content: _Content) -> None:
    start, size = (int.from_bytes(content[at : at + 4]) for at in (4, 8))
    if _is_streamed(size) and not 0 < size <= len(content) - start:
        return
    if size > len(content) - start > 0:
        raise _truncated_error(size, len(content) - start)
    _require_end(content, start + size)


def require_flac_end(path: Path, stated: int) -> None:
    """Refuse a FLAC file that holds more audio than its header states (`stated` samples).

    libsndfile would silently drop the extra audio.
    """
    present, last_packet_at = survey_packets(path)
    if present > stated:
        raise AudioError(
            f"holds {present} samples, and its header states only {stated}. Write it again with "
            "ffmpeg, which reads them all"
        )
    with path.open("rb") as file:
        content = _Content(file)
        # A frame does not state its size, but the file's header states the largest frame size.
        largest = int.from_bytes(content[15:18]) or _LARGEST_FLAC_FRAME_BYTES
        # FFmpeg may omit the last frame if a metadata tag follows it.
        frames_left = 1 if present == stated else 2
        _require_end(content, last_packet_at + frames_left * largest + LONGEST_ID3V1_BYTES)


def _check_ogg(content: _Content) -> None:
    """Check that each Ogg stream has all of its pages, in order and with correct checksums."""
    at = 0
    next_page: dict[int, int] = {}
    while content[at : at + 4] == b"OggS" and at + _OGG_HEADER.size <= len(content):
        header = content[at : at + _OGG_HEADER.size]
        flags, stream, number, checksum, segments = _OGG_HEADER.unpack(header)
        body = at + _OGG_HEADER.size + segments
        end = body + sum(content[body - segments : body])
        if end > len(content):
            break
        if _ogg_checksum(content[at : at + 22] + bytes(4) + content[at + 26 : end]) != checksum:
            raise AudioError(f"is damaged: the page at byte {at} fails its checksum")
        if flags & _OGG_FIRST_PAGE:
            if any(page > 1 for page in next_page.values()):
                raise AudioError(f"is truncated: a stream breaks off at byte {at}")
        elif next_page.get(stream) != number:
            raise AudioError(f"is damaged: a page is missing before byte {at}")
        next_page[stream] = number + 1
        if flags & _OGG_LAST_PAGE:
            del next_page[stream]
        at = end
    if next_page:
        raise AudioError("is truncated or damaged: its last page is missing")
    _require_end(content, at)


def _ogg_checksum(page: bytes) -> int:
    """Compute Ogg's CRC-32, which is zlib's with the bit order reversed and no inversion."""
    reflected = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int(f"{reflected:032b}"[::-1], 2)


def _check_matroska(content: _Content) -> None:
    """Check that no Matroska element runs past the end of the file.

    An element may have an unknown size, as is usual in a file that was recorded live.
    """
    at = 0
    while any(content[at : at + 1]):
        size_at = at + _ebml_width(content, at)
        size_bytes = _ebml_width(content, size_at)
        name, start = int.from_bytes(content[at:size_at]), size_at + size_bytes
        if name == _EBML_HEADER and at:
            raise _joined_error(at)
        unknown = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(content[size_at:start]) & unknown
        end = start if size == unknown else start + size
        if content[at : at + 3] in (b"TAG", b"ID3"):
            break
        if end > len(content):
            raise AudioError(f"is truncated or damaged: the part at byte {at} runs past its end")
        at = start if name in (_EBML_SEGMENT, _EBML_CLUSTER) else end
    if not content.is_filler_from(at):
        raise AudioError(f"is damaged at byte {at}")


def _ebml_width(content: _Content, at: int) -> int:
    """Return the length in bytes of the variable-length EBML integer at offset `at`."""
    return 9 - int.from_bytes(content[at : at + 1]).bit_length()


_CHECKS: dict[bytes, Callable[[_Content], None]] = {
    b".snd": _check_au,
    # Both decoders read SPHERE to the end of the file, whatever length its header states.
    b"NIST": lambda content: _require_one_header(content, _SPHERE_HEADER),
    b"fLaC": lambda content: _require_one_header(content, _FLAC_HEADER),
    b"OggS": _check_ogg,
    _EBML_HEADER.to_bytes(4): _check_matroska,
}
