"""What each kind of model does at each stage of an evaluation."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from speecheval.architectures.base import AnyModel, Model
from speecheval.architectures.ctc.recognizer import CtcRecognizer
from speecheval.architectures.function.model import FunctionModel
from speecheval.architectures.function.recognizer import FunctionRecognizer
from speecheval.architectures.generative.model import GenerativeModel
from speecheval.architectures.generative.recognizer import GenerativeRecognizer
from speecheval.architectures.recognizer import Recognizer
from speecheval.architectures.targets import plan_targets
from speecheval.architectures.transducer.recognizer import TransducerRecognizer
from speecheval.architectures.whisper.recognizer import RuntimeWhisper, WhisperRecognizer
from speecheval.batching.padding import Padding
from speecheval.runtimes.abilities import CapturesGraphs
from speecheval.runtimes.base import Backend, Target, implementation_of
from speecheval.runtimes.check import check_outputs
from speecheval.runtimes.pytorch import TorchBackend


@dataclass(frozen=True)
class Loaded:
    """`device` and `threads` are for the row: None for a function, which chooses its own."""

    recognizer: Recognizer
    check_outputs: Callable[[], list[float]] = list
    device: str | None = None
    threads: int | None = None
    implementation: str | None = None
    networks: str | None = None
    timed_apart: str | None = None

    def change_prompt(self, model: AnyModel) -> None:
        if isinstance(self.recognizer, GenerativeRecognizer):
            assert isinstance(model, GenerativeModel)
            self.recognizer.model = model
        elif isinstance(self.recognizer, WhisperRecognizer):
            assert isinstance(model, Model) and model.decoder
            self.recognizer.settings = model.decoder


def load_recognizer(
    model: AnyModel,
    backend: Backend | None,
    target: Target,
    padding: Padding,
    batch_size: int,
    resources: ExitStack,
) -> Loaded:
    """Open each of a model's networks under the runtime. `resources` closes them."""
    if isinstance(model, FunctionModel):
        return Loaded(FunctionRecognizer(model))
    if isinstance(model, GenerativeModel):
        own = GenerativeRecognizer(model, backend, target)
        return Loaded(
            own, list, target.device.label, target.threads, "stock", None, own.timed_apart
        )
    assert backend is not None
    if model.decoder and not isinstance(backend, TorchBackend):
        model.decoder.refuse_fallback()
    targets, device = plan_targets(model, target, padding, batch_size), target.device
    opened = {
        name: resources.enter_context(closing(backend.open(model.networks[name], each)))
        for name, each in targets.items()
    }
    runtimes = {name: opened[name] for name in model.networks if name in opened}
    recognizer: Recognizer
    if model.decoder and model.decoder.rules:
        recognizer = RuntimeWhisper(model.spec, runtimes, device, model.decoder)
    elif model.decoder:
        from speecheval.architectures.whisper.transformers_recognizer import TransformersWhisper

        recognizer = TransformersWhisper(model.spec, runtimes, device, model.decoder)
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
