"""Run a model from objects, with no config and no stored results."""

from contextlib import contextmanager

from speecheval.architectures.decoding import Greedy
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk
from speecheval.evaluation.evaluator import ModelEvaluator
from speecheval.evaluation.joining import join_texts
from speecheval.evaluation.scenarios.offline import Offline
from speecheval.evaluation.settings import EvaluationSettings
from speecheval.features.config import FeatureChoice
from speecheval.loaders.hf.loader import HfModel
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import Device
from speecheval.runtimes.openvino.backend import OpenVinoBackend
from speecheval.runtimes.ort import OrtBackend
from speecheval.runtimes.pytorch import TorchBackend

BACKENDS = {"torch": TorchBackend, "onnx": OrtBackend, "openvino": OpenVinoBackend}


def load_model(folder):
    return HfModel(str(folder)).load(FeatureChoice())


def evaluation_settings(**changes):
    """Return the settings that conf/ gives by default, with `changes`."""
    defaults = {
        "batch_size": 1,
        "warmup": 3,
        "repeats": 1,
        "overlap": False,
        "profile": False,
        "timestamps": False,
        "padding": Padding(),
        "decoding": Greedy(),
        "scenario": Offline(),
    }
    return EvaluationSettings(**defaults | changes)


def cpu_evaluator(model, runtime="torch", precision=None, **settings):
    target = Target(Device(), precision)
    return ModelEvaluator(model, BACKENDS[runtime](), target, evaluation_settings(**settings))


def plan_and_loader(evaluator, waveforms):
    """Plan the batches of waveforms in memory, and return the plan with the function that reads."""

    def load(chunk):
        return waveforms[chunk.id][chunk.start : chunk.end]

    return evaluator.plan({name: len(audio) for name, audio in waveforms.items()}, load), load


def transcribe(model, waveforms, runtime="torch", **settings):
    """Return the text of each waveform, by its name."""
    with cpu_evaluator(model, runtime, **settings) as evaluator:
        plan, load = plan_and_loader(evaluator, waveforms)
        return join_texts(evaluator.transcribe(dict(enumerate(plan.batches)), load, ""), model)


@contextmanager
def scorer(folder, runtime, precision="fp32", threads=1, **keys):
    """Yield a function from waveforms, as one batch padded to `seconds`, to log-probabilities."""
    model, target = load_model(folder), Target(Device(), precision, threads)
    settings = evaluation_settings(batch_size=8)
    evaluator = ModelEvaluator(model, BACKENDS[runtime](**keys), target, settings)
    with evaluator, evaluator.opened() as recognizer:

        def log_probabilities(waveforms, seconds=0):
            chunks = tuple(Chunk(str(i), 0, len(each)) for i, each in enumerate(waveforms))
            frames = model.spec.front_end.rule(max(seconds * 16000, *map(len, waveforms)))
            scored = recognizer.score_frames(Batch(chunks, len(chunks), frames), waveforms, {})
            return [each.log_probabilities for each in scored]

        yield log_probabilities
