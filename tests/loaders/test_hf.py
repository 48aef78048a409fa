"""`model=hf`: each architecture against transformers, and the checkpoints that are refused."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from speecheval.loaders.hf.loader import HfModel
from tests.support import families
from tests.support.cli import forbid, read_rows, spawn
from tests.support.families import LeavesMark, assert_matches, load, refusal, run
from tests.support.models import Upstream, balance, enliven, save_wav2vec2

SMALL = {"conv_dim": (32,) * 3, "conv_kernel": (10, 8, 8), "conv_stride": (5, 8, 8)}
ONE_LAYER = SMALL | {"num_hidden_layers": 1}
LARGE_STYLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


def save_w2v_bert(folder, **changes):
    save_wav2vec2(folder, **ONE_LAYER)
    config = transformers.Wav2Vec2BertConfig(
        vocab_size=32,
        hidden_size=32,
        output_hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        conv_depthwise_kernel_size=7,
        **changes,
    )
    model = enliven(transformers.Wav2Vec2BertForCTC(config))
    extractor = transformers.SeamlessM4TFeatureExtractor()
    balance(model, model.lm_head, extractor)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return folder


FAMILIES = {
    "xls-r": lambda folder: save_wav2vec2(folder, **ONE_LAYER, **LARGE_STYLE),
    "hubert": lambda folder: save_wav2vec2(folder, family="Hubert", **ONE_LAYER),
    "wavlm": lambda folder: save_wav2vec2(folder, family="WavLM", **SMALL),
    "w2v-bert": save_w2v_bert,
}


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    return FAMILIES[request.param](tmp_path_factory.mktemp(request.param))


@pytest.fixture
def copy(tiny_wav2vec2, tmp_path):
    return shutil.copytree(tiny_wav2vec2, tmp_path / "copy")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.mark.parametrize("runtime", ["torch", pytest.param("onnx", marks=pytest.mark.slow)])
def test_each_family_is_exact_in_a_padded_batch(family, tiny_corpus, runtime):
    words = ["model=hf", f"model.path={family}", f"runtime={runtime}", "batch_size=4"]
    assert assert_matches(Upstream(family), tiny_corpus, *words).row["padding_safe"] is True


@pytest.mark.slow
def test_each_family_builds_under_tensorrt_rtx(family, cli, tmp_path):
    families.assert_builds_under_tensorrt_rtx(cli, tmp_path, "model=hf", f"model.path={family}")


@pytest.mark.parametrize(
    ("save", "padding_safe"),
    [
        (lambda to: save_wav2vec2(to, family="WavLM", **SMALL, **LARGE_STYLE), True),
        (lambda to: save_wav2vec2(to, family="UniSpeech", **ONE_LAYER), False),
        (lambda to: save_wav2vec2(to, add_adapter=True, num_adapter_layers=1, **ONE_LAYER), False),
        (lambda to: save_w2v_bert(to, add_adapter=True), False),
    ],
    ids=["wavlm-large", "unispeech", "wav2vec2-adapter", "w2v-bert-adapter"],
)
def test_other_variants_match_alone_and_are_probed(tmp_path, tiny_corpus, save, padding_safe):
    words = ["model=hf", f"model.path={save(tmp_path)}"]
    upstream = Upstream(tmp_path)
    if not padding_safe and upstream.model.config.model_type == "wav2vec2-bert":
        # By default the extractor pads to an even number of frames, and the adapter sees that.
        extract = upstream.extractor
        upstream.extractor = lambda *audio, **rest: extract(*audio, pad_to_multiple_of=None, **rest)
    assert_matches(upstream, tiny_corpus, *words)
    assert run(tiny_corpus, *words, "batch_size=7").row["padding_safe"] is padding_safe


def test_a_warm_onnx_run_needs_neither_transformers_nor_the_exporter(tiny, tiny_corpus):
    run(tiny_corpus, *tiny, "runtime=onnx")
    prelude = forbid("transformers", "safetensors", "onnxscript", "nemo")
    outcome = spawn(*tiny, "runtime=onnx", prelude=prelude)
    assert outcome.status == 0, outcome.err
    assert len({(row["wer"], row["cer"], row["model_hash"]) for row in read_rows()}) == 1


def test_weights_named_bfloat16_are_loaded_in_fp32(copy):
    edit(copy / "config.json", dtype="bfloat16")
    module = load(HfModel(str(copy))).encoder.module()
    assert {weight.dtype for weight in module.parameters()} == {torch.float32}


def test_a_pytorch_bin_loads_as_weights_and_never_as_code(copy, tmp_path):
    weights = load_file(copy / "model.safetensors")
    (copy / "model.safetensors").unlink()
    torch.save(weights, copy / "pytorch_model.bin")
    assert torch.equal(load(HfModel(str(copy))).encoder.module().head.bias, weights["lm_head.bias"])
    torch.save(weights | {"extra": LeavesMark(tmp_path / "mark")}, copy / "pytorch_model.bin")
    assert "pickled objects" in refusal(HfModel(str(copy)))
    assert not (tmp_path / "mark").exists()


def test_a_checkpoints_own_code_needs_an_opt_in(copy, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.syspath_prepend(tmp_path)
    (copy / "own.py").write_text(
        f"import transformers\nopen({str(tmp_path / 'mark')!r}, 'w').close()\n"
        "class Config(transformers.Wav2Vec2Config):\n    model_type = 'own'\n"
        "class OwnForCTC(transformers.Wav2Vec2ForCTC):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCTC": "own.OwnForCTC"}
    edit(copy / "config.json", model_type="own", auto_map=classes)
    assert "model.trust_remote_code=true" in refusal(HfModel(str(copy)))
    assert not (tmp_path / "mark").exists()
    module = load(HfModel(str(copy), trust_remote_code=True)).encoder.module()
    assert type(module.model).__name__ == "OwnForCTC"


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"architectures": ["Wav2Vec2ForPreTraining"]}, "not a CTC model"),
        ("config.json", {"model_type": "whisper"}, "Use model=whisper"),
        ("config.json", {"vocab_size": 40}, "32 tokens, but the model's logits are 40 wide"),
        ("config.json", {"vocab_size": 20}, "32 tokens, but the model's logits are 20 wide"),
        (
            "preprocessor_config.json",
            {"feature_extractor_type": "ASTFeatureExtractor"},
            "front end is a ASTFeatureExtractor",
        ),
        ("vocab.json", None, "has no tokenizer.json or vocab.json"),
        ("preprocessor_config.json", None, "has no preprocessor_config.json"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("config.json", None, "no transformers checkpoint"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_explained(copy, file, changes, message):
    if changes:
        edit(copy / file, **changes)
    else:
        (copy / file).unlink()
    assert message in refusal(HfModel(str(copy)))


def test_a_missing_head_is_not_left_random(copy):
    weights = load_file(copy / "model.safetensors")
    body = {name: weight.clone() for name, weight in weights.items() if "lm_head" not in name}
    save_file(body, copy / "model.safetensors")
    assert "left random: lm_head.bias" in refusal(HfModel(str(copy)))


def test_a_tokenizer_that_detokenizes_otherwise_is_refused(tiny_parakeet, tmp_path):
    copy = shutil.copytree(tiny_parakeet, tmp_path / "copy")
    decoder = {"type": "Replace", "pattern": {"String": "th"}, "content": "þ"}
    edit(copy / "tokenizer.json", decoder=decoder)
    assert "detokenizes in a way" in refusal(HfModel(str(copy)))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["features.n_mels=64"], "gives 64 mel bins"),
        (["features=waveform"], "takes a spectrogram"),
        (["model.revision=main"], "applies to a hub id"),
        (["model.path=./no/such/folder"], "does not exist"),
    ],
)
def test_a_wrong_request_is_one_message(cli, tiny, words, message):
    cli(*tiny, *words).refused(message)
