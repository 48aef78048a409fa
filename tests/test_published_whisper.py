"""Whisper's decoder under the runtime, on published weights, against transformers' `generate`."""

from functools import cache

import numpy as np
import pytest
import soundfile

import speecheval
from speecheval.corpus.opening import CorpusOptions, open_corpus
from speecheval.corpus.readers.files import Files
from tests.support.data import RATE
from tests.support.whisper import by_transformers

pytestmark = [
    pytest.mark.weights,
    pytest.mark.parametrize("name", ["openai/whisper-tiny", "openai/whisper-base"]),
]


def waveforms_in(folder):
    with open_corpus(Files(str(folder)), CorpusOptions()) as corpus:
        return {name: clip.load(RATE, 0, clip.samples(RATE)) for name, clip in corpus.clips.items()}


@cache
def theirs(model, audio, **options):
    return by_transformers(model, waveforms_in(audio), **options)


def ours(name, audio, *words):
    return speecheval.evaluate(
        [
            "model=whisper",
            f"model.path={name}",
            "device=cpu",
            "warmup=0",
            "data=files",
            f"data.path={audio}",
            *words,
        ]
    )


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_english(published, librispeech, name, runtime, size):
    wanted = theirs(published(name), librispeech, batch_size=8)
    assert len(wanted) == 120
    assert ours(name, librispeech, f"runtime={runtime}", f"batch_size={size}").transcripts == wanted


@pytest.mark.parametrize("language", ["de", "ja"])
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_other_languages(published, corpora, name, runtime, language):
    clips = corpora / "common_voice" / language / "clips"
    wanted, result = theirs(published(name), clips), ours(name, clips, f"runtime={runtime}")
    assert result.transcripts == wanted
    assert f'"{language}"' in (result.folder / "utterances.jsonl").read_text()


@pytest.fixture(scope="module")
def five_minutes(librispeech, tmp_path_factory):
    joined = np.concatenate(list(waveforms_in(librispeech).values()))
    soundfile.write(file := tmp_path_factory.mktemp("long") / "a.flac", joined[: 300 * RATE], RATE)
    return file


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_five_minutes(published, five_minutes, name, runtime):
    wanted = theirs(published(name), five_minutes, return_timestamps=True)
    assert len(wanted["a"].split()) > 600
    assert ours(name, five_minutes, f"runtime={runtime}").transcripts == wanted
