"""Checkpoints whose tokens are more than letters: MMS, phonemes, fairseq's order, and bytes."""

import json
import shutil
from pathlib import Path

import pytest
import transformers
from safetensors.torch import save_file

from speecheval.loaders.hf.loader import HfModel
from tests.support import models
from tests.support.data import read_waveforms
from tests.support.families import assert_matches, refusal, run


@pytest.fixture
def folder(tiny_wav2vec2):
    return Path(shutil.copytree(tiny_wav2vec2, "model"))


def retokenize(folder, vocabulary, kind=transformers.Wav2Vec2CTCTokenizer, **options):
    for name in ("tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"):
        (folder / name).unlink(missing_ok=True)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    kind(str(folder / "vocab.json"), **options).save_pretrained(folder)


def ids_of(folder):
    return json.loads((folder / "vocab.json").read_text())


def test_an_mms_language_gets_its_adapter_and_its_vocabulary(tmp_path, tiny_corpus):
    shape = {"adapter_attn_dim": 8, "do_stable_layer_norm": True, "feat_extract_norm": "layer"}
    folder = models.save_wav2vec2(tmp_path / "mms", **shape)
    english = ids_of(folder)
    german = {token.lower(): index for token, index in english.items()} | {"ä": len(english)}
    other = models.save_wav2vec2(tmp_path / "other", seed=1, vocab_size=len(german), **shape)
    adapters = transformers.Wav2Vec2ForCTC.from_pretrained(other)._get_adapters()
    save_file(
        {name: each.detach() for name, each in adapters.items()}, folder / "adapter.deu.safetensors"
    )
    retokenize(folder, {"eng": english, "deu": german}, target_lang="eng")
    upstream, words = models.Upstream(folder), ["model=hf", f"model.path={folder}"]
    default = assert_matches(upstream, tiny_corpus, *words)
    upstream.model.load_adapter("deu")
    upstream.tokenizer.set_target_lang("deu")
    chosen = assert_matches(upstream, tiny_corpus, *words, "+model.target_lang=deu")
    assert chosen.row["model_hash"] != default.row["model_hash"]
    assert "needs adapter.de.safetensors" in refusal(HfModel(str(folder), target_lang="de"))


def test_phonemes_with_a_word_delimiter(folder, tiny_corpus):
    phonemes = {(f"{t}ː" if t.isalpha() else t): index for t, index in ids_of(folder).items()}
    kind = transformers.Wav2Vec2PhonemeCTCTokenizer
    retokenize(folder, phonemes, kind, do_phonemize=False, word_delimiter_token="|")
    assert_matches(models.Upstream(folder), tiny_corpus, "model=hf", "model.path=model")


def test_the_blank_is_the_configs_and_a_clash_is_named(folder, tiny_wav2vec2, tiny_corpus):
    upstream, waveforms = models.Upstream(tiny_wav2vec2), read_waveforms(tiny_corpus)
    retokenize(folder, ids_of(folder) | {"<s>": 0, "<pad>": 1})
    found = run(tiny_corpus, "model=hf", "model.path=model").transcripts
    assert found == {name: upstream.transcript(audio) for name, audio in waveforms.items()}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"pad_token_id": 7}))
    assert "pad_token_id is 7" in refusal(HfModel("model"))
