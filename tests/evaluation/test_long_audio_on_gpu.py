"""Long audio takes paths of its own, in which no tensor may be left on the wrong device."""

import pytest

import speecheval
from tests.support.data import write_corpus
from tests.support.standin.gpu import install
from tests.support.whisper import save_variant


def assert_same_on_cpu_and_gpu(monkeypatch, corpus, *overrides):
    overrides = [*overrides, "data=manifest", f"data.path={corpus}", "runtime=torch", "threads=1"]
    on_cpu = speecheval.evaluate([*overrides, "warmup=0", "device=cpu"])
    install(monkeypatch)
    on_gpu = speecheval.evaluate([*overrides, "warmup=0", "device=cuda", "overlap=true"])
    assert on_gpu.row["device"] == "cuda:0"
    assert on_gpu.transcripts == on_cpu.transcripts
    assert all(on_cpu.transcripts.values())


@pytest.mark.parametrize("model", ["tiny_parakeet", "tiny_tdt"])
def test_a_recording_that_is_cut(monkeypatch, request, tmp_path, model):
    corpus = write_corpus(tmp_path / "corpus", (9.0, 1.0))
    folder = request.getfixturevalue(model)
    cutting = ["padding.max_seconds=4", "timestamps=true", "batch_size=2"]
    assert_same_on_cpu_and_gpu(monkeypatch, corpus, "model=hf", f"model.path={folder}", *cutting)


@pytest.mark.parametrize("decoder", ["runtime", "transformers"])
def test_whispers_long_form_decoding(monkeypatch, tiny_whisper, tmp_path, decoder):
    corpus = write_corpus(tmp_path / "corpus", (31.0,))
    folder = save_variant(tiny_whisper, tmp_path / "whisper")
    model = ["model=whisper", f"model.path={folder}", f"model.decoder={decoder}"]
    assert_same_on_cpu_and_gpu(monkeypatch, corpus, *model)
