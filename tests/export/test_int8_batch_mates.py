"""Under every int8 recipe, an utterance's output does not depend on the rest of its batch."""

from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import torch

import speecheval
from speecheval.config.arguments import parse_arguments
from speecheval.config.job import build_job
from speecheval.evaluation.session import Session
from tests.support.data import RATE, babble
from tests.support.families import log_probabilities
from tests.support.whisper import save_variant

RECIPES = [
    "runtime=onnx",
    "runtime=openvino",
    pytest.param("runtime=onnx calibration={audio}", marks=pytest.mark.slow),
    pytest.param("runtime=openvino calibration={audio}", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module")
def whisper(tiny_whisper, tmp_path_factory):
    """Two layers put most of the encoder's weights in matmuls, which int8 requires."""
    folder = tmp_path_factory.mktemp("variant") / "whisper"
    return save_variant(tiny_whisper, folder, {"encoder_layers": 2})


@pytest.fixture(scope="module")
def calibration_audio(tmp_path_factory):
    file = tmp_path_factory.mktemp("calibration") / "audio.flac"
    soundfile.write(file, babble(3, 9), RATE)
    return file


@pytest.fixture(params=RECIPES)
def overrides_for(request, calibration_audio):
    """Return a function from a model's fixture to the overrides that run it under a recipe."""

    def overrides(model):
        return [
            "model=whisper" if model == "whisper" else "model=hf",
            f"model.path={request.getfixturevalue(model)}",
            "precision=int8",
            "batch_size=3",
            *(each.format(audio=calibration_audio) for each in request.param.split()),
        ]

    return overrides


def speech_and_noise():
    """Return three utterances, and the same with all but `kept` replaced by loud noise."""
    speech = {"shorter": babble(1.0, 1), "kept": babble(1.5, 2), "longer": babble(2.5, 3)}
    random = np.random.default_rng(0)
    noise = {
        name: random.uniform(-1, 1, len(waveform)).astype("float32")
        for name, waveform in speech.items()
    }
    return speech, noise | {"kept": speech["kept"]}


@contextmanager
def opened(overrides):
    """Yield a model's networks, and each one's runtime."""
    job = build_job("evaluate", parse_arguments([*overrides, "device=cpu", "threads=1"]))
    session = Session(job)
    with session.evaluator as evaluator, evaluator.active() as loaded:
        yield session.model.networks, loaded.recognizer.runtimes


def rows_of(tensor, spec):
    """Return a view of the tensor with its batch axis first."""
    return tensor.movedim(spec.shape.index("batch"), 0)


@pytest.mark.parametrize("model", ["tiny_parakeet", "tiny_wav2vec2", "tiny_tdt", "tiny_rnnt"])
def test_noise_in_the_batch_changes_no_log_probability(overrides_for, model):
    among_speech, among_noise = (
        log_probabilities(waveforms, *overrides_for(model)) for waveforms in speech_and_noise()
    )
    np.testing.assert_array_equal(among_noise["kept"], among_speech["kept"])
    assert not np.array_equal(among_noise["longer"], among_speech["longer"])


@pytest.mark.parametrize("model", ["tiny_tdt", "whisper"])
def test_loud_rows_change_no_output_of_any_network(overrides_for, model):
    random = torch.Generator().manual_seed(0)
    with opened(overrides_for(model)) as (networks, runtimes):
        assert len(runtimes) == 3
        for name, network in networks.items():
            assert runtimes[name].label.precision == "int8", name
            example = zip(network.inputs, network.examples()[0], strict=True)
            inputs = {spec.name: tensor for spec, tensor in example}
            before = {key: value.clone() for key, value in runtimes[name](inputs).items()}
            for spec in network.inputs:
                if spec.is_float:
                    rows_of(inputs[spec.name], spec)[1:].normal_(std=30, generator=random)
            after = runtimes[name](inputs)
            for spec in network.outputs:
                old, new = rows_of(before[spec.name], spec), rows_of(after[spec.name], spec)
                assert torch.equal(old[0], new[0]), (name, spec.name)
            assert any(not torch.equal(before[key], after[key]) for key in before), name


def test_noise_in_the_batch_changes_no_transcript_of_whisper(overrides_for, tmp_path):
    transcripts = []
    for number, waveforms in enumerate(speech_and_noise()):
        folder = tmp_path / f"audio-{number}"
        folder.mkdir()
        for name, waveform in waveforms.items():
            soundfile.write(folder / f"{name}.wav", waveform, RATE, "FLOAT")
        overrides = [*overrides_for("whisper"), "data=files", f"data.path={folder}"]
        transcripts.append(speecheval.evaluate([*overrides, "device=cpu", "threads=1"]).transcripts)
    among_speech, among_noise = transcripts
    assert among_noise["kept"] == among_speech["kept"] != ""
    assert among_noise != among_speech
