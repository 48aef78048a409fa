"""`NetworkModel`: a model split into separate networks, so that any runtime can run them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from typing import ClassVar, Self, cast

import numpy as np
import torch

from speecheval.architectures.decoding import Decoding
from speecheval.architectures.input_layout import InputLayout
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.network_recognizer import LoadedNetworks
from speecheval.architectures.recognizer import Recognizer
from speecheval.architectures.spec import ENCODER, ModelSpec
from speecheval.architectures.steps import step_profile
from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeBounds
from speecheval.errors import RequestError, UnsupportedError
from speecheval.export.calibration import Calibration
from speecheval.export.network import Network, OnnxNetwork, TorchNetwork
from speecheval.export.precision import step_precision
from speecheval.features.config import FrontEndConfig
from speecheval.features.front_end import FrontEnd
from speecheval.io.files import compute_digest
from speecheval.io.watched_files import WatchedFiles
from speecheval.runtimes.abilities import calibration_hash
from speecheval.runtimes.base import Backend, Precision, Target
from speecheval.tensors import Profile


@dataclass(frozen=True)
class NetworkModel(SpeechModel):
    """A model made of a front end, an encoder network and any networks used in decoding.

    A subclass supplies the decoding, by implementing `recognizer`.
    """

    path: str
    digest: str
    spec: ModelSpec
    networks: Mapping[str, Network] = field()
    revision: str | None = None
    padding_exact: bool = False
    files_digest: str | None = field(default=None, kw_only=True)

    # True if short audio is padded with silence, and false if its features are padded instead.
    pads_waveform: ClassVar[bool] = False

    @abstractmethod
    def recognizer(self, loaded: LoadedNetworks, decoding: Decoding) -> Recognizer:
        """Return the recognizer that runs this model's loaded networks."""

    @property
    def encoder(self) -> Network:
        return self.networks[ENCODER]

    @property
    def front_end(self) -> FrontEndConfig:
        return self.spec.front_end

    @property
    def sample_rate(self) -> int:
        return self.front_end.sample_rate

    def open(
        self,
        backend: Backend | None,
        target: Target,
        decoding: Decoding,
        *,
        padding: Padding,
        batch_size: int,
    ) -> Recognizer:
        assert backend is not None
        self.require_backend(backend)
        hypotheses = self.hypotheses_per_utterance(decoding)
        targets = self.targets(target, padding, batch_size, hypotheses=hypotheses)
        with ExitStack() as on_failure:
            resources = on_failure.enter_context(ExitStack())
            opened = {
                name: resources.enter_context(closing(backend.open(self.networks[name], own)))
                for name, own in targets.items()
            }
            loaded = LoadedNetworks(
                spec=self.spec,
                networks=self.networks,
                targets=targets,
                runtimes={name: opened[name] for name in self.networks},
                backend=backend,
                padding=padding,
                batch_size=batch_size,
                resources=resources,
            )
            recognizer = self.recognizer(loaded, decoding)
            on_failure.pop_all()
        return recognizer

    def require_backend(self, backend: Backend) -> None:
        """Raise if the model cannot run under this backend. This is called before loading."""

    def hypotheses_per_utterance(self, decoding: Decoding) -> int:
        """Return how many rows one utterance can take in a batch of a decoding network."""
        return 1

    def targets(
        self,
        target: Target,
        padding: Padding,
        batch_size: int,
        *,
        hypotheses: int = 1,
        for_gpu: bool = False,
    ) -> dict[str, Target]:
        """Return the precision and input shapes for each network, in loading order.

        The encoder comes last, so that it takes no memory while the other networks load. `for_gpu`
        selects the precisions that a GPU would use, even if this machine has no GPU.
        """
        on_gpu = for_gpu or target.device.is_gpu
        targets = {}
        for name, network in self.networks.items():
            if name != ENCODER:
                precision = step_precision(network, target.precision, on_gpu=on_gpu)
                own = replace(target, precision=cast(Precision | None, precision), step=name)
                targets[name] = self.step_target(network, own, batch_size * hypotheses)
        targets[ENCODER] = replace(target, profiles=self.profiles(padding, batch_size))
        return targets

    def step_target(self, network: Network, target: Target, batch_size: int) -> Target:
        """Return `target` with the input shapes of a decoding network, such as a predictor."""
        return replace(target, profiles=[step_profile(network, batch_size, max_tokens=1)])

    def profiles(self, padding: Padding, batch_size: int) -> list[Profile]:
        """Return the encoder's input shape ranges, one for each bucket of audio lengths."""
        front_end, layout = self.front_end, self._input_layout()
        (accepted,) = layout.bounds(())

        def largest_batch(frames: int) -> int:
            samples = front_end.rule.shortest(frames)
            size = padding.batch_limit(batch_size, samples, front_end.sample_rate)
            return min(accepted.max_batch, max(accepted.min_batch, size))

        if accepted.min_frames == accepted.max_frames:
            size = largest_batch(accepted.max_frames)
            return [layout.profile(replace(accepted, max_batch=size), size, accepted.max_frames)]
        profiles = []
        low = self.spec.rule.shortest(1)
        for edge_s in padding.edges_s:
            high = front_end.rule(round(edge_s * front_end.sample_rate))
            if high < low:
                continue
            if padding.name == "longest":
                shortest, typical = low, (low + high) // 2
            else:
                shortest = typical = high
            bounds = ShapeBounds(
                min_batch=accepted.min_batch,
                max_batch=largest_batch(shortest),
                min_frames=low,
                max_frames=high,
            )
            profiles.append(layout.profile(bounds, largest_batch(typical), typical))
            low = high + 1
        return profiles

    def require_exportable(self) -> None:
        """Raise if exporting the model and loading it with `model=onnx` would change its text."""
        raise UnsupportedError(
            f"{self.path} has a search of its own, which an exported folder cannot describe. "
            "Evaluate it with runtime=onnx, openvino or trt, which need no separate export."
        )

    @property
    def stored_precision(self) -> str | None:
        return "fp32" if isinstance(self.encoder, TorchNetwork) else self.encoder.graph().precision

    @property
    def has_float_network(self) -> bool:
        return any(
            isinstance(network, TorchNetwork) or network.graph().precision != "int8"
            for network in self.networks.values()
        )

    def calibration_hash(self, backend: Backend | None) -> str | None:
        return calibration_hash(self.encoder, backend)

    def with_calibration(self, digest: str, waveforms: Sequence[np.ndarray]) -> Self:
        encoder, front_end = self.encoder, self.front_end
        if not isinstance(encoder, TorchNetwork | OnnxNetwork):
            raise RequestError(f"calibration= cannot be applied to a {type(encoder).__name__}.")
        if isinstance(encoder, OnnxNetwork) and encoder.source.quantization:
            raise RequestError(f"{self.path} is already quantised. Leave out calibration=.")
        layout = self._input_layout()
        (bounds,) = layout.bounds(())

        def inputs() -> Iterator[dict[str, np.ndarray]]:
            """Yield the encoder's int8 calibration inputs, unbatched so as to avoid padding."""
            compute_features = FrontEnd(front_end)
            for waveform in waveforms:
                samples = waveform[: front_end.rule.longest(bounds.max_frames)]
                if self.pads_waveform:
                    silence = front_end.rule.shortest(bounds.max_frames) - len(samples)
                    samples = np.pad(samples, (0, silence))
                audio = torch.tensor(samples)[None], torch.tensor([len(samples)])
                features, lengths = compute_features(*audio)
                frames = max(features.shape[-1], bounds.min_frames)
                tensors = layout.tensors(features, lengths, bounds.min_batch, frames)
                yield {name: tensor.numpy() for name, tensor in tensors.items()}

        calibration = Calibration(digest, compute_digest([digest, asdict(front_end)]), inputs)
        calibrated = replace(encoder, calibration=calibration)
        return replace(self, networks={**self.networks, ENCODER: calibrated})

    def with_watched(self, files: WatchedFiles) -> Self:
        watched = {
            name: replace(network, files=files)
            for name, network in self.networks.items()
            if isinstance(network, TorchNetwork | OnnxNetwork)
        }
        return replace(self, networks={**self.networks, **watched})

    def as_stock(self) -> Self:
        stock = {}
        for name, network in self.networks.items():
            if not isinstance(network, TorchNetwork):
                raise RequestError(
                    f"model.implementation=stock needs PyTorch weights, and {self.path} is a graph."
                )
            stock[name] = network.as_stock()
        return replace(self, networks=stock)

    def _input_layout(self) -> InputLayout:
        return InputLayout.of(self.encoder.inputs, self.front_end, self.spec.layout)


def require_networks(model: SpeechModel, command: str) -> NetworkModel:
    """Return `model` if it has separate networks. Otherwise refuse `command`, such as `export`."""
    if not isinstance(model, NetworkModel):
        raise RequestError(f"{command} needs a network, and {model.path} {model.why_no_network}.")
    return model
