"""Either all of a file's audio is decoded, or the file is refused."""

import io
import struct
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from speecheval.corpus.readers.files import Files
from speecheval.errors import RequestError
from tests.support.corpora import RATE, encode, hear, refusal, tone


def noisy(seconds, rate=RATE):
    """A tone in noise, which no codec packs into a few bytes."""
    audio = tone(300, seconds, rate)
    return audio + np.random.default_rng(0).normal(0, 0.05, len(audio)).astype("float32")


def by_libsndfile(kind, subtype, seconds=3, rate=RATE, **options):
    soundfile.write(
        file := io.BytesIO(), noisy(seconds, rate), rate, subtype, format=kind, **options
    )
    return file.getvalue()


def by_ffmpeg(kind, codec, seconds=3, rate=RATE, **options):
    encode("made", [noisy(seconds, rate)], rate=rate, codec=codec, kind=kind, options=options)
    return Path("made").read_bytes()


PLAIN = {
    "wav": partial(by_libsndfile, "WAV", "PCM_16"),
    "wav, 8 bits": partial(by_libsndfile, "WAV", "PCM_U8"),
    "wav, float": partial(by_libsndfile, "WAV", "FLOAT"),
    "wav, mu-law": partial(by_libsndfile, "WAV", "ULAW"),
    "wav, gsm": partial(by_libsndfile, "WAV", "GSM610"),
    "wav, big-endian": partial(by_libsndfile, "WAV", "PCM_16", endian="BIG"),
    "wav, mp3": partial(by_ffmpeg, "wav", "libmp3lame"),
    "rf64": partial(by_libsndfile, "RF64", "PCM_16"),
    "w64": partial(by_libsndfile, "W64", "PCM_16"),
    "aiff": partial(by_libsndfile, "AIFF", "PCM_16"),
    "au": partial(by_libsndfile, "AU", "PCM_16"),
    "caf": partial(by_libsndfile, "CAF", "PCM_16"),
    "sphere": partial(by_libsndfile, "NIST", "PCM_16"),
}
PACKED = {
    "flac": partial(by_libsndfile, "FLAC", "PCM_16"),
    "vorbis": partial(by_libsndfile, "OGG", "VORBIS"),
    "opus": partial(by_ffmpeg, "ogg", "libopus"),
    "ogg flac": partial(by_ffmpeg, "ogg", "flac"),
    "mp3": partial(by_libsndfile, "MP3", "MPEG_LAYER_III"),
    "mp3, no length": partial(by_ffmpeg, "mp3", "libmp3lame", write_xing="0", id3v2_version="0"),
    "aac": partial(by_ffmpeg, "adts", "aac"),
    "m4a": partial(by_ffmpeg, "mp4", "aac"),
    "m4a, fragments": partial(
        by_ffmpeg, "mp4", "aac", movflags="empty_moov", frag_duration="500000"
    ),
    "webm": partial(by_ffmpeg, "webm", "libopus"),
    "webm, live": partial(by_ffmpeg, "webm", "libopus", live="1", cluster_time_limit="300"),
    "mka": partial(by_ffmpeg, "matroska", "flac"),
}
FORMATS = PLAIN | PACKED


def saved(content):
    Path("a.wav").write_bytes(content)
    return Files("a.wav")


def heard_s(content):
    return hear(saved(content))["a"].seconds


def assert_whole_or_refused(content, seconds):
    try:
        found_s = heard_s(content)
    except RequestError as error:
        if "a.wav" not in str(error):
            raise
    else:
        assert found_s == pytest.approx(seconds, abs=0.25)


@pytest.mark.parametrize("name", FORMATS)
def test_tags_and_padding_after_the_audio_do_no_harm(name):
    content = FORMATS[name]()
    for tail in (b"", b"TAG" + b"title".ljust(125), bytes(300)):
        assert heard_s(content + tail) == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("rate", [RATE, 8000])
def test_files_joined_byte_by_byte(name, rate):
    assert_whole_or_refused(FORMATS[name]() + FORMATS[name](2, rate), 5)


@pytest.mark.parametrize("first", ["wav", "flac", "vorbis", "opus", "mp3", "aac", "m4a", "webm"])
def test_files_of_different_formats_joined_byte_by_byte(first):
    for second in ("wav", "flac", "vorbis", "opus", "ogg flac", "mp3", "aac", "m4a", "webm"):
        assert_whole_or_refused(FORMATS[first]() + FORMATS[second](2), 5)


def test_chained_ogg_streams_are_all_heard():
    links = [PACKED["opus"](seconds) for seconds in (1, 2, 1)]
    assert heard_s(b"".join(links)) == pytest.approx(4, abs=0.05)
    assert "damaged" in refusal(saved(links[1][:-700] + links[0]))


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_lacks_its_middle_or_its_end_is_refused(name):
    content = FORMATS[name](6)
    third = len(content) // 3
    for damaged in (content[: 2 * third + 7], content[:third] + content[2 * third + 7 :]):
        assert_whole_or_refused(damaged, 6)


def test_a_lost_ogg_page_is_found():
    pages = PACKED["opus"](6).split(b"OggS")
    del pages[-2]
    assert "a page is missing" in refusal(saved(b"OggS".join(pages)))


def divided(content, marker, offset, layout):
    """Divide by three the number that lies `offset` bytes after `marker`."""
    content = bytearray(content)
    at = content.index(marker) + offset
    struct.pack_into(
        layout, content, at, type(n := struct.unpack_from(layout, content, at)[0])(n / 3)
    )
    return bytes(content)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        *((name, [(b"data", 4, "<I")]) for name in PLAIN if "wav" in name and "big" not in name),
        ("wav", [(b"data", 4, "<I"), (b"RIFF", 4, "<I")]),
        ("wav", [(b"RIFF", 4, "<I")]),
        ("wav, big-endian", [(b"data", 4, ">I")]),
        ("wav, gsm", [(b"fact", 8, "<I")]),
        ("rf64", [(b"ds64", 16, "<Q")]),
        ("rf64", [(b"ds64", 24, "<Q")]),
        ("w64", [(b"data", 16, "<Q")]),
        ("aiff", [(b"SSND", 4, ">I")]),
        ("aiff", [(b"COMM", 10, ">I")]),
        ("au", [(b".snd", 8, ">I")]),
        ("caf", [(b"data", 4, ">Q")]),
        ("flac", [(b"fLaC", 22, ">I")]),
        ("mp3", [(b"Xing", 8, ">I")]),
        ("mp3", [(b"Xing", 8, ">I"), (b"Xing", 12, ">I")]),
        ("m4a", [(b"mdhd", 20, ">I"), (b"mvhd", 20, ">I"), (b"tkhd", 24, ">I")]),
        ("webm", [(b"\x44\x89\x88", 3, ">d")]),
    ],
)
def test_a_header_that_understates_the_length(name, fields):
    content = FORMATS[name]()
    for field in fields:
        content = divided(content, *field)
    assert_whole_or_refused(content, 3)


def test_a_sphere_header_that_understates_the_length():
    content = PLAIN["sphere"]().replace(b"sample_count -i 48000", b"sample_count -i 16000")
    assert heard_s(content) == 3


def test_the_refusal_says_how_much_lies_beyond_the_header():
    content = divided(PLAIN["wav"](), b"data", 4, "<I")
    assert "64000 bytes beyond the end that its header states" in refusal(saved(content))


def test_streamed_wav_files_joined_byte_by_byte_are_refused():
    content = bytearray(PLAIN["wav"]())
    content[4:8] = content[40:44] = b"\xff" * 4
    assert "several files joined" in refusal(saved(content * 2))


@pytest.mark.parametrize("frames", [1, 15, 4095, 4096, 4097, 50_000])
def test_a_flac_file_of_any_length_is_read(frames):
    for audio in (noisy(frames / RATE), np.zeros(frames)):
        soundfile.write("a.flac", audio, RATE)
        assert len(hear(Files("a.flac"))["a"].audio) == frames


def test_a_second_chunk_of_samples_is_refused():
    content = PLAIN["wav"]()
    assert "beyond the end" in refusal(saved(content + content[36:]))


@pytest.mark.parametrize("padding", [b"\0", b""])
def test_metadata_after_an_odd_number_of_samples_is_no_audio(padding):
    content = by_libsndfile("WAV", "ULAW", 16001 / RATE)[:-1] + padding
    content = content.replace(
        b"data" + struct.pack("<I", 16002), b"data" + struct.pack("<I", 16001)
    )
    for name in (b"LIST", b"id3 ", b"_PMX"):
        content += name + struct.pack("<I", 501) + b"INFO".ljust(501, b"x") + padding
    assert heard_s(content) == pytest.approx(1, abs=0.001)


def test_an_edit_list_that_hides_audio_is_logged(caplog):
    assert heard_s(PACKED["m4a"]()) == pytest.approx(3, abs=0.1)
    assert not caplog.text
    assert heard_s(divided(PACKED["m4a"](), b"elst", 12, ">I")) == pytest.approx(1, abs=0.1)
    assert "edit list that hides" in caplog.text


@pytest.mark.parametrize("kind", ["webm", "mp4"])
def test_a_gap_in_a_tracks_times_is_filled_and_logged_once(kind, caplog):
    saved(PACKED["webm"]())
    with av.open("a.wav") as whole, av.open("gap", "w", format=kind) as gapped:
        stream = gapped.add_stream_from_template(whole.streams.audio[0])
        for packet in whole.demux():
            if packet.size and not 1 < packet.pts * packet.time_base < 2:
                packet.stream = stream
                gapped.mux(packet)
    audio = hear(Files("gap"))["gap"].audio
    assert len(audio) / RATE == pytest.approx(3, abs=0.05)
    levels = [np.std(audio[round(at_s * RATE) :][:8000]) for at_s in (0.3, 1.3, 2.3)]
    assert levels == pytest.approx([0.35, 0, 0.35], abs=0.03)
    assert caplog.text.count("filled with silence") == 1


def test_a_tag_in_another_encoding_does_no_harm():
    tag = b"TAG" + "Café".encode("latin-1").ljust(125, b"\0")
    assert heard_s(PACKED["mp3"]() + tag) == pytest.approx(3, abs=0.1)
