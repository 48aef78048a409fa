"""The folder that `export` writes, read back by `model=onnx` and by onnx-asr."""

import json
from pathlib import Path

import pytest
import soundfile

from speecheval.loaders.onnx.loader import OnnxModel
from tests.support.data import read_waveforms
from tests.support.families import refusal, run


def export(cli, *words):
    outcome = cli("export", "to=exported", *words)
    assert outcome.status == 0, outcome.err
    return json.loads(Path("exported/config.json").read_bytes())


def agreement(cli, checkpoint, waveforms, *data):
    """Return `model=onnx`'s transcripts for our export, and the ids on which onnx-asr differs."""
    import onnx_asr

    import speecheval

    export(cli, "model=hf", f"model.path={checkpoint}")
    words = ["model=onnx", "model.path=exported", "device=cpu", "warmup=0", *data]
    ours = speecheval.evaluate(words).transcripts
    theirs = onnx_asr.load_model(
        "nemo-conformer-ctc", "exported", providers=["CPUExecutionProvider"]
    )
    assert ours.keys() == waveforms.keys()
    return ours, [name for name, x in waveforms.items() if theirs.recognize(x) != ours[name]]


def test_onnx_asr_reads_a_parakeet(cli, tiny_parakeet, tiny_corpus):
    data = ["data=manifest", f"data.path={tiny_corpus}"]
    ours, differing = agreement(cli, tiny_parakeet, read_waveforms(tiny_corpus), *data)
    assert ours == run(tiny_corpus, "model=hf", f"model.path={tiny_parakeet}").transcripts
    assert all(ours.values())
    assert differing == []


@pytest.mark.weights
def test_onnx_asr_reads_the_published_parakeet(cli, published, librispeech, expected):
    published(name := "nvidia/parakeet-ctc-0.6b")
    files = librispeech.rglob("*.flac")
    waveforms = {file.stem: soundfile.read(file, dtype="float32")[0] for file in files}
    ours, differing = agreement(
        cli, name, waveforms, "data=librispeech", f"data.path={librispeech}"
    )
    print(f"onnx-asr agrees on {len(ours) - len(differing)} of {len(ours)}")
    assert ours == expected("parakeet-ctc-0.6b")
    assert len(differing) <= 2, differing


def test_a_waveform_model_is_read_back_and_claims_no_foreign_type(cli, tiny_wav2vec2, tiny_corpus):
    model = ["model=hf", f"model.path={tiny_wav2vec2}"]
    assert export(cli, *model)["model_type"] == "ctc"
    back = run(tiny_corpus, "model=onnx", "model.path=exported", "batch_size=4")
    assert back.transcripts == run(tiny_corpus, *model).transcripts
    assert back.row["padding_safe"] is True


def test_a_changed_front_end_goes_with_the_graph(cli, tiny_parakeet, tiny_corpus):
    model = ["model=hf", f"model.path={tiny_parakeet}"]
    assert export(cli, *model, "features.preemphasis=0")["model_type"] == "ctc"
    back = run(tiny_corpus, "model=onnx", "model.path=exported").transcripts
    assert back == run(tiny_corpus, *model, "features.preemphasis=0").transcripts
    assert back != run(tiny_corpus, *model).transcripts


def test_the_vocabulary_file_is_the_one_that_counts(cli, tiny_parakeet):
    export(cli, "model=hf", f"model.path={tiny_parakeet}")
    Path("exported/vocab.txt").write_text("a 0\n<blk> 1\n")
    assert "The vocabulary has 2 tokens" in refusal(OnnxModel("exported"))
