"""Stretches that a transducer skipped: where they are, and their second try."""

import json
from dataclasses import replace

import pytest

from speecheval.decoding.hypothesis import Hypothesis
from speecheval.decoding.skips import fill_in, skipped_spans
from speecheval.decoding.vocabulary import Vocabulary
from speecheval.evaluation.recognizers import transducer
from tests.support.data import read_waveforms, write_corpus
from tests.support.families import run
from tests.support.standin.gpu import install
from tests.support.transducers import Upstream

VOCABULARY = Vocabulary(("▁a", "▁b", "<blk>"), 2)


def placed(token, frames, length):
    count = len(frames)
    return Hypothesis("", [token] * count, frames, [2] * count, [-token] * count, length)


@pytest.mark.parametrize(
    ("frames", "spans"),
    [
        ([10, 57, 104], []),
        ([10, 58, 104], [(15, 55)]),
        ([50, 60], [(0, 47), (65, 120)]),
        ([], []),
    ],
)
def test_four_seconds_clear_of_any_token_are_tried_again(frames, spans):
    assert skipped_spans(placed(0, frames, 120), 0.1) == spans


def test_the_second_tokens_go_in_at_their_times():
    found = fill_in(placed(0, [3, 90], 100), placed(1, [0, 20], 70), 9, VOCABULARY)
    assert found == Hypothesis(
        "a b b a", [0, 1, 1, 0], [3, 9, 29, 90], [2] * 4, [0, -1, -1, 0], 100
    )


@pytest.fixture
def skipping(monkeypatch):
    """Of audio over 10 s, the model keeps one token, on its first frame."""
    read = transducer.read_found

    def deaf(found, length, vocabulary):
        own = read(found, length, vocabulary)
        if length <= 125:
            return own
        first = own.tokens[:1]
        text = vocabulary.detokenize(first)
        return replace(own, text=text, tokens=first, frames=[0], durations=[1], scores=[0.0])

    monkeypatch.setattr(transducer, "read_found", deaf)
    monkeypatch.setattr(transducer, "find_pause", lambda waveform, rate: len(waveform))


@pytest.mark.parametrize(
    "words",
    [
        "runtime=torch",
        "runtime=onnx batch_size=2",
        "runtime=trt device=cuda batch_size=2 runtime.cuda_graph=true overlap=true",
    ],
)
def test_a_skipped_stretch_gets_the_text_that_it_has_alone(
    monkeypatch, skipping, tiny_tdt, tmp_path, words
):
    if "cuda" in words:
        install(monkeypatch)
    corpus, limit = write_corpus(tmp_path, (14.0,)), "padding.max_seconds=10.24"
    result = run(corpus, "model=hf", f"model.path={tiny_tdt}", limit, "padding.buckets=[]",
                 "padding.chunk_seconds=10.24", "timestamps=true", *words.split())  # fmt: skip
    audio, theirs = read_waveforms(corpus)["u0"], Upstream(tiny_tdt)
    skipped, last = (theirs.transcript(audio[a:b]) for a, b in [(6400, 163840), (163840, None)])
    assert len(skipped) > 20
    assert "".join((skipped + last).split()) in "".join(result.transcripts["u0"].split())
    starts = [
        w["start"] for w in json.loads((result.folder / "utterances.jsonl").read_text())["words"]
    ]
    assert starts == sorted(starts)


def test_an_utterance_that_is_not_chunked_keeps_the_models_own_text(skipping, tiny_tdt, tmp_path):
    corpus = write_corpus(tmp_path, (14.0,))
    result = run(corpus, "model=hf", f"model.path={tiny_tdt}")
    assert len(result.transcripts["u0"]) < 5
    assert len(Upstream(tiny_tdt).transcript(read_waveforms(corpus)["u0"][6400:])) > 20
