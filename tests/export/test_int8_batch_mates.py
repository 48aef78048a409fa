"""Under every int8 recipe, an utterance's output does not depend on the rest of its batch."""

import numpy as np
import pytest
import torch

from speecheval.evaluation.evaluator import ModelEvaluator
from speecheval.evaluation.joining import join_texts
from speecheval.loaders.hf.loader import HfModel
from speecheval.loaders.hf.whisper import WhisperModel
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import Device
from speecheval.runtimes.openvino.backend import OpenVinoBackend
from speecheval.runtimes.ort import OrtBackend
from tests.support.data import babble
from tests.support.families import load
from tests.support.matching import score
from tests.support.networks import evaluation_settings, plan_and_loader
from tests.support.whisper import save_variant

RECIPES = [
    pytest.param((OrtBackend, False), id="onnx"),
    pytest.param((OpenVinoBackend, False), id="openvino"),
    pytest.param((OrtBackend, True), id="onnx-calibrated", marks=pytest.mark.slow),
    pytest.param((OpenVinoBackend, True), id="openvino-calibrated", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module")
def whisper(tiny_whisper, tmp_path_factory):
    """Two layers put most of the encoder's weights in matmuls, which int8 requires."""
    folder = tmp_path_factory.mktemp("variant") / "whisper"
    return save_variant(tiny_whisper, folder, {"encoder_layers": 2})


@pytest.fixture(params=RECIPES)
def evaluator_for(request):
    """Return a function from the name of a model's fixture to its evaluator under a recipe."""
    backend, calibrated = request.param

    def evaluator(name):
        family = WhisperModel if name == "whisper" else HfModel
        model = load(family(str(request.getfixturevalue(name))))
        if calibrated:
            model = model.with_calibration("babble", [babble(3, 9)])
        target = Target(Device(), "int8", threads=1)
        return ModelEvaluator(model, backend(), target, evaluation_settings(batch_size=3))

    return evaluator


def speech_and_noise():
    """Return three utterances, and the same with all but `kept` replaced by loud noise."""
    speech = {"shorter": babble(1.0, 1), "kept": babble(1.5, 2), "longer": babble(2.5, 3)}
    random = np.random.default_rng(0)
    noise = {
        name: random.uniform(-1, 1, len(waveform)).astype("float32")
        for name, waveform in speech.items()
    }
    return speech, noise | {"kept": speech["kept"]}


def rows_of(tensor, spec):
    """Return a view of the tensor with its batch axis first."""
    return tensor.movedim(spec.shape.index("batch"), 0)


@pytest.mark.parametrize("model", ["tiny_parakeet", "tiny_wav2vec2", "tiny_tdt", "tiny_rnnt"])
def test_noise_in_the_batch_changes_no_log_probability(evaluator_for, model):
    among_speech, among_noise = (
        score(evaluator_for(model), waveforms) for waveforms in speech_and_noise()
    )
    np.testing.assert_array_equal(among_noise["kept"], among_speech["kept"])
    assert not np.array_equal(among_noise["longer"], among_speech["longer"])


@pytest.mark.parametrize("model", ["tiny_tdt", "whisper"])
def test_loud_rows_change_no_output_of_any_network(evaluator_for, model):
    random = torch.Generator().manual_seed(0)
    with evaluator_for(model) as evaluator, evaluator.opened() as recognizer:
        networks, runtimes = evaluator.model.networks, recognizer.runtimes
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


def test_noise_in_the_batch_changes_no_transcript_of_whisper(evaluator_for):
    transcripts = []
    with evaluator_for("whisper") as evaluator:
        for waveforms in speech_and_noise():
            plan, read = plan_and_loader(evaluator, waveforms)
            results = evaluator.transcribe(dict(enumerate(plan.batches)), read, "")
            transcripts.append(join_texts(results, evaluator.model))
    among_speech, among_noise = transcripts
    assert among_noise["kept"] == among_speech["kept"] != ""
    assert among_noise != among_speech
