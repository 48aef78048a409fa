"""No weights in a checkpoint are left out in silence, and copies in other formats are harmless."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from speecheval.loaders.hf.loader import HfModel
from speecheval.loaders.hf.whisper import WhisperModel
from speecheval.loaders.hub import find_checkpoint
from speecheval.loaders.onnx.loader import OnnxModel
from tests.support.families import load, refusal, stock_export
from tests.support.hub_server import hub_server
from tests.support.transducers import set_metadata


@pytest.fixture
def folder(tiny_wav2vec2):
    return Path(shutil.copytree(tiny_wav2vec2, "model"))


@pytest.fixture
def weights(tiny_wav2vec2):
    return load_file(tiny_wav2vec2 / "model.safetensors")


def save(weights, path):
    path.parent.mkdir(exist_ok=True)
    (save_file if path.suffix == ".safetensors" else torch.save)(weights, path)


def test_copies_and_a_trainers_state_change_nothing(folder, weights, caplog):
    before = find_checkpoint("model", None).digest
    save(weights, folder / "pytorch_model.bin")
    for name, dtype in [("fp16", torch.float16), ("bf16", torch.bfloat16)]:
        rounded = {key: value.to(dtype) for key, value in weights.items()}
        save(rounded, folder / f"model.{name}.safetensors")
    for name in ("tf_model.h5", "model.nemo", "optimizer.pt", "training_args.bin"):
        (folder / name).write_bytes(b"other")
    assert (find_checkpoint("model", None).digest, caplog.text) == (before, "")


@pytest.mark.parametrize(
    "name", ["pytorch_model.bin", "best.pt", "model.ema.safetensors", "model (1).safetensors"]
)
def test_a_second_set_of_weights_with_other_values_is_refused(folder, weights, name):
    save(weights | {"lm_head.bias": weights["lm_head.bias"] * 1.001}, folder / name)
    assert f"two different sets of weights: {name}" in refusal(HfModel("model"))


def test_shards_beside_an_older_single_file_are_refused(folder, weights):
    import transformers

    model = transformers.AutoModelForCTC.from_pretrained(folder).requires_grad_(False)
    model.lm_head.bias += 1
    model.save_pretrained("sharded", max_shard_size="200KB")
    (folder / "model.safetensors").unlink()
    shutil.copytree("sharded", folder, dirs_exist_ok=True)
    assert torch.equal(load(HfModel("model")).encoder.module().head.bias, model.lm_head.bias)
    save(weights, folder / "model.safetensors")
    assert "two different sets of weights" in refusal(HfModel("model"))


def test_a_file_that_the_config_names_is_hashed(folder, weights):
    config = json.loads((folder / "config.json").read_text())
    config["transformers_weights"] = "own.safetensors"
    (folder / "config.json").write_text(json.dumps(config))
    save(weights, folder / "own.safetensors")
    assert folder / "own.safetensors" in find_checkpoint("model", None).files


@pytest.mark.parametrize("name", ["extra.safetensors", "lora/my_lora.pt"])
def test_an_adapter_in_another_layout_is_refused(folder, name):
    save({"q_proj.lora_A.weight": torch.ones(2, 2)}, folder / name)
    assert f"an adapter that would be left out: {name}" in refusal(HfModel("model"))


@pytest.mark.parametrize("name", ["projector.pt", "checkpoint-500/adapter_model.safetensors"])
def test_any_other_weights_are_named(folder, name, caplog):
    save({"projector.weight": torch.ones(2)}, folder / name)
    load(HfModel("model"))
    assert f"not evaluated: {name}" in caplog.text


def test_the_hubs_files_are_named_without_being_downloaded(monkeypatch, caplog):
    names = ["pytorch_model.bin", "model.fp32-00001-of-00002.safetensors", "head.pt"]
    with hub_server(monkeypatch, xet=False) as hub:
        hub.files |= {name: name.encode() for name in [*names, "adapter.deu.safetensors"]}
        folder = find_checkpoint("org/name", None).folder
    assert "not evaluated: head.pt." in caplog.text
    assert "Set model.target_lang" in caplog.text
    assert not (folder / "head.pt").exists()


def test_mms_weights_of_another_language_than_the_tokenizers_are_refused(folder, weights):
    (folder / "tokenizer_config.json").write_text('{"target_lang": "tur"}')
    save({"lm_head.bias": weights["lm_head.bias"] + 1}, folder / "adapter.tur.safetensors")
    assert "Set model.target_lang=tur" in refusal(HfModel("model"))


def test_tensors_that_the_model_has_no_place_for_are_refused(folder, weights):
    pretraining = {"quantizer.codevectors": torch.ones(2), "project_q.bias": torch.ones(2)}
    save(weights | pretraining, folder / "model.safetensors")
    load(HfModel("model")).encoder.module()
    key = "wav2vec2.encoder.layers.0.adapter_layer.linear_1.bias"
    save(weights | {key: torch.ones(2)}, folder / "model.safetensors")
    assert f"would be left out: {key}" in refusal(HfModel("model"))


@pytest.fixture(scope="module")
def exported(tiny_wav2vec2, tmp_path_factory):
    return stock_export(tiny_wav2vec2, tmp_path_factory.mktemp("onnx") / "graphs")


def test_an_onnx_folder_names_its_other_graphs_and_refuses_an_adapter(exported, caplog):
    folder = Path(shutil.copytree(exported, "graphs"))
    shutil.copyfile(folder / "model.onnx", folder / "model.int8.onnx")
    load(OnnxModel("graphs/model.onnx"))
    assert not caplog.text
    load(OnnxModel("graphs"))
    assert "not evaluated: model.int8.onnx" in caplog.text
    (folder / "adapter_model.safetensors").touch()
    assert "cannot be applied to an ONNX graph" in refusal(OnnxModel("graphs"))


@pytest.mark.parametrize(
    "source",
    [
        OnnxModel("sherpa"),
        OnnxModel("sherpa/tiny-encoder.int8.onnx"),
        OnnxModel("sherpa/tiny-decoder.onnx"),
        WhisperModel("sherpa"),
    ],
)
def test_sherpas_export_of_whisper_is_refused_by_name(exported, source):
    (folder := Path("sherpa")).mkdir()
    for ending in (".onnx", ".int8.onnx"):
        for part in ("encoder", "decoder"):
            shutil.copyfile(exported / "model.onnx", folder / f"tiny-{part}{ending}")
        set_metadata(folder / f"tiny-encoder{ending}", model_type="whisper-tiny")
    message = refusal(source)
    assert "sherpa-onnx export of Whisper, which speecheval does not read" in message
    assert "model=whisper" not in message
