"""What each kind of model does at each stage of an evaluation."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from speecheval.batching.padding import Padding
from speecheval.evaluation.recognizers.base import Recognizer
from speecheval.evaluation.recognizers.ctc import CtcRecognizer
from speecheval.evaluation.recognizers.function import FunctionRecognizer
from speecheval.evaluation.recognizers.whisper import WhisperRecognizer
from speecheval.models.base import ENCODER, Model
from speecheval.models.function import FunctionModel
from speecheval.models.profiles import build_profiles
from speecheval.runtimes.base import Backend, Target, implementation_of
from speecheval.runtimes.check import check_outputs


@dataclass(frozen=True)
class Loaded:
    """`device` and `threads` are for the row: None for a function, which chooses its own."""

    recognizer: Recognizer
    check_outputs: Callable[[], list[float]] = list
    device: str | None = None
    threads: int | None = None
    implementation: str | None = None


def load_recognizer(
    model: Model | FunctionModel,
    backend: Backend | None,
    target: Target,
    padding: Padding,
    batch_size: int,
    resources: ExitStack,
) -> Loaded:
    """Open each of a model's networks under the runtime. `resources` closes them."""
    if isinstance(model, FunctionModel):
        return Loaded(FunctionRecognizer(model))
    assert backend is not None
    planned = replace(target, profiles=build_profiles(model, padding, batch_size))
    runtimes = {
        name: resources.enter_context(
            closing(backend.open(network, planned if name == ENCODER else target))
        )
        for name, network in model.networks.items()
    }
    recognizer = (
        WhisperRecognizer(model.spec, runtimes, target.device, model.decoder)
        if model.decoder
        else CtcRecognizer(model.spec, runtimes, target.device)
    )
    check = partial(check_outputs, runtimes[ENCODER], model.encoder, planned)
    implementation = implementation_of(model.encoder, backend)
    return Loaded(recognizer, check, target.device.label, target.threads, implementation)
