"""Whisper's default decoder against transformers' `generate`, and optimum's layout."""

import json
from pathlib import Path

import pytest

import speecheval
from speecheval.architectures.decoding import Beam
from speecheval.architectures.whisper.rules import unsupported_settings
from speecheval.errors import RequestError, UnsupportedError
from speecheval.evaluation.joining import join_texts
from speecheval.io.watched_files import WatchedFiles
from speecheval.loaders.hf.whisper import WhisperModel
from speecheval.loaders.onnx.loader import OnnxModel
from tests.support import families
from tests.support.data import babble, read_waveforms
from tests.support.families import load, run
from tests.support.networks import cpu_evaluator, plan_and_loader, transcribe
from tests.support.standin.gpu import install
from tests.support.whisper import by_transformers, save_like_optimum, save_variant


@pytest.fixture(scope="module")
def folder(tiny_whisper, tmp_path_factory):
    return save_variant(tiny_whisper, tmp_path_factory.mktemp("variant") / "whisper")


@pytest.fixture(scope="module")
def wanted(folder, tiny_corpus):
    texts = by_transformers(folder, read_waveforms(tiny_corpus))
    assert len(set(map(len, texts.values()))) > 2
    return texts


@pytest.fixture(scope="module")
def german(folder, tiny_corpus, wanted):
    texts = by_transformers(folder, read_waveforms(tiny_corpus), language="de")
    assert texts != wanted
    return texts


def named(folder):
    return ["model=whisper", f"model.path={folder}"]


def utterances(result):
    return [
        json.loads(line) for line in (result.folder / "utterances.jsonl").read_text().splitlines()
    ]


@pytest.mark.parametrize(
    "words",
    ["runtime=torch", "runtime=onnx batch_size=7 profile=true", "runtime=openvino batch_size=4"],
)
def test_transcripts_are_transformers_own(folder, tiny_corpus, wanted, words):
    result = run(tiny_corpus, *named(folder), *words.split())
    assert result.transcripts == wanted
    assert result.row["decoder"] == "greedy-attention"
    assert result.row["networks"] == "encoder=fp32 cross_attention=fp32 decoder=fp32"


def test_both_decoders_agree_on_languages_and_faults_and_are_different_jobs(
    cli, tiny, tiny_whisper, tmp_path
):
    folder = save_variant(tiny_whisper, tmp_path / "whisper", seed=0)
    words = [*tiny, *named(folder), "resume=true"]
    assert cli(*words, "model.decoder=transformers").status == 0
    assert cli(*words).status == 0
    theirs, ours = (
        [(each["detected_language"], each["faults"]) for each in utterances(result)]
        for result in speecheval.load_results()
    )
    assert ours == theirs
    assert {language for language, _ in ours} <= {"en", "de"}
    assert 0 < sum("length_limit" in faults for _, faults in ours) < len(ours)


@pytest.mark.parametrize(
    ("sizes", "generation", "options"),
    [
        ({"num_mel_bins": 128, "encoder_layers": 3, "decoder_layers": 2}, {}, {"language": "de"}),
        ({}, {"forced_decoder_ids": [[1, None], [2, 32]], "max_new_tokens": 9}, {}),
        ({}, {}, {"task": "translate", "language": "german"}),
        (
            {},
            {
                "is_multilingual": False,
                "lang_to_id": None,
                "task_to_id": None,
                "forced_decoder_ids": [[1, 34]],
            },
            {},
        ),
    ],
    ids=["turbo or distilled", "forced", "translating", "English-only"],
)
def test_each_configuration_in_short_and_long_form(
    tiny_whisper, tmp_path, sizes, generation, options
):
    own = save_variant(tiny_whisper, tmp_path / "whisper", sizes, **generation)
    short, long = {"short": babble(2.0, 0)}, {"long": babble(71.0, 1)}
    texts = by_transformers(own, short, **options)
    texts |= by_transformers(own, long, return_timestamps=True, **options)
    assert transcribe(load(WhisperModel(str(own), **options)), short | long) == texts
    assert all(texts.values())


@pytest.mark.parametrize(
    "words",
    [
        "runtime=onnx precision=int8",
        "runtime=torch precision=bf16",
    ],
)
def test_a_precision_covers_the_decoder_too(tiny_whisper, tmp_path, tiny_corpus, words):
    folder = save_variant(tiny_whisper, tmp_path / "whisper", {"encoder_layers": 2})
    result = run(tiny_corpus, *named(folder), *words.split(), "data.limit=2")
    assert f"decoder={words[-4:]}" in result.row["networks"]
    assert any(result.transcripts.values())


def test_an_export_runs_with_no_pytorch_weights(cli, folder, tiny_corpus, wanted, german):
    outcome = cli("export", *named(folder), "to=out")
    assert outcome.status == 0, outcome.err
    assert not list(Path("out").rglob("*.safetensors"))
    assert run(tiny_corpus, "model=onnx", "model.path=out", "batch_size=3").transcripts == wanted
    in_german = OnnxModel("out", language="de")
    assert in_german.takes_language()  # So a suite sets model.language.
    assert transcribe(load(in_german), read_waveforms(tiny_corpus), "onnx") == german
    audio = {"short": babble(2.0, 0)}
    prompted = transcribe(load(WhisperModel(str(folder), prompt="some names")), audio)
    assert transcribe(load(OnnxModel("out", prompt="some names")), audio, "onnx") == prompted
    config = Path("out/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"prompt": "some names"}))
    prompts = [load(OnnxModel("out", prompt=given)).decoder.prompt for given in (None, "")]
    assert prompts == ["some names", None]
    with pytest.raises(UnsupportedError, match="has no weights for that decoder"):
        load(OnnxModel("out")).resolve_decoding(Beam())
    with pytest.raises(RequestError, match=r"does not use model\.blank"):
        load(OnnxModel("out", blank=0))


def test_the_language_changes_without_loading_the_weights_again(folder, tiny_corpus, german):
    with cpu_evaluator(load(WhisperModel(str(folder))), batch_size=7) as evaluator:
        plan, read = plan_and_loader(evaluator, read_waveforms(tiny_corpus))
        with evaluator.opened() as before:
            evaluator.change_prompt(load(WhisperModel(str(folder), language="de")), WatchedFiles())
        records = evaluator.transcribe(dict(enumerate(plan.batches)), read, "")
        assert join_texts(records, evaluator.model) == german
        with evaluator.opened() as after:
            assert after is before


def test_optimums_layout(cli, tiny, folder, tiny_corpus, wanted, german, tmp_path):
    words = ["model=onnx", f"model.path={save_like_optimum(folder, tmp_path / 'optimum')}"]
    assert run(tiny_corpus, *words, "batch_size=4").transcripts == wanted
    assert run(tiny_corpus, *words, "model.language=de").transcripts == german
    (tmp_path / "optimum" / "decoder_with_past_model.onnx").unlink()
    cli(*tiny, *words).refused("automatic-speech-recognition-with-past")


def test_on_the_stand_in_finished_rows_leave_the_batch(monkeypatch, folder, tiny_corpus, wanted):
    gpu = install(monkeypatch)
    data = ["data=manifest", f"data.path={tiny_corpus}", "threads=1", "warmup=0"]
    result = speecheval.evaluate([*named(folder), *data, "runtime=trt", "batch_size=7"])
    assert result.transcripts == wanted
    steps = [shapes["past_keys_0"] for _, shapes in gpu.runs if "tokens" in shapes]
    assert {shape[2] for shape in steps} == {448}
    assert len({shape[0] for shape in steps}) > 2


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_its_graphs_build_under_tensorrt_rtx(cli, folder, tmp_path, precision):
    families.assert_builds_under_tensorrt_rtx(
        cli, tmp_path, *named(folder), f"precision={precision}"
    )
    assert {f.stem for f in tmp_path.glob("engine/*.engine")} == {
        "model",
        "cross_attention",
        "decoder",
    }


@pytest.mark.parametrize(
    ("generation", "words", "message"),
    [
        ({}, ["model.language=klingon"], "Unsupported language"),
        ({"is_multilingual": False}, ["model.task=translate"], "English-only"),
        ({"eos_token_id": None}, [], "lacks a setting"),
    ],
)
def test_what_it_cannot_follow_is_refused(
    cli, tiny, tiny_whisper, tmp_path, generation, words, message
):
    own = save_variant(tiny_whisper, tmp_path / "whisper", **generation)
    cli(*tiny, *named(own), *words).refused(message)


@pytest.mark.parametrize(
    "generation",
    [
        {"no_repeat_ngram_size": 1},
        {"repetition_penalty": 5.0},
        {"min_new_tokens": 20},
        {"watermarking_config": {"bias": 50.0}},
    ],
    ids=lambda generation: next(iter(generation)),
)
def test_a_setting_that_needs_transformers_runs_under_torch_and_is_refused_elsewhere(
    cli, tiny, tiny_whisper, tiny_corpus, tmp_path, wanted, generation
):
    own = save_variant(tiny_whisper, tmp_path / "whisper", **generation)
    result = run(tiny_corpus, *named(own), "runtime=torch", "batch_size=7")
    theirs = by_transformers(own, read_waveforms(tiny_corpus), batch_size=7)
    assert result.transcripts == theirs != wanted
    assert result.row["decoder"] == "transformers-greedy-fp32"
    (setting,) = generation
    for request in ([*tiny, "runtime=onnx"], [*tiny, "runtime=openvino"], ["export", "to=out"]):
        cli(*request, *named(own)).refused(setting, "Set model.decoder=transformers")
    assert not Path("out").exists()


def test_the_key_that_a_refusal_names_runs_the_checkpoint(tiny_whisper, tiny_corpus, tmp_path):
    own = save_variant(tiny_whisper, tmp_path / "whisper", no_repeat_ngram_size=1)
    words = ["runtime=onnx", "model.decoder=transformers", "batch_size=7"]
    result = run(tiny_corpus, *named(own), *words)
    assert result.transcripts == by_transformers(own, read_waveforms(tiny_corpus), batch_size=7)
    assert result.row["networks"] == "encoder=fp32"


@pytest.mark.parametrize(
    ("generation", "unsupported"),
    [
        ({"repetition_penalty": 1.0, "min_length": 0, "eos_token_id": [7], "num_beams": 5}, []),
        ({"guidance_scale": 2, "max_time": 1.5}, ["guidance_scale", "max_time"]),
        ({"no_speech_threshold": 0.0}, ["no_speech_threshold"]),
        ({"forced_bos_token_id": 0}, ["forced_bos_token_id"]),
        ({"eos_token_id": [7, 8]}, ["more than one eos_token_id"]),
        ({"_from_model_config": True}, []),
        ({"_from_model_config": True, "lang_to_id": {"<|en|>": 9}}, ["_from_model_config"]),
    ],
)
def test_only_settings_that_change_the_text_need_transformers(generation, unsupported):
    assert unsupported_settings(generation) == unsupported
