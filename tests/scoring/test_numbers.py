"""The share of the errors that come from digits against number words."""

import numpy as np
import pytest
import soundfile

from tests.support.cli import read_rows
from tests.support.corpora import write_text
from tests.support.scoring import score_pair


@pytest.mark.parametrize(
    ("words", "digits", "share"),
    [
        ("it costs twenty five dollars", "It costs $25.", 1),
        ("five million dollars in all", "$5 million in all", 1),
        ("the third of may nineteen ninety", "the 3rd of May 1990", 1),
        ("one thousand and two at ten thirty", "1,002 at 10:30", 1),
        ("three point five percent of one", "3.5% of 1", 1),
        ("five cats sat on the mat", "5 cats sat on the hat", 0.5),
        ("five cats", "6 cats", 0),
        ("5 cats", "6 cats", 0),
        ("twenty five cats sat on mat 7", "thirty six cats sat on mat 7", 0),
        ("no errors in 5", "no errors in 5", None),
    ],
)
def test_only_the_same_number_written_in_two_ways_counts(words, digits, share):
    for reference, hypothesis in ((words, digits), (digits, words)):
        assert score_pair(reference, hypothesis).number_error_share == share


@pytest.mark.parametrize(
    ("other_errors", "normalizer", "sentence"),
    [(1, "basic", "50% of the"), (1, "none", "50% of the"), (1, "whisper", ""), (30, "basic", "")],
)
def test_the_summary_gives_a_noticeable_share(cli, other_errors, normalizer, sentence):
    write_text("ref.txt", "u1 five cats", "u2" + " dog" * other_errors)
    write_text("hyp.txt", "u1 5 cats", "u2")
    done = cli("score", "ref=ref.txt", "hyp=hyp.txt", f"normalizer={normalizer}")
    summary = " ".join(done.out.split())
    assert sentence in summary
    assert ("normalizer=whisper writes both as digits" in summary) == bool(sentence)


def test_an_evaluation_gives_and_stores_the_share(cli, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_text("digits_model.py", "def hear(audio): return ['5 hats'] * len(audio)")
    soundfile.write("a.wav", 0.1 * np.sin(np.arange(16000)), 16000)
    write_text("m.jsonl", {"audio_filepath": "a.wav", "text": "five cats"})
    done = cli(
        "model=function", "model._target_=digits_model.hear", "data=manifest", "data.path=m.jsonl"
    )
    assert "50% of the word errors come from numbers" in done.out, done.err
    assert read_rows()[0]["number_error_share"] == "0.5"
