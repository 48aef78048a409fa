"""Whole runs, on a network whose right transcript is known."""

import json
import random

import pytest

import speecheval
from tests.support import level_model
from tests.support.cli import read_rows

FILES = ["data=files", "data.path=*.wav"]
MODELS = {
    "torch": level_model.as_module,
    "onnx": level_model.as_graph,
    "static": lambda: [*level_model.as_graph("2, 96000"), f"model.subsampling={level_model.HOP}"],
}


@pytest.mark.parametrize("model", MODELS)
def test_ten_minutes_are_transcribed_whole_and_padding_not_at_all(model):
    words = random.Random(0).choices(["see", "a", "his", "bees", "hisses"], k=1750)
    said = {"long": " ".join(words), "short": "hi"}
    for name, text in said.items():
        level_model.say(f"{name}.wav", text)
    result = speecheval.evaluate([*MODELS[model](), *FILES, "batch_size=2"])
    assert result.transcripts == said
    assert (result.row["chunked"], result.row["cut"], result.wer) == (1, 0, None)
    assert result.row["audio_s"] > 600
    assert json.loads((result.folder / "run.json").read_text())["chunked"] == ["long"]


def test_long_audio_is_refused_or_cut_only_when_asked(cli):
    level_model.say("long.wav", "see his bees")
    run = [*level_model.as_graph(), *FILES, "padding.max_seconds=0.64"]
    cli(*run, "padding.overflow=error").refused("limit of 0.64 s", "long: 0.96 s")
    done = cli(*run, "padding.overflow=cut")
    assert "long  see his\n" in done.out
    assert "Cutting 1" in done.err
    assert [read_rows()[0][key] for key in ("cut", "chunked", "audio_s")] == ["1", "0", "0.64"]


def test_a_budget_shapes_the_batches_and_not_the_transcripts():
    said = {"a": "see his bees", "b": "hi", "c": "he", "d": "is"}
    for name, text in said.items():
        level_model.say(f"{name}.wav", text)
    budget = ["batch_size=8", "padding.batch_seconds=1"]
    result = speecheval.evaluate([*level_model.as_graph(), *FILES, *budget])
    assert result.transcripts == said
    assert [row["rows"] for row in read_rows(result.folder / "batches.csv")] == ["1", "3"]


def test_nan_logits_fail_the_run_and_name_the_utterance(cli):
    level_model.say("fine.wav", "hi")
    level_model.say("spoilt.wav", "hi!")
    done = cli(*level_model.as_module(), *FILES, "batch_size=2")
    assert done.status == 1
    assert "NaN or infinite values for spoilt." in done.err
    assert read_rows()[0]["status"] == "failed"
