"""What each kind of model does at each stage of an evaluation."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from speecheval.batching.padding import Padding
from speecheval.evaluation.recognizers.base import Recognizer
from speecheval.evaluation.recognizers.ctc import CtcRecognizer
from speecheval.evaluation.recognizers.function import FunctionRecognizer
from speecheval.evaluation.recognizers.transducer import TransducerRecognizer
from speecheval.evaluation.recognizers.whisper import WhisperRecognizer
from speecheval.evaluation.targets import plan_targets
from speecheval.models.base import Model
from speecheval.models.function import FunctionModel
from speecheval.runtimes.abilities import CapturesGraphs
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
    networks: str | None = None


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
    targets, device = plan_targets(model, target, padding, batch_size), target.device
    opened = {
        name: resources.enter_context(closing(backend.open(model.networks[name], own)))
        for name, own in targets.items()
    }
    runtimes = {name: opened[name] for name in model.networks if name in opened}
    recognizer: Recognizer
    if model.decoder:
        recognizer = WhisperRecognizer(model.spec, runtimes, device, model.decoder)
    elif model.spec.search:
        graphed = isinstance(backend, CapturesGraphs) and backend.cuda_graph
        recognizer = TransducerRecognizer(
            model.spec, runtimes, device, batch_size, cuda_graph=graphed
        )
    else:
        recognizer = CtcRecognizer(model.spec, runtimes, device)

    def check() -> list[float]:
        return [
            error
            for name, runtime in runtimes.items()
            for error in check_outputs(runtime, model.networks[name], targets[name])
        ]

    implementation = implementation_of(model.encoder, backend)
    networks = " ".join(
        f"{name}={each.label.precision or 'unknown'}" for name, each in runtimes.items()
    )
    return Loaded(recognizer, check, device.label, target.threads, implementation, networks)
