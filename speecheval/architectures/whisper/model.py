"""A Whisper model, which chooses its recognizer according to `model.decoder`."""

from dataclasses import dataclass, field, replace

from speecheval.architectures.decoding import Decoding
from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.network_recognizer import (
    LoadedNetworks,
)
from speecheval.architectures.recognizer import Recognizer
from speecheval.architectures.steps import step_profile
from speecheval.architectures.whisper.decoder import WhisperDecoder
from speecheval.architectures.whisper.recognizer import RuntimeWhisper
from speecheval.export.network import Network
from speecheval.runtimes.base import Backend, Target
from speecheval.runtimes.pytorch import TorchBackend


@dataclass(frozen=True)
class Whisper(NetworkModel):
    """A Whisper model, whose decoder runs under the encoder's runtime or in transformers."""

    decoder: WhisperDecoder = field(kw_only=True)

    pads_waveform = True

    def require_backend(self, backend: Backend) -> None:
        if not isinstance(backend, TorchBackend):
            self.decoder.refuse_fallback()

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
