"""The user chooses among tracks and channels, and samples must be in range."""

import json

import numpy as np
import pytest
import soundfile

import speecheval
from speecheval.corpus.readers.files import Files
from speecheval.corpus.readers.kaldi import Kaldi
from speecheval.corpus.readers.manifest import Manifest
from speecheval.corpus.readers.memory import InMemory
from speecheval.corpus.utterance import Utterance
from tests.support.corpora import (
    RATE,
    data_hash,
    encode,
    hear,
    pitch,
    refusal,
    tone,
    write_audio,
    write_text,
)


def two_tracks(path="a.mp4", codec="aac"):
    encode(path, [tone(300), tone(700)], rate=RATE, codec=codec)
    return path


@pytest.mark.parametrize(
    ("path", "codec"),
    [("a.mp4", "aac"), ("a.webm", "libopus"), ("a.mka", "flac"), ("a.ogg", "libopus")],
)
def test_one_of_several_tracks_must_be_chosen(path, codec):
    reader = Files(two_tracks(path, codec))
    message = refusal(reader)
    assert "has 2 audio tracks (0: " in message
    assert "data.track=N" in message
    assert [hear(reader, track=track)["a"].pitch for track in (0, 1)] == [300, 700]
    assert "no track 2" in refusal(reader, track=2)


def test_each_row_can_name_its_track():
    rows = [{"audio": two_tracks(), "audio_track": track} for track in (1, 0)]
    found = hear(Manifest(str(write_text("m.jsonl", *rows))))
    assert [each.pitch for each in found.values()] == [700, 300]
    assert "its track must" in refusal(
        Manifest(str(write_text("m.csv", "audio,audio_track", "a.mp4,en")))
    )
    assert "no track 1" in refusal(Files(str(write_audio("b.wav"))), track=1)


def test_the_track_is_part_of_the_data_and_is_stored():
    path = two_tracks()
    result = speecheval.evaluate(
        ["data=files", f"data.path={path}", "data.track=1"],
        model=lambda audio: [f"{pitch(each):g}" for each in audio],
    )
    assert result.transcripts == {"a": "700"}
    assert result.row["data_hash"] == data_hash(Files(path), track=1)
    assert result.row["data_hash"] != data_hash(Files(path), track=0)
    stored = result.folder / "utterances.jsonl"
    assert json.loads(stored.read_text())["audio_track"] == 1
    assert hear(Manifest(str(stored)))["a"].pitch == 700


def test_a_channel_can_be_chosen_for_the_rows_that_name_none(caplog):
    write_audio("a.wav", [300, 700])
    rows = [{"id": "open", "audio": "a.wav"}, {"id": "named", "audio": "a.wav", "channel": 0}]
    found = hear(Manifest(str(write_text("m.jsonl", *rows))), channel="right")
    assert [each.pitch for each in found.values()] == [700, 300]
    write_text("wav.scp", "r a.wav")
    assert hear(Kaldi("."), channel="1")["r"].pitch == 700
    assert not caplog.text
    assert "asks for channel 1" in refusal(Files(str(write_audio("mono.wav"))), channel="1")
    assert "data.channel=both must be" in refusal(Files("a.wav"), channel="both")


@pytest.mark.parametrize("column", ["side", "channel_id", "chan", "channel_selector"])
def test_a_channel_under_another_name_is_not_passed_over(column):
    write_audio("a.wav", [300, 700])
    write_text("m.csv", f"audio,{column}", "a.wav,1")
    assert f"data.columns.channel={column}" in refusal(Manifest("m.csv"))
    assert hear(Manifest("m.csv", {"channel": column}))["a"].pitch == 700
    mixed = hear(Manifest("m.csv", {"channel": ""}))["a"].audio
    np.testing.assert_allclose(mixed, tone([300, 700]).mean(1), atol=1e-4)
    write_audio("a.wav", 300)
    assert hear(Manifest("m.csv"))["a"].pitch == 300


@pytest.mark.parametrize("scale", [127, 2**15, 2**31])
@pytest.mark.parametrize(
    ("name", "subtype"), [("a.wav", "FLOAT"), ("a.aiff", "DOUBLE"), ("a.mka", None)]
)
def test_floats_on_the_scale_of_integers_are_refused(name, subtype, scale):
    audio = np.concatenate([tone(seconds=5), scale * tone()])
    if subtype:
        soundfile.write(name, audio, RATE, subtype)
    else:
        encode(name, [audio], rate=RATE, codec="pcm_f32le")
    assert "where floats lie between -1 and 1" in refusal(Files(name))


def test_audio_a_little_over_full_scale_is_kept():
    soundfile.write("a.wav", 3 * tone(), RATE, "FLOAT")
    np.testing.assert_array_equal(hear(Files("a.wav"))["a"].audio, 3 * tone())


def hiss(seconds=2):
    return np.random.default_rng(0).normal(0, 0.02, seconds * RATE).astype("float32")


VOICE = tone(300, 2)
CANCELLING = {
    "opposite": [VOICE, -VOICE],
    "unequal": [VOICE, -0.8 * VOICE],
    "noisy": [VOICE + hiss(), -VOICE],
    "offset": [VOICE + 0.4, 0.4 - VOICE],
    "in part": [VOICE, np.concatenate([VOICE[:RATE], -VOICE[RATE:]])],
    "four": [VOICE, VOICE, -VOICE, -VOICE],
}


@pytest.mark.parametrize("name", CANCELLING)
def test_channels_that_cancel_are_not_mixed_down(name):
    audio = np.stack(CANCELLING[name], 1)
    soundfile.write("a.flac", audio, RATE)
    in_memory = InMemory([Utterance("a", audio, sample_rate=RATE)], {})
    for reader in (Files("a.flac"), in_memory):
        assert "cancel when they are mixed down" in refusal(reader)
        assert np.std(hear(reader, channel="0")["a"].audio) == pytest.approx(0.354, abs=0.01)


def test_channels_cancel_in_lossy_formats_and_segment_by_segment():
    encode("a.m4a", [np.stack(CANCELLING["in part"], 1)], rate=RATE, codec="aac")
    write_text("m.csv", "id,audio,start,end", "early,a.m4a,0,0.7", "late,a.m4a,1.3,2")
    assert list(hear(Manifest("m.csv"), on_error="skip")) == ["early"]


@pytest.mark.parametrize("other", [VOICE, 0 * VOICE, tone(700, 2), hiss()], ids=range(4))
def test_other_channels_are_mixed_down(other):
    hum = 0.01 * tone(50, 2)
    audio = np.concatenate([np.stack([VOICE, other], 1), np.stack([hum, -hum], 1)])
    soundfile.write("a.wav", audio, RATE, "FLOAT")
    np.testing.assert_allclose(hear(Files("a.wav"))["a"].audio, audio.mean(1))


def test_digital_silence_does_not_cancel():
    soundfile.write("a.wav", np.zeros((RATE, 2)), RATE)
    assert hear(Files("a.wav"))["a"].seconds == 1


def test_a_folders_other_media_is_taken_or_named(caplog):
    write_audio("a.wav")
    for name in ("a.mka", "b.mka", "c.mka"):
        encode(name, [tone()], rate=RATE, codec="flac")
    write_text("b.txt", "yes")
    assert list(hear(Files("."))) == ["a", "b"]
    assert "Leaving out 1 file" in caplog.text
    assert "c.mka" in caplog.text
