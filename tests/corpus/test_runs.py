"""Corpora from the command line."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from hydra.utils import get_class

import speecheval
from speecheval.corpus.audio.recording import RESAMPLER
from speecheval.corpus.opening import open_corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.readers.kaldi import Kaldi
from speecheval.corpus.readers.manifest import Manifest
from speecheval.corpus.readers.stm import Stm
from tests.support import level_model
from tests.support.cli import ROOT
from tests.support.corpora import data_hash, hear, write_text

# By folder: the layout, and how many utterances it has.
REAL = {
    "common_voice/en": ("commonvoice", 12),
    "common_voice/de": ("commonvoice", 4),
    "common_voice/ja": ("commonvoice", 4),
    "nemo_an4": ("manifest", 12),
    "ljspeech": ("manifest", 3),
    "lhotse": ("lhotse", 4),
    "kaldi_pipes": ("kaldi", 4),
    "kaldi_call": ("kaldi", 18),
    "stm_call": ("stm", 18),
}


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_bad_rows_are_refused_before_the_model_loads_or_else_recorded(cli):
    level_model.say("a.wav", "see his bees")
    mono, rate = soundfile.read("a.wav")
    soundfile.write("a.wav", np.stack([mono, mono], 1), rate, "FLOAT")
    rows = [{"audio": "a.wav", "text": "See a bee."}, "{", {"audio": "gone.wav", "text": "he"}]
    data = ["data=manifest", f"data.path={write_text('ep=3 (1).jsonl', *rows)}"]
    cli(*data, "model=onnx", "model.path=never_opened.onnx").refused(
        "(1).jsonl:2: not valid JSON", "(1).jsonl:3: ", "gone.wav does not exist"
    )
    result = speecheval.evaluate([*data, *level_model.as_graph(), "data.on_error=skip"])
    assert (result.row["utterances"], result.row["skipped"], result.wer) == (1, 2, 2 / 3)
    assert (result.row["mixed_down"], result.row["cut"]) == (1, 0)
    assert [each["id"] for each in json_lines(result.folder / "skipped.jsonl")] == [None, "gone"]
    assert json.loads((result.folder / "run.json").read_text())["resampler"] == RESAMPLER
    assert "hyp: see his bees" in (result.folder / "worst.txt").read_text()


def test_a_runs_own_utterances_are_a_manifest_of_the_same_data():
    level_model.say("a.wav", "see his bees")
    write_text("a.stm", "a A ann 0 0.32 see", "a A bo 0.32 0.96 his bees")
    first = speecheval.evaluate([*level_model.as_graph(), "data=stm", "data.path=."])
    stored = Manifest(str(first.folder / "utterances.jsonl"))
    assert (first.wer, first.row["data_hash"]) == (0, data_hash(stored))


def test_the_documented_layout_plugs_in_from_outside(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    page = (ROOT / "docs" / "data.md").read_text(encoding="utf-8")
    files = re.findall(r"```(?:python|yaml)\n# (mine/\S+)\n(.*?)```", page, re.DOTALL)
    assert [name for name, _ in files] == ["mine/labels.py", "mine/data/labels.yaml"]
    for name, content in files:
        write_text(name, content)
    write_text("interviews/ann.txt", "0.0\t0.32\tSee", "0.32\t0.96\this bees", "no times")
    level_model.say("interviews/ann.wav", "see his bees")
    (command,) = re.findall(r"^speecheval (--config-dir mine data=labels .*)", page, re.MULTILINE)
    run = [*command.split(), *level_model.as_graph()]
    cli(*run).refused("ann.txt:3: not `start end text`")
    result = speecheval.evaluate([*run, "data.on_error=skip"])
    assert result.transcripts == {"ann-1": "see", "ann-2": "his bees"}
    assert (result.wer, result.row["data"], result.row["skipped"]) == (0, "labels", 1)


@pytest.mark.parametrize("name", REAL)
def test_a_real_corpus_is_read_whole_from_its_layout_and_path(corpora, name):
    layout, utterances = REAL[name]
    config = yaml.safe_load((ROOT / "conf" / "data" / f"{layout}.yaml").read_text())
    reader = get_class(config["_target_"])(str(corpora / name))
    with open_corpus(reader, CorpusOptions()) as corpus:
        assert (len(corpus.clips), corpus.skipped) == (utterances, [])
        for clip in corpus.clips.values():
            assert clip.utterance.text.split()
            assert clip.load(16000, 0, clip.samples(16000)).any()


def test_each_side_of_the_real_call_is_its_speakers_own_recording(corpora):
    def by_turn(reader):
        turns = hear(reader).values()
        return sorted(turns, key=lambda each: (each.speaker, each.text, each.seconds))

    stereo, apart = (
        by_turn(Stm(str(corpora / "stm_call"))),
        by_turn(Kaldi(str(corpora / "kaldi_call"))),
    )
    assert {each.speaker for each in stereo} == {"agent", "caller"}
    for ours, own in zip(stereo, apart, strict=True):
        assert np.corrcoef(ours.audio, own.audio)[0, 1] > 0.99


@pytest.mark.slow
def test_real_speech_costs_little_when_it_is_chunked(published):
    published("facebook/wav2vec2-base-960h")
    rows = json_lines(ROOT / "data" / "sample" / "manifest.jsonl")
    clips = [soundfile.read(ROOT / "data" / "sample" / row["audio_filepath"])[0] for row in rows]
    soundfile.write("all.wav", np.concatenate(clips), 16000)
    Path("all.txt").write_text(" ".join(row["text"] for row in rows))
    windows = ["padding.chunk_seconds=12", "warmup=0"]
    result = speecheval.evaluate(["model=wav2vec2", "data=files", "data.path=all.wav", *windows])
    assert result.row["chunked"] == 1
    assert result.wer < 0.08
