"""Put a model under a runtime for the length of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeBounds
from speecheval.evaluation.recognizers.base import Recognizer, Setup
from speecheval.evaluation.recognizers.ctc import CtcRecognizer
from speecheval.evaluation.recognizers.whisper import WhisperRecognizer
from speecheval.models.base import Model
from speecheval.models.input_layout import InputLayout
from speecheval.runtimes.base import Backend, Target, open_runtime
from speecheval.tensors import Profile


def build_profiles(model: Model, padding: Padding, batch_size: int) -> list[Profile]:
    """Return a profile for each length band, within whatever the network itself has fixed."""
    front_end = model.spec.front_end
    input_layout = InputLayout.of(model.encoder.inputs, front_end, model.spec.layout)
    (own,) = input_layout.bounds(())
    own = replace(own, max_batch=min(own.max_batch, max(own.min_batch, batch_size)))
    if own.min_frames == own.max_frames:
        return [input_layout.profile(own, own.max_frames)]
    profiles, low = [], model.spec.rule.shortest(1)
    for edge_s in padding.edges_s:
        high = front_end.rule(round(edge_s * front_end.sample_rate))
        if high >= low:
            usual = (low + high) // 2 if padding.name == "longest" else high
            profiles.append(
                input_layout.profile(ShapeBounds(own.min_batch, own.max_batch, low, high), usual)
            )
            low = high + 1
    return profiles


@contextmanager
def open_recognizer(
    model: Model, backend: Backend, target: Target, padding: Padding, batch_size: int
) -> Iterator[Recognizer]:
    target = replace(target, profiles=build_profiles(model, padding, batch_size))
    with open_runtime(backend, model.encoder, target) as runtime:
        setup = Setup(model.spec, runtime, target.device)
        yield WhisperRecognizer(setup, model.decoder) if model.decoder else CtcRecognizer(setup)
