"""`merge_compounds` limits a reference's length, which is checked before any transcription."""

import pytest

import speecheval
from speecheval.errors import RequestError
from speecheval.scoring.alignment import align_words
from tests.support.corpora import write_audio, write_text


def test_a_long_group_is_refused_before_the_model_runs():
    rows = [
        {"audio": write_audio(f"{word}.wav").name, "text": f"{word} " * 5001, "call": "A"}
        for word in ("yes", "no")
    ]
    calls = []

    def transcribe(waveforms):
        calls.append(waveforms)
        return ["yes"] * len(waveforms)

    data = ["data=manifest", f"data.path={write_text('m.jsonl', *rows)}", "data.group_by=call"]
    with pytest.raises(RequestError, match="A has 10,002"):
        speecheval.evaluate([*data, "normalizer.merge_compounds=true"], model=transcribe)
    assert not calls


def test_an_accepted_reference_is_scored_against_a_longer_hypothesis(monkeypatch):
    monkeypatch.setattr("speecheval.scoring.alignment._MAX_MERGED_WORDS", 4)
    assert len(align_words(["a"] * 4, ["a"] * 5, merge_compounds=True)) == 5
    with pytest.raises(RequestError, match="one has 5"):
        align_words(["a"] * 5, ["a"] * 5, merge_compounds=True)
