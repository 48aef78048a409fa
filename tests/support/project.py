"""A user's project folder, with corpora and a function whose weights are its number of errors."""

import json
import os
from pathlib import Path

from tests.support.data import write_corpus

WORDS = 200  # In each reference.
DURATIONS_S = (0.1, 0.2, 0.3)


class Killed(BaseException):
    """Ends a job as a kill does: nothing that speecheval catches, and so nothing is stored."""


def load(weights, note=None, language=None):
    """Build the model. $FATE, such as `killed loading`, makes it misbehave."""
    _meet_fate("loading")
    errors = int(Path(weights).read_text())

    def transcribe(waveforms):
        if len(waveforms[0]) < 16000 * DURATIONS_S[1]:  # The shortest utterance runs last.
            _meet_fate("running")
        return ["oops " * errors + "word " * (WORDS - errors)] * len(waveforms)

    return transcribe


def _meet_fate(stage):
    how, _, when = os.environ.get("FATE", "").partition(" ")
    if when == stage:
        if how == "exits":
            os._exit(9)
        raise {"killed": Killed, "stopped": KeyboardInterrupt, "fails": ValueError}[how]


def write_test_set(name, *, unreadable=0, **columns):
    """Write a corpus in the folder `name`. Its last `unreadable` rows name no file."""
    manifest = Path(name, "manifest.jsonl")
    if not manifest.exists():
        write_corpus(Path(name), DURATIONS_S)
    rows = [
        {"id": f"{name}{i}", "audio_filepath": f"u{i}.wav", "text": "word " * WORDS, **columns}
        for i in range(len(DURATIONS_S))
    ]
    for row in rows[len(rows) - unreadable :]:
        row["audio_filepath"] = "gone.wav"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))


def set_errors(system, errors):
    Path(f"{system}.weights").write_text(str(errors))


def model(system):
    target = f"model._target_={__name__}.load"
    return ["model=function", target, f"+model.weights={system}.weights", "warmup=0"]


def data(test_set):
    return ["data=manifest", f"data.path={test_set}/manifest.jsonl", f"data.test_set={test_set}"]
