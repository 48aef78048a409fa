"""`model=whisper`, with either decoder, against transformers' own `generate`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

import speecheval
from speecheval.io.files import packaged
from speecheval.loaders.hf.whisper import WhisperModel
from tests.support.data import RATE, babble, read_waveforms, write_corpus
from tests.support.families import load, refusal, run
from tests.support.networks import transcribe
from tests.support.whisper import by_transformers

PUBLISHED = "openai/whisper-tiny"
DECODERS = ["runtime", "transformers"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), (6.0, 1.0, 30.0))


@pytest.fixture(scope="module")
def wanted(tiny_whisper, corpus):
    return by_transformers(tiny_whisper, read_waveforms(corpus))


@pytest.fixture(scope="module")
def translated(tiny_whisper, corpus):
    return by_transformers(tiny_whisper, read_waveforms(corpus), language="de", task="translate")


def named(folder):
    return ["model=whisper", f"model.path={folder}"]


@pytest.mark.parametrize("words", ["runtime=torch", "runtime=onnx batch_size=2"])
def test_transcripts_are_transformers_own(tiny_whisper, corpus, wanted, words):
    result = run(corpus, *named(tiny_whisper), "model.decoder=transformers", *words.split())
    assert len(set(wanted.values()) - {""}) > 1
    assert result.transcripts == wanted
    row = result.row
    assert row["decoder"] == "transformers-greedy-fp32"
    assert row["ran_elsewhere"] == ("the decoder in PyTorch fp32" if "onnx" in words else None)
    assert (row["features"], row["padding"], row["padding_seconds"]) == ("whisper", "fixed", 30)
    assert row["padding_share"] == pytest.approx(1 - 37 / 90)


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_encoder_runs_once_a_window_and_is_charged_to_infer(
    tiny_whisper, corpus, monkeypatch, decoder
):
    from speecheval.runtimes.pytorch import TorchRuntime

    shapes, original = [], TorchRuntime.__call__

    def call(runtime, inputs):
        if "input_features" in inputs:
            shapes.append(tuple(inputs["input_features"].shape))
        return original(runtime, inputs)

    monkeypatch.setattr(TorchRuntime, "__call__", call)
    result = run(corpus, *named(tiny_whisper), f"model.decoder={decoder}")
    assert shapes == [(1, 80, 3000)] * 3
    assert min(result.row["infer_s"], result.row["decode_s"]) > 0


@pytest.mark.parametrize(
    ("decoder", "graph", "label"),
    [
        ("runtime", "encoder-model.onnx", "greedy-attention"),
        ("transformers", "model.onnx", "transformers-greedy-fp32"),
    ],
)
def test_the_language_and_task_go_into_an_export_that_reads_back(
    cli, tiny_whisper, corpus, wanted, translated, decoder, graph, label
):
    words = ["model.language=de", "model.task=translate"]
    outcome = cli("export", "to=exported", *named(tiny_whisper), f"model.decoder={decoder}", *words)
    assert outcome.status == 0, outcome.err
    assert Path("exported", graph).is_file()
    assert translated != wanted
    result = run(corpus, "model=onnx", "model.path=exported")
    assert (result.transcripts, result.row["decoder"]) == (translated, label)


def test_the_encoders_output_is_transformers_own(tiny_whisper, corpus):
    from speecheval.export.graph import cpu_session

    extractor = transformers.WhisperFeatureExtractor()
    features = extractor(read_waveforms(corpus)["u0"], sampling_rate=RATE).input_features
    theirs = transformers.WhisperModel.from_pretrained(tiny_whisper).requires_grad_(False)
    graph = load(WhisperModel(str(tiny_whisper))).encoder.graph()
    (found,) = cpu_session(graph.path).run(None, {"input_features": features})
    np.testing.assert_allclose(found, theirs.encoder(torch.tensor(features))[0], atol=1e-4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.language=klingon model.decoder=transformers", "Unsupported language"),
        ("padding=fixed padding.seconds=20", "Whisper pads to 30 s"),
        ("features.n_mels=128", "gives 128 mel bins"),
    ],
)
def test_a_wrong_request_is_one_message(cli, tiny, tiny_whisper, words, message):
    cli(*tiny, *named(tiny_whisper), *words.split()).refused(message)


def test_a_ctc_checkpoint_is_sent_to_its_own_family(tiny_wav2vec2):
    assert "use model=hf" in refusal(WhisperModel(str(tiny_wav2vec2)))


@pytest.mark.slow
@pytest.mark.parametrize("words", ["runtime=torch", "runtime=torch model.decoder=transformers"])
def test_long_audio_goes_through_long_form_decoding(published, words):
    folder, files = published(PUBLISHED), sorted(packaged("data").rglob("*.flac"))
    audio = np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files])
    soundfile.write("long.wav", audio := audio[: 37 * RATE], RATE, "FLOAT")
    words = ["model=whisper", *words.split(), "device=cpu", "data=files", "data.path=long.wav"]
    result = speecheval.evaluate([*words, "warmup=0"])
    wanted = by_transformers(folder, {"long": audio}, return_timestamps=True)
    assert list(result.transcripts.values()) == [wanted["long"]]
    assert (result.row["chunked"], result.row["cut"], result.row["audio_s"]) == (1, 0, 37)


@pytest.mark.weights
def test_the_published_model_on_real_speech(published, librispeech):
    folder, files = published(PUBLISHED), librispeech.rglob("*.flac")
    waveforms = {file.stem: soundfile.read(file, dtype="float32")[0] for file in files}
    result = speecheval.evaluate(
        [
            "model=whisper",
            "runtime=onnx",
            "normalizer=whisper",
            "device=cpu",
            "batch_size=8",
            "warmup=0",
            "data=librispeech",
            f"data.path={librispeech}",
        ]
    )
    print(f"WER {result.wer:.3%} over {result.row['ref_words']} words")
    # Naming the language, which our run had to detect, saves transformers half of its encoding.
    assert result.transcripts == by_transformers(folder, waveforms, batch_size=8, language="en")
    assert 0.04 < result.wer < 0.10


def test_no_default_of_the_library_cuts_a_transcript(tiny_whisper, tmp_path):
    folder, waveforms = shutil.copytree(tiny_whisper, tmp_path / "w"), {"u0": babble(1.0)}
    settings = json.loads((folder / "generation_config.json").read_text())
    del settings["max_length"]
    (folder / "generation_config.json").write_text(json.dumps(settings))
    wanted = by_transformers(folder, waveforms, max_length=448)
    assert wanted != by_transformers(folder, waveforms)
    for decoder in DECODERS:
        assert transcribe(load(WhisperModel(str(folder), decoder=decoder)), waveforms) == wanted
