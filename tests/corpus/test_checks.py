import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from speecheval.corpus import opening
from speecheval.corpus.opening import open_corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Utterance
from speecheval.errors import RequestError, SpeechevalError
from tests.support.corpora import RATE, hear, refusal, tone, write_audio


@dataclass
class Listed:
    entries: list

    def read(self):
        return self.entries


@pytest.fixture
def ramp():
    """Three seconds in which each sample says where it lies."""
    soundfile.write("ramp.wav", np.arange(3 * RATE) / 2**16, RATE, "FLOAT")
    return "ramp.wav"


@pytest.mark.parametrize(
    ("offset_s", "duration_s", "first", "samples"),
    [
        (2.01, 0.5, 32160, 8000),
        (0, 2.01, 0, 32160),
        (2.5, None, 40000, 8000),
        (2.5, 0.504, 40000, 8000),
        (None, 2.96, 0, 48000),
        (None, 3.04, 0, 48000),
    ],
)
def test_a_segment_is_rounded_to_samples(ramp, offset_s, duration_s, first, samples):
    found = hear(Listed([Utterance("a", ramp, None, offset_s, duration_s)]))["a"].audio
    np.testing.assert_array_equal(found * 2**16, np.arange(first, first + samples))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"offset_s": 2.5, "duration_s": 1}, "ends at 3.5 s, past the end"),
        ({"offset_s": 5}, "starts at 5 s, past the end"),
        ({"duration_s": 4}, "ends at 4 s"),
        ({"offset_s": -1}, "cannot be negative"),
        ({"channel": 1}, "channel 1"),
        ({"text": "\ud800"}, "not valid Unicode"),
        ({"text": "a" * 5_000_001}, "5,000,000"),
    ],
    ids=range(7),
)
def test_a_row_that_cannot_be_read_is_reported(ramp, fields, reason):
    message = refusal(Listed([Utterance("a", ramp, origin="list:7", **fields)]))
    assert "list:7: " in message
    assert reason in message


def test_a_duration_shorter_than_its_file_is_not_obeyed_in_silence(ramp, caplog):
    assert hear(Listed([Utterance("a", ramp, duration_s=1)]))["a"].seconds == 1
    assert "shorter than their file" in caplog.text


def test_a_segment_of_no_length_is_kept(ramp):
    assert hear(Listed([Utterance("a", ramp, "yes", 1, 0)]))["a"].seconds == 0


def test_skipping_keeps_the_good_rows_and_the_reason_for_each_other(ramp):
    reader = Listed(
        [
            Utterance("a", ramp, "one", origin="m:1"),
            Utterance("a", ramp, "two", origin="m:2"),
            Utterance("b", "gone.wav", "three", origin="m:3"),
            Utterance("c", ramp, None, origin="m:4"),
            Utterance("d", ramp, "IGNORE_TIME_SEGMENT_IN_SCORING", origin="m:5"),
            Utterance("e", ramp, "[noise]", origin="m:6"),
        ]
    )
    assert "data.on_error=skip" in refusal(reader)
    with open_corpus(reader, CorpusOptions(on_error="skip")) as corpus:
        assert list(corpus.clips) == ["a", "c", "e"]
        assert [(each.id, each.reason) for each in corpus.skipped] == [
            ("a", "the id a is used twice, first at m:1"),
            ("b", f"{Path.cwd()}/gone.wav does not exist"),
            ("d", "its reference says to ignore it in scoring"),
        ]


def test_a_corpus_of_no_utterances_is_an_error():
    assert "no utterances" in refusal(Listed([]))
    assert "does not exist" in refusal(Listed([Utterance("a", "gone.wav")]), on_error="skip")


def test_the_limit_takes_the_first_rows_and_checks_no_others(ramp):
    assert list(hear(Listed([Utterance(7, ramp), Utterance(8, "gone.wav")]), limit=1)) == ["7"]
    with pytest.raises(RequestError, match="at least 1"):
        CorpusOptions(limit=0)


def test_too_many_utterances_are_refused_before_any_audio_is_opened(monkeypatch):
    monkeypatch.setattr(opening, "MAX_UTTERANCES", 3)
    endless = (Utterance(str(index), "gone.wav") for index in range(10**12))
    assert "limit of 3 utterances" in refusal(Listed(endless))


def test_the_digest_follows_content_and_not_place():
    def digest(*fields, **more):
        with open_corpus(Listed([Utterance(*fields, **more)]), CorpusOptions()) as corpus:
            return corpus.digest

    shutil.copy(write_audio("a.wav", [300, 700]), "copy.wav")
    write_audio("other.wav", [300, 800])
    assert digest("a", "a.wav", "yes") == digest("a", "copy.wav", "yes")
    kinds = [
        digest("a", "a.wav", "yes"),
        digest("b", "a.wav", "yes"),
        digest("a", "other.wav", "yes"),
        digest("a", "a.wav", "no"),
        digest("a", "a.wav", "yes", 0.5),
        digest("a", "a.wav", "yes", channel=0),
    ]
    assert len(set(kinds)) == len(kinds)


def test_decoded_copies_are_deleted_afterwards():
    path = write_audio("a.mp3")
    with open_corpus(Listed([Utterance(n, path) for n in "ab"]), CorpusOptions()) as corpus:
        copy = corpus.clips["a"].recording.source
        assert copy.exists()
    assert not copy.exists()
    assert path.exists()


def test_audio_that_changes_during_the_run_fails_it(ramp):
    with open_corpus(Listed([Utterance("a", ramp)]), CorpusOptions()) as corpus:
        write_audio(ramp, seconds=1)
        with pytest.raises(SpeechevalError, match="has changed"):
            corpus.clips["a"].load(RATE, 0, 3 * RATE)


@given(st.sampled_from([8000, 16000, 22050, 44100]), st.integers(0, 8000), st.integers(2000, 8000))
def test_a_chunk_is_that_part_of_the_whole(rate, start, samples):
    path = write_audio("a.wav", 130, rate=rate, subtype="FLOAT")
    with open_corpus(Listed([Utterance("a", path)]), CorpusOptions()) as corpus:
        window = corpus.clips["a"].load(RATE, start, samples)
    assert len(window) == samples
    # A window begins on a sample of the file, so it may lie up to one such sample early.
    one_sample = 0.5 * 2 * np.pi * 130 / rate
    assert np.abs(window - tone(130)[start : start + samples])[500:-500].max() < one_sample
