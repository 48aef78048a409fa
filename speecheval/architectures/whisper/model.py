"""Whisper as a model: an encoder network, and a decoder that may or may not be networks."""

from dataclasses import dataclass, field, replace

from speecheval.architectures.decoding import Decoding
from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.network_recognizer import LoadedNetworks
from speecheval.architectures.recognizer import Recognizer
from speecheval.architectures.steps import step_profile
from speecheval.architectures.whisper.decoder import WhisperDecoder
from speecheval.architectures.whisper.recognizer import RuntimeWhisper
from speecheval.batching.padding import Padding
from speecheval.export.network import Network
from speecheval.runtimes.base import Backend, Target
from speecheval.runtimes.pytorch import TorchBackend


@dataclass(frozen=True)
class Whisper(NetworkModel):
    decoder: WhisperDecoder = field(kw_only=True)

    pads_waveform = True

    def open(
        self,
        backend: Backend | None,
        target: Target,
        decoding: Decoding,
        *,
        padding: Padding,
        batch_size: int,
    ) -> Recognizer:
        if not isinstance(backend, TorchBackend):
            self.decoder.refuse_fallback()
        return super().open(backend, target, decoding, padding=padding, batch_size=batch_size)

    def recognizer(self, loaded: LoadedNetworks, decoding: Decoding) -> Recognizer:
        if self.decoder.rules:
            return RuntimeWhisper(loaded, self.decoder)
        from speecheval.architectures.whisper.transformers_recognizer import TransformersWhisper

        return TransformersWhisper(loaded, self.decoder)

    def step_target(self, network: Network, target: Target, batch_size: int) -> Target:
        positions = self.decoder.checkpoint.config["max_target_positions"]
        profile = step_profile(network, batch_size, positions)
        # The batch shrinks whenever one of its utterances ends.
        return replace(target, profiles=[profile], shapes_vary=True)

    def require_exportable(self) -> None:
        self.decoder.refuse_fallback()
