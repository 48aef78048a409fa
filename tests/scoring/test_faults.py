import json

import numpy as np
import pytest

import speecheval
from speecheval.scoring.analysis.faults import find_faults
from tests.support.data import RATE, babble


@pytest.mark.parametrize(
    ("hypothesis", "reference", "looped"),
    [
        ("so " + "thank you " * 5, "so thank you", True),
        ("a " * 10, None, True),
        ("a " * 9, None, False),
        ("one two three four " * 3, None, False),
        ("la " * 12, "la " * 11, False),
        ("la " * 40, "la " * 11, True),
        ("ありがとう" * 4, "ありがとう", True),
        ("", "", False),
    ],
)
def test_a_loop_is_a_long_repeat_that_the_reference_lacks(hypothesis, reference, looped):
    found = find_faults(
        hypothesis.split(), reference and reference.split(), truncated=False, is_silent=False
    )
    assert found == (["loop"] if looped else [])


def test_text_on_silence_by_the_reference_or_else_by_the_audio(tiny_whisper):
    quiet, loud = np.zeros(RATE, "float32"), babble(1)
    cases = {
        "empty": (loud, ""),
        "spoken": (loud, "a b"),
        "quiet": (quiet, None),
        "loud": (loud, None),
    }
    data = [
        speecheval.Utterance(k, audio, text, sample_rate=RATE) for k, (audio, text) in cases.items()
    ]
    overrides = ["model=whisper", f"model.path={tiny_whisper}", "device=cpu", "warmup=0"]
    result = speecheval.evaluate(overrides, data=data)
    rows = map(json.loads, (result.folder / "utterances.jsonl").read_text().splitlines())
    flagged = [each["id"] for each in rows if "text_on_silence" in each["faults"]]
    assert flagged == ["empty", "quiet"]
    assert result.row["text_on_silence"] == 2
