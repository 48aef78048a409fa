"""peft's adapters, for each family, compared with peft's own forward pass, which is unmerged."""

import json
import shutil
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

from speecheval.errors import RequestError, UnsupportedError
from speecheval.io.cache import content_digest
from speecheval.loaders.hf.loader import HfModel
from speecheval.loaders.hub import find_checkpoint
from tests.support import generative, models, transducers, whisper
from tests.support.data import read_waveforms, write_corpus
from tests.support.families import assert_matches, load, refusal, run
from tests.support.hub_cache import plant
from tests.support.hub_server import COMMITS, hub_server
from tests.support.matching import assert_model_matches
from tests.support.networks import transcribe

ATTENTION = ["q_proj", "v_proj"]


def lora(targets=ATTENTION, **options):
    return peft.LoraConfig(r=2, lora_alpha=8, target_modules=targets, **options)


def adapt(model, folder="adapter", config=None):
    """Put a seeded adapter into `model`, and save it as peft does after training."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(model, config or lora())
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += 0.1 * torch.randn_like(weight)
    adapted.eval().save_pretrained(folder, save_embedding_layers=False)
    return Path(folder)


def beside(base, adapter, folder="both"):
    shutil.copytree(base, folder)
    return Path(shutil.copytree(adapter, folder, dirs_exist_ok=True))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def transcripts(recognize, corpus):
    return {name: recognize(audio) for name, audio in read_waveforms(corpus).items()}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), (1.0, 1.7))


@pytest.fixture
def upstream(tiny_wav2vec2):
    """The small wav2vec2 with the LoRA that is saved in `adapter`."""
    upstream = models.Upstream(tiny_wav2vec2)
    adapt(upstream.model)
    return upstream


@pytest.mark.parametrize(
    "words",
    [
        "runtime=torch",
        "model.implementation=stock",
        pytest.param("runtime=onnx", marks=pytest.mark.slow),
        pytest.param("runtime=openvino", marks=pytest.mark.slow),
    ],
)
def test_a_ctc_model_gets_its_adapter_and_not_the_bases_cached_export(tiny_model, corpus, words):
    upstream = models.Upstream(tiny_model)
    adapt(upstream.model)
    base = run(corpus, "model=hf", f"model.path={tiny_model}", words)
    adapted = assert_matches(upstream, corpus, "model=hf", "model.path=adapter", words)
    assert adapted.transcripts != base.transcripts
    assert adapted.row["model_hash"] != base.row["model_hash"]


@pytest.mark.parametrize(
    "config",
    [
        lora(use_dora=True, use_rslora=True),
        lora(modules_to_save=["lm_head"], bias="all", task_type="CAUSAL_LM"),
        lora(init_lora_weights="pissa"),
        peft.AdaLoraConfig(target_modules=ATTENTION, total_step=1),
        peft.LoHaConfig(target_modules=ATTENTION),
        peft.LoKrConfig(target_modules=ATTENTION),
        peft.IA3Config(target_modules=ATTENTION, feedforward_modules=[]),
    ],
    ids=["dora", "head", "pissa", "adalora", "loha", "lokr", "ia3"],
)
def test_each_method_matches_peft(tiny_wav2vec2, corpus, config):
    upstream = models.Upstream(tiny_wav2vec2)
    upstream.model.prepare_inputs_for_generation = None  # peft's wrapper for CAUSAL_LM reads it.
    adapt(upstream.model, config=config)
    assert_model_matches(upstream, corpus, load(HfModel("adapter")))


@pytest.mark.parametrize("implementation", ["tuned", "stock"])
def test_a_transducer_gets_an_adapter_in_each_of_its_networks(tiny_tdt, corpus, implementation):
    upstream = transducers.Upstream(tiny_tdt)
    before = transcripts(upstream.transcript, corpus)
    adapt(upstream.model, config=lora([*ATTENTION, "decoder_projector", "head"]))
    model = load(HfModel("adapter", implementation=implementation))
    model = model.as_stock() if implementation == "stock" else model
    found = transcribe(model, read_waveforms(corpus))
    assert found == transcripts(upstream.transcript, corpus) != before


@pytest.mark.parametrize(
    "words",
    [
        "runtime=torch model.decoder=transformers",
        "runtime=torch model.decoder=runtime",
        pytest.param("runtime=onnx model.decoder=runtime", marks=pytest.mark.slow),
    ],
)
def test_whisper_gets_its_adapter_even_on_a_tied_layer(tiny_whisper, corpus, words):
    model = tf.WhisperForConditionalGeneration.from_pretrained(tiny_whisper)
    both = beside(tiny_whisper, adapt(model, config=lora([*ATTENTION, "proj_out"])))
    processor = tf.WhisperProcessor.from_pretrained(tiny_whisper)

    def by_peft(audio):
        inputs = processor(audio, sampling_rate=16000, return_tensors="pt")
        return " ".join(processor.decode(model.generate(**inputs)[0], True).split())

    found = run(corpus, "model=whisper", f"model.path={both}", *words.split()).transcripts
    assert found == transcripts(by_peft, corpus)
    assert found != whisper.by_transformers(tiny_whisper, read_waveforms(corpus))
    merged = find_checkpoint(str(both), None).load_weights(type(model), encoder_layers=0)
    assert torch.equal(merged.get_input_embeddings().weight, model.get_input_embeddings().weight)


@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["transformers", "runtime"])
def test_an_exported_whisper_keeps_its_adapter(cli, tiny_whisper, corpus, decoder):
    adapt(tf.WhisperForConditionalGeneration.from_pretrained(tiny_whisper))
    words = ["model=whisper", "model.path=adapter", f"model.decoder={decoder}"]
    wanted = run(corpus, *words).transcripts
    assert cli("export", *words, "to=graphs").status == 0
    shutil.rmtree("adapter")
    assert run(corpus, "model=onnx", "model.path=graphs").transcripts == wanted


@pytest.mark.parametrize("names", ["current", "published"])
def test_granite_speech_gets_its_adapter(corpus, names):
    generative.save_generative(generative.granite_speech, Path("base"))
    before = transcribe(load(HfModel("base", prompt="Write it")), read_waveforms(corpus))
    model = tf.AutoModelForSpeechSeq2Seq.from_pretrained("base")
    both = beside("base", adapt(model, config=lora(task_type="CAUSAL_LM")))
    edit(both / "config.json", has_lora_adapter=True)
    if names == "published":  # transformers has since moved its language model.
        weights = load_file("adapter/adapter_model.safetensors")
        old = {
            key.replace("model.language_model.", "language_model.model."): value
            for key, value in weights.items()
        }
        assert old.keys() != weights.keys()
        save_file(old, both / "adapter_model.safetensors")
    _, processor, prepare = generative.granite_speech()

    def by_peft(audio):
        inputs = prepare(audio)
        tokens = model.generate(**inputs, max_new_tokens=32 + 30 * len(audio) // 16000)[0]
        text = processor.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return " ".join(text.split())

    found = transcribe(load(HfModel(str(both), prompt="Write it")), read_waveforms(corpus))
    assert found == transcripts(by_peft, corpus) != before


def test_an_adapter_brings_a_head_and_a_vocabulary_to_a_pretrained_base(tiny_wav2vec2, corpus):
    config = tf.Wav2Vec2Config.from_pretrained(tiny_wav2vec2, vocab_size=5)
    tf.Wav2Vec2ForPreTraining.from_pretrained(tiny_wav2vec2, config=config).save_pretrained("base")
    upstream = models.Upstream(tiny_wav2vec2)
    adapter = adapt(upstream.model, config=lora(modules_to_save=["lm_head"]))
    edit(adapter / "adapter_config.json", base_model_name_or_path="base")
    upstream.tokenizer.save_pretrained(adapter)
    upstream.extractor.save_pretrained(adapter)
    assert "save the fine-tuned model's config.json" in refusal(HfModel("adapter"))
    upstream.model.config.save_pretrained(adapter)
    assert_model_matches(upstream, corpus, load(HfModel("adapter")))


def test_the_hash_follows_the_content_and_not_the_layout(tiny_wav2vec2, upstream):
    def digest(path, adapter=None):
        return find_checkpoint(str(path), None, adapter=adapter).digest

    both, base = beside(tiny_wav2vec2, "adapter"), digest(tiny_wav2vec2)
    files = [tiny_wav2vec2 / "model.safetensors", *sorted(tiny_wav2vec2.glob("*.json"))]
    assert base == content_digest(files) == digest(both, "none")
    seen = [base, digest("adapter")]
    assert seen[1] == digest(both) == digest(tiny_wav2vec2, "adapter")
    edit(both / "adapter_config.json", lora_alpha=1)
    seen.append(digest(both))
    weights = load_file("adapter/adapter_model.safetensors")
    save_file(
        {key: 2 * value for key, value in weights.items()}, both / "adapter_model.safetensors"
    )
    assert len({*seen, digest(both)}) == 4


def test_an_adapter_in_a_subfolder_must_be_chosen_or_declined(tiny_wav2vec2, upstream, corpus):
    shutil.copytree(tiny_wav2vec2, "model")
    shutil.copytree("adapter", "model/medical")
    assert "Set model.adapter=medical" in refusal(HfModel("model"))
    assert_matches(upstream, corpus, "model=hf", "model.path=model", "model.adapter=medical")
    plain = models.Upstream(tiny_wav2vec2)
    assert_model_matches(plain, corpus, load(HfModel("model", adapter="none")))


def test_an_adapter_saved_as_a_bin_is_applied_or_declined(tiny_wav2vec2, upstream, corpus):
    both = beside(tiny_wav2vec2, "adapter")
    torch.save(load_file("adapter/adapter_model.safetensors"), both / "adapter_model.bin")
    (both / "adapter_model.safetensors").unlink()
    config = both / "adapter_config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig")  # As Notepad saves it.
    assert_model_matches(upstream, corpus, load(HfModel("both")))
    plain = models.Upstream(tiny_wav2vec2)
    assert_model_matches(plain, corpus, load(HfModel("both", adapter="none")))


def files_of(folder, prefix=""):
    return {prefix + file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_an_adapter_and_its_base_come_from_the_hub(tiny_wav2vec2, upstream, corpus, monkeypatch):
    edit(Path("adapter/adapter_config.json"), base_model_name_or_path="org/base")
    with hub_server(monkeypatch, xet=False) as hub:
        plant(Path("hub"), "org/base", tiny_wav2vec2)
        hub.files = files_of("adapter")
        assert_model_matches(upstream, corpus, load(HfModel("org/adapter")))
        hub.asked.clear()
        checkpoint = find_checkpoint("org/adapter", None)
        assert (checkpoint.revision, hub.asked) == (COMMITS["main"], [])
        hub.files = files_of(tiny_wav2vec2) | files_of("adapter", "sub/")
        assert "Set model.adapter=sub" in refusal(HfModel("org/nested"))
        assert find_checkpoint("org/nested", None, adapter="sub").digest == checkpoint.digest


def test_a_download_that_stopped_after_the_adapter_is_completed(
    tiny_wav2vec2, upstream, monkeypatch
):
    from huggingface_hub import snapshot_download

    edit(Path("adapter/adapter_config.json"), base_model_name_or_path="/no/such/base")
    with hub_server(monkeypatch, xet=False) as hub:
        hub.files = files_of(beside(tiny_wav2vec2, "adapter"))
        snapshot_download("org/both", ignore_patterns="model.safetensors")
        assert find_checkpoint("org/both", None).digest == find_checkpoint("both", None).digest


def test_without_peft_the_run_is_refused_and_names_the_extra(upstream, monkeypatch):
    load(HfModel("adapter")).encoder.module()
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(UnsupportedError, match="needs the 'peft' extra"):
        load(HfModel("adapter"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "PROMPT_TUNING"}, "peft_type=PROMPT_TUNING"),
        ({"target_modules": ["q_proj"]}, "has no layer for 4 tensors"),
        ({"target_modules": [*ATTENTION, "k_proj"]}, "lacks 4 tensors"),
        ({"r": 3}, "size mismatch"),
        ({"alora_invocation_tokens": [1]}, "cannot apply"),
        ({"newer_scaling": 2}, "sets newer_scaling"),
        ({"base_model_name_or_path": "/another/machine"}, "Give the base as model.path"),
        ({"base_model_name_or_path": None}, "names no base"),
    ],
)
def test_an_adapter_that_cannot_be_applied_whole_is_refused(upstream, changes, message):
    edit(Path("adapter/adapter_config.json"), **changes)
    assert message in refusal(HfModel("adapter"))


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_a_lost_or_damaged_file_of_an_adapter_is_refused(tiny_wav2vec2, upstream, name):
    both = beside(tiny_wav2vec2, "adapter")
    (both / name).write_bytes(b"{ cut")
    with pytest.raises(RequestError, match="adapter"):
        find_checkpoint("both", None).load_weights("AutoModelForCTC")
    (both / name).unlink()
    assert f"lacks its {name}" in refusal(HfModel("both"))
