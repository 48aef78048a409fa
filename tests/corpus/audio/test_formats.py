import os
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile

from speecheval.corpus.audio import files
from speecheval.corpus.audio.recording import read_samples
from speecheval.corpus.readers.files import Files
from speecheval.corpus.readers.manifest import Manifest
from tests.support.corpora import RATE, hear, refusal, tone, write_audio, write_text

SUFFIXES = [
    "wav",
    "flac",
    "sph",
    "aiff",
    "au",
    "caf",
    "w64",
    "mp3",
    "ogg",
    "opus",
    "m4a",
    "webm",
]


def only_utterance(path):
    (only,) = hear(Files(str(path))).values()
    return only


def distance(found, wanted):
    """Return the largest difference, away from the ends, where filters and codecs ring."""
    return np.abs(found[: len(wanted)] - wanted)[1600:-1600].max()


@pytest.mark.parametrize(
    ("subtype", "tolerance"),
    [
        ("PCM_U8", 0.01),
        ("PCM_16", 1e-4),
        ("PCM_24", 1e-6),
        ("PCM_32", 1e-6),
        ("FLOAT", 0),
        ("DOUBLE", 0),
        ("ULAW", 0.02),
        ("ALAW", 0.02),
        ("IMA_ADPCM", 0.03),
        ("MS_ADPCM", 0.03),
        ("GSM610", 0.15),
    ],
)
def test_every_wav_encoding_has_the_same_scale(subtype, tolerance):
    assert (
        distance(only_utterance(write_audio("a.wav", subtype=subtype)).audio, tone()) <= tolerance
    )


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000, 96000])
def test_every_rate_is_resampled_in_step(rate):
    found = only_utterance(write_audio("a.wav", rate=rate, subtype="FLOAT")).audio
    assert len(found) == RATE
    assert distance(found, tone()) < 1e-4


def test_what_lies_above_the_new_nyquist_rate_does_not_fold_back():
    found = only_utterance(write_audio("a.wav", hertz=9000, rate=48000, subtype="FLOAT")).audio
    assert distance(found, np.zeros(RATE)) < 1e-4


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_is_decoded_in_step(suffix):
    found = only_utterance(write_audio(f"a.{suffix}", hertz=110))
    assert found.seconds == pytest.approx(1, abs=0.03)
    # An encoder's delay, left in, would put this pitch out of phase and the error above 0.4.
    assert np.std(found.audio[:15000] - tone(110)[:15000]) < 0.1


@pytest.mark.parametrize("suffix", ["wav", "sph", "mp3", "m4a", "webm"])
def test_each_row_gets_its_own_channel(suffix):
    file = write_audio(f"call.{suffix}", hertz=[300, 700]).name
    rows = [{"audio": file, "channel": channel} for channel in (0, "B", None)]
    left, right, both = hear(Manifest(str(write_text("m.jsonl", *rows)))).values()
    assert (left.pitch, right.pitch) == (300, 700)
    np.testing.assert_allclose(both.audio, (left.audio + right.audio) / 2, atol=1e-5)


def test_many_channels_are_mixed_down():
    pitches = [200, 300, 400, 500, 600, 700]
    assert (
        distance(only_utterance(write_audio("a.wav", pitches)).audio, tone(pitches).mean(1)) < 1e-4
    )


def test_the_content_decides_the_format_and_not_the_name():
    assert only_utterance(write_audio("a.mp3").rename("a.wav")).pitch == 440


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((suffix, {}) for suffix in SUFFIXES),
        ("wav", {"format": "RF64"}),
        ("wav", {"format": "WAVEX"}),
        ("wav", {"subtype": "GSM610"}),
        ("sph", {"subtype": "ULAW"}),
        ("mp3", {"write_xing": "0"}),
        ("m4a", {"movflags": "faststart"}),
    ],
)
def test_a_file_cut_to_half_its_bytes_is_reported(suffix, options):
    path = write_audio(f"a.{suffix}", seconds=6, **options)
    assert only_utterance(path).seconds == pytest.approx(6, abs=0.06)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 7])
    message = refusal(Files(path.name))
    assert "truncated" in message or "damaged" in message


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0])
def test_a_streamed_wav_is_whole(size):
    content = bytearray(write_audio("a.wav").read_bytes())
    content[4:8] = content[40:44] = struct.pack("<I", size)
    Path("a.wav").write_bytes(content)
    assert only_utterance("a.wav").seconds == 1


def test_a_streamed_flac_file_is_whole():
    content = bytearray(write_audio("a.flac").read_bytes())
    content[22:26] = bytes(4)
    Path("a.flac").write_bytes(content)
    assert only_utterance("a.flac").seconds == 1


def test_a_webm_file_as_browsers_record_it_states_no_length():
    assert only_utterance(write_audio("a.webm", live="1")).seconds == pytest.approx(1, abs=0.03)


def ape_tag():
    item = struct.pack("<II", 7, 0) + b"MP3GAIN_MINMAX\x00100,200"
    ends = [
        b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, flags)
        for flags in (0xA0000000, 0x80000000)
    ]
    return item.join(ends)


@pytest.mark.parametrize("tail", [b"TAG" + bytes(125), ape_tag(), bytes(300)], ids=len)
def test_tags_and_padding_after_an_mp3_are_no_damage(tail):
    path = write_audio("a.mp3")
    path.write_bytes(path.read_bytes() + tail)
    assert only_utterance(path).seconds == pytest.approx(1, abs=0.03)


def test_every_unusable_file_is_listed_with_its_row():
    Path("empty.wav").touch()
    Path("header.wav").write_bytes(write_audio("good.wav").read_bytes()[:44])
    soundfile.write("none.wav", np.zeros(0), RATE)
    soundfile.write("nan.wav", np.full(100, np.nan), RATE, "FLOAT")
    write_text("page.mp3", "<html>Not found</html>")
    write_text("list.m4a", "ffconcat version 1.0", "file good.wav")
    Path("folder.wav").mkdir()
    os.mkfifo("pipe.wav")
    reasons = {
        "gone.wav": "does not exist",
        "empty.wav": "is empty",
        "header.wav": "holds a header",
        "none.wav": "holds a header and no audio",
        "nan.wav": "holds NaN",
        "page.mp3": "is not audio",
        "list.m4a": "is not audio",
        "folder.wav": "is not a file",
        "pipe.wav": "is not a file",
    }
    write_text("m.jsonl", *({"audio": name} for name in [*reasons, "good.wav"]))
    message = refusal(Manifest("m.jsonl"))
    assert "9 of the corpus's 10 rows" in message
    for row, (name, reason) in enumerate(reasons.items(), 1):
        assert f"m.jsonl:{row}: {Path.cwd() / name} {reason}" in message


def test_shortened_mu_law_names_the_program_that_reads_it():
    Path("a.sph").write_bytes(
        b"NIST_1A\n   1024\nsample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n".ljust(2000)
    )
    assert "sph2pipe" in refusal(Files("a.sph"))


def test_a_file_beyond_the_limits_is_refused_from_its_header():
    soundfile.write("a.wav", np.zeros(400_000), 1)
    assert "111.1 hours at 1 Hz, beyond the limits" in refusal(Files("a.wav"))


@pytest.mark.parametrize("suffix", ["mp3", "m4a"])
def test_a_compressed_file_is_decoded_once_for_all_its_segments(suffix, monkeypatch):
    file = write_audio(f"a.{suffix}", hertz=130, seconds=4, rate=RATE).name
    whole = only_utterance(file).audio
    decoded, decode = [], files.decode_blocks
    monkeypatch.setattr(files, "decode_blocks", lambda *args: decoded.append(args) or decode(*args))
    rows = [{"audio": file, "offset": start / 4, "duration": 0.25} for start in range(16)]
    segments = hear(Manifest(str(write_text("m.jsonl", *rows)))).values()
    assert len(decoded) == 1
    np.testing.assert_array_equal(np.concatenate([s.audio for s in segments]), whole[: 4 * RATE])


def test_long_compressed_audio_is_kept_decoded_from_its_first_sample(monkeypatch, tmp_path):
    path = write_audio("a.mp3", seconds=10, rate=RATE)
    whole = only_utterance(path).audio
    monkeypatch.setattr(files, "_KEPT_BEYOND_S", 5)
    recording = files.inspect_file(path, tmp_path, shared=False)
    assert recording.seekable
    np.testing.assert_array_equal(read_samples(recording, 0, recording.frames, None), whole)
