"""Silero's detector, on the sample corpus's speech."""

import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch

from speecheval.batching.plan import Chunk
from speecheval.batching.segments import Span
from speecheval.batching.shards import WHOLE, Shard
from speecheval.corpus import vad
from speecheval.corpus.vad import SpeechDetector
from tests.support.speech import RATE, record

# The second clip lies across the end of the first block, at 32.8 s.
PARTS = (6, "john-1", 23, "cori-7", 4, "ljspeech-2", 25)


def find_speech(samples, rate=RATE, shard=WHOLE, loaded=None, **options):
    def load(chunk):
        if loaded is not None:
            loaded.append(chunk)
        return samples[chunk.start : chunk.end]

    whole = Chunk("talk", 0, len(samples))
    return SpeechDetector(load, rate, 2, shard).find_speech([whole], **options)[whole]


def assert_finds_the_clips(speech, recording):
    unmatched = set(speech)
    for start_s, end_s, _ in recording.clips:
        inside = [s for s in speech if start_s - 0.3 < s.start_s and s.end_s < end_s + 0.3]
        assert sum(span.duration_s for span in inside) > 0.7 * (end_s - start_s)
        unmatched -= set(inside)
    assert not unmatched


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
def test_speech_is_found_at_its_times_at_any_rate(rate):
    recording = record(*PARTS)
    samples = soxr.resample(recording.samples, RATE, rate)
    assert_finds_the_clips(find_speech(samples, rate), recording)


def test_a_speaker_55_db_below_the_others_is_found():
    recording = record(*PARTS, gains_db={"cori-7": -55}, noise_db=-110)
    assert_finds_the_clips(find_speech(recording.samples), recording)


@pytest.mark.parametrize("noise_db", [-np.inf, -60, -15])
def test_silence_and_steady_noise_hold_no_speech(noise_db):
    assert find_speech(record(5, noise_db=noise_db).samples) == []


@pytest.mark.parametrize(
    ("probability", "level", "is_speech"), [(0.3, 0.9, True), (0.3, 0.5, False), (0.05, 1, False)]
)
def test_a_pause_as_loud_as_speech_may_hide_speech(monkeypatch, probability, level, is_speech):
    class Unsure:
        def audio_forward(self, waveform):
            return np.repeat([1, probability, 1], 125)

    monkeypatch.setattr(vad, "_load_model", Unsure)
    samples = np.random.default_rng(0).normal(size=12 * RATE) * np.repeat([1, level, 1], 4 * RATE)
    certain = [Span(0, 4), Span(8, 12)]
    assert find_speech(samples, only_certain=True) == certain
    assert find_speech(samples) == (sorted([*certain, Span(4, 8)]) if is_speech else certain)


@pytest.mark.parametrize(
    ("probability", "level", "background", "is_speech"),
    [
        pytest.param(0.97, 0.9, 0.5, True, id="as loud as the speaker"),
        pytest.param(0.97, 0.3, 0.2, False, id="in a crowd"),
        pytest.param(0.97, 0.1, 0.02, True, id="distant"),
        pytest.param(0.6, 0.1, 0, True, id="quiet, on a silent line"),
    ],
)
def test_a_doubtful_voice_counts_unless_it_is_in_the_background(
    monkeypatch, probability, level, background, is_speech
):
    class Doubtful:
        def audio_forward(self, waveform):
            return np.repeat([1, 0, probability, 0], 125)

    monkeypatch.setattr(vad, "_load_model", Doubtful)
    levels = np.repeat([1, background, level, background], 4 * RATE)
    speech = find_speech(np.random.default_rng(0).normal(size=len(levels)) * levels)
    assert speech == ([Span(0, 4), Span(8, 12)] if is_speech else [Span(0, 4)])


def test_every_phrase_of_a_telephone_call_is_found(corpora):
    samples, rate = soundfile.read(next(corpora.glob("stm_call/*.sph")), dtype="float32")
    lines = next(corpora.glob("stm_call/*.stm")).read_text().splitlines()
    phrases = [line.split() for line in lines if not line.startswith(";;")]
    agent = [(float(each[3]), float(each[4])) for each in phrases if each[1] == "B"]
    speech = find_speech(samples[:, 1], rate)
    assert len(agent) == 7
    for start_s, end_s in agent:
        found_s = sum(max(0, min(end_s, s.end_s) - max(start_s, s.start_s)) for s in speech)
        assert found_s > 0.7 * (end_s - start_s)


def test_shards_scan_each_block_once_and_find_the_same_speech(tmp_path):
    samples, loaded = record(*PARTS).samples, []
    for index in (1, 0):
        shard = Shard(index, 2, shared_folder=tmp_path)
        assert find_speech(samples, shard=shard, loaded=loaded) == find_speech(samples)
    assert len(loaded) == len(set(loaded)) == 3


def test_importing_silero_leaves_torch_its_threads(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "silero_vad"]:
        monkeypatch.delitem(sys.modules, name)
    settings = [3]
    monkeypatch.setattr(torch, "get_num_threads", lambda: settings[-1])
    monkeypatch.setattr(torch, "set_num_threads", settings.append)
    vad._import_silero.__wrapped__()
    assert settings[-1] == 3
