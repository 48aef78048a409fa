"""A checkpoint's network under a runtime, with no corpus and no config."""

from contextlib import contextmanager

from speecheval.batching.padding import Padding
from speecheval.batching.plan import Batch, Chunk
from speecheval.evaluation.evaluator import Evaluator
from speecheval.evaluation.settings import Settings
from speecheval.features.config import FeatureChoice
from speecheval.loaders.hf.loader import HfModel
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import Device
from speecheval.runtimes.ort import OrtBackend
from speecheval.runtimes.pytorch import TorchBackend

BACKENDS = {"torch": TorchBackend, "onnx": OrtBackend}


def load_model(folder):
    return HfModel(str(folder)).load(FeatureChoice())


@contextmanager
def scorer(folder, runtime, precision="fp32", threads=1, **keys):
    """Yield a function from waveforms, as one batch padded to `seconds`, to log-probabilities."""
    model, target = load_model(folder), Target(Device(), precision, threads)

    evaluator = Evaluator(model, BACKENDS[runtime](**keys), target, Padding(), Settings(8))
    with evaluator, evaluator.active() as loaded:

        def log_probabilities(waveforms, seconds=0):
            chunks = tuple(Chunk(str(i), 0, len(each)) for i, each in enumerate(waveforms))
            frames = model.spec.front_end.rule(max(seconds * 16000, *map(len, waveforms)))
            return loaded.recognizer.log_probabilities(
                Batch(chunks, len(chunks), frames), waveforms
            )

        yield log_probabilities
