"""Kaldi's own rules for channels and segments, such as those of its extract-segments."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from speecheval.corpus.readers.kaldi import Kaldi
from tests.support.corpora import hear, refusal, write_audio, write_text
from tests.support.data import RATE, babble

AUDIO = np.stack([babble(2, 0), babble(2, 1)], 1)


@settings(max_examples=25)
@given(st.integers(0, 190), st.just(-100) | st.integers(191, 280), st.sampled_from(["", 0, 1]))
def test_a_segment(start, end, channel):
    soundfile.write("a.wav", AUDIO, RATE, "FLOAT")
    write_text("wav.scp", "r a.wav")
    write_text("segments", f"u r {start / 100} {end / 100:g} {channel}")
    if end > 250:
        assert "past the end" in refusal(Kaldi("."))
    else:
        wanted = AUDIO[160 * start : 160 * end if end > 0 else None, channel or 0]
        assert hear(Kaldi("."))["u"].audio.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("a.wav", "the first channel is used"),
        ("sox a.wav -t wav -c 1 - |", "are mixed down"),
        ("sox a.wav -t wav - remix 1 |", None),
    ],
)
def test_what_is_done_with_two_channels_is_logged(line, told, caplog):
    write_audio("a.wav", [300, 700])
    write_text("wav.scp", f"r {line}")
    assert hear(Kaldi("."))["r"].pitch == 300 or told == "are mixed down"
    if told:
        assert told in caplog.text
    else:
        assert not caplog.text


def test_a_channel_that_a_command_has_already_dropped_is_refused():
    write_audio("a.wav", [300, 700])
    write_text("wav.scp", "r sox a.wav -t wav - remix 2 remix 1 |")
    assert "data.allow_commands" in refusal(Kaldi("."))
    write_text("wav.scp", "r sox a.wav -t wav - remix 1 |")
    write_text("segments", "u r 0 1 1")
    assert "its command gives one channel" in refusal(Kaldi("."))
