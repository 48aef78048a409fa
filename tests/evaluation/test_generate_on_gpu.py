"""Models that decode token by token, on the stand-in GPU."""

import json
import logging
import shutil
import sys
import time

import pytest
import transformers

from speecheval.architectures.generative.processors import Processor
from tests.support import generative
from tests.support.data import read_waveforms, write_corpus
from tests.support.engines import last_run
from tests.support.standin.gpu import install
from tests.support.whisper import save_variant


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus", (0.3, 0.4, 0.5, 0.6))


@pytest.fixture
def run(cli, corpus):
    data = ["data=manifest", f"data.path={corpus}", "threads=1"]
    return lambda folder, *overrides: cli(*overrides, f"model.path={folder}", *data)


def delay(monkeypatch, owner, name, seconds):
    method = getattr(owner, name)

    def delayed(*args, **kwargs):
        time.sleep(seconds)
        return method(*args, **kwargs)

    monkeypatch.setattr(owner, name, delayed)


def test_overlap_changes_no_transcript_and_leaves_the_summary_printed(
    monkeypatch, run, corpus, tmp_path
):
    transcribe = generative.save_generative(generative.moonshine, tmp_path / "model")
    wanted = {name: transcribe(audio) for name, audio in read_waveforms(corpus).items()}
    install(monkeypatch)
    # The upload thread starts on the next batch before `generate` does, and finishes during it.
    delay(monkeypatch, Processor, "inputs", 0.05)
    delay(monkeypatch, transformers.GenerationMixin, "generate", 0.1)
    stdout = sys.stdout
    outcome = run(tmp_path / "model", "model=hf", "runtime=torch", "overlap=true")
    row, transcripts = last_run(outcome)
    assert (row["device"], transcripts) == ("cuda:0", wanted)
    assert "WER" in outcome.out
    assert (sys.stdout, logging.root.manager.disable) == (stdout, logging.NOTSET)


@pytest.mark.parametrize("family", ["moonshine", "whisper"])
def test_a_checkpoint_with_a_static_cache_is_not_compiled(
    monkeypatch, run, tiny_whisper, tmp_path, family
):
    folder = tmp_path / "model"
    if family == "whisper":
        shutil.copytree(tiny_whisper, folder)
        model = ["model=whisper", "model.decoder=transformers"]
    else:
        generative.save_generative(generative.moonshine, folder)
        model = ["model=hf"]
    file = folder / "generation_config.json"
    settings = {"cache_implementation": "static", "_from_model_config": False}
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    # transformers compiles only on a GPU, unless this switch for its own tests is on.
    everywhere = transformers.CompileConfig()
    everywhere._compile_all_devices = True
    generate, compiled = transformers.GenerationMixin.generate, []

    def generate_as_on_a_gpu(self, *args, **kwargs):
        (kwargs.get("generation_config") or self.generation_config).compile_config = everywhere
        return generate(self, *args, **kwargs)

    def note_compiling(self, config):
        compiled.append(type(self).__name__)
        return self.__call__

    monkeypatch.setattr(transformers.GenerationMixin, "generate", generate_as_on_a_gpu)
    monkeypatch.setattr(transformers.PreTrainedModel, "get_compiled_call", note_compiling)
    last_run(run(folder, *model, "runtime=torch", "device=cpu"))
    assert not compiled


def test_rtx_compiles_nothing_when_an_utterance_leaves_whispers_batch(
    monkeypatch, cli, tiny, tiny_whisper, tmp_path
):
    folder = save_variant(tiny_whisper, tmp_path / "whisper")
    gpu = install(monkeypatch, "tensorrt_rtx", "1.7.1")
    model = ["model=whisper", f"model.path={folder}", "model.decoder=runtime"]
    last_run(cli(*model, *tiny[2:4], "runtime=trt", "batch_size=7", "warmup=0", "threads=1"))
    assert len({shapes["tokens"] for _, shapes in gpu.runs if "tokens" in shapes}) > 2
    assert {name for shapes in gpu.compiled for name in shapes} == {"input_features"}
