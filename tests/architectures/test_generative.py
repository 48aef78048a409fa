"""transformers' other speech-to-text models through `model=hf`, against their own `generate`."""

import json
import shutil
from functools import cache

import pytest
import transformers

import speecheval
from speecheval.loaders.hf.loader import HfModel
from tests.support import generative
from tests.support.data import read_waveforms, write_corpus
from tests.support.families import run

WORDS = {
    "moonshine": [],
    "canary": ["model.language=de"],
    "granite_speech": ["model.prompt=Write it"],
    "qwen3_asr": ["model.language=de", "model.prompt=Names"],
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), (0.6, 1.3))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Return a function that saves each checkpoint once, and gives its folder and transcriber."""

    @cache
    def save(name):
        folder = tmp_path_factory.mktemp("generative") / name
        return folder, generative.save_generative(getattr(generative, name), folder)

    return save


def named(folder):
    return ["model=hf", f"model.path={folder}"]


@pytest.mark.parametrize("name", WORDS)
def test_transcripts_are_the_librarys_own(corpus, saved, name):
    folder, transcribe = saved(name)
    words = named(folder)
    wanted = {key: transcribe(audio) for key, audio in read_waveforms(corpus).items()}
    result = run(corpus, *words, *WORDS[name])
    assert all(wanted.values())
    assert result.transcripts == wanted
    row = result.row
    assert (row["decoder"], row["implementation"]) == ("transformers-generate", "stock")
    assert row["timed_apart"] == "features infer decode"
    assert min(row["features_s"], row["infer_s"], row["decode_s"]) > 0
    batched = run(corpus, *words, *WORDS[name], "batch_size=2")
    assert batched.transcripts["u1"] == wanted["u1"]
    assert run(corpus, *words, *WORDS[name], "resume=true").run_id == result.run_id


def test_a_precision_is_the_whole_models_and_reaches_the_report(cli, corpus, saved):
    words = named(saved("moonshine")[0])
    row = run(corpus, *words, "precision=bf16").row
    assert (row["precision"], row["length_limited"]) == ("bf16", 2)
    assert row["fault_errors"] == round(row["wer"] * row["ref_words"])
    assert "2 hit the length limit" in " ".join(cli("report").out.split())


@pytest.mark.parametrize(
    ("name", "word", "message"),
    [
        ("moonshine", "runtime=onnx", "only under runtime=torch"),
        ("moonshine", "model.language=en", "takes no language"),
        ("moonshine", "model.prompt=Hello", "takes no prompt"),
        ("moonshine", "timestamps=true", "needs a CTC model"),
        ("moonshine", "profile=true", "needs a network"),
        ("moonshine", "features=nemo", "its own features"),
        ("canary", "batch_size=1", "does not detect the language"),
    ],
)
def test_what_a_model_cannot_do_is_refused(corpus, saved, name, word, message):
    with pytest.raises(speecheval.RequestError, match=message):
        run(corpus, *named(saved(name)[0]), word)


def test_a_ctc_model_takes_no_prompt(cli, tiny):
    cli(*tiny, "model.prompt=Hello").refused("for a generative model")


def test_a_suite_gives_no_language_to_a_model_that_takes_none(saved):
    assert not HfModel(str(saved("moonshine")[0])).takes_language()


def test_a_suite_gives_its_languages_to_a_model_that_takes_one(cli, corpus, tmp_path, saved):
    sets = {
        code: {"layout": "manifest", "path": str(corpus), "language": code} for code in ("de", "en")
    }
    (tmp_path / "suite.yaml").write_text(json.dumps(sets))
    outcome = cli(*named(saved("canary")[0]), "suite=suite.yaml", "device=cpu", "threads=1")
    assert outcome.status == 0, outcome.err
    records = [json.loads((r.folder / "run.json").read_text()) for r in speecheval.load_results()]
    assert [each["config"]["model"]["language"] for each in records] == ["de", "en"]
    assert len({each["row"]["model_hash"] for each in records}) == 2


def test_a_missing_adapter_is_refused(corpus, tmp_path, saved):
    words = named(shutil.copytree(saved("granite_speech")[0], tmp_path / "granite_speech"))
    file = tmp_path / "granite_speech" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"has_lora_adapter": True}))
    with pytest.raises(speecheval.RequestError, match="LoRA adapter"):
        run(corpus, *words)


def test_audio_that_the_processor_would_cut_is_refused(tmp_path, monkeypatch, saved):
    words = named(saved("moonshine")[0])
    long = write_corpus(tmp_path / "long", (1.0, 7.0))
    assert run(long, *words).row["utterances"] == 2
    extractor = transformers.Wav2Vec2FeatureExtractor
    whole = extractor.__call__
    monkeypatch.setattr(
        extractor,
        "__call__",
        lambda *given, **keys: whole(*given, **keys | {"truncation": True, "max_length": 96000}),
    )
    with pytest.raises(speecheval.RequestError, match="would drop the end of u1"):
        run(long, *words)
