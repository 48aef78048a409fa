"""Whisper: the encoder is the network, and transformers decodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn

from speecheval.decoding.vocabulary import Vocabulary
from speecheval.errors import RequestError
from speecheval.export.graph import Graph
from speecheval.export.network import TorchNetwork
from speecheval.features.config import FeatureChoice
from speecheval.io.files import compute_digest
from speecheval.lengths import LengthRule
from speecheval.models.base import ENCODER, Model, ModelSpec, cached_spec
from speecheval.models.ctc_network import noise, speech
from speecheval.models.folder import read_network
from speecheval.models.hf import translate_front_end
from speecheval.models.hub import Checkpoint, find_checkpoint
from speecheval.models.whisper_decoder import DECODER_FOLDER, WhisperDecoder
from speecheval.tensors import TensorSpec

_STRIDE = 2
_MULTILINGUAL_TOKENS = 51865


@dataclass(frozen=True)
class WhisperModel:
    """With no `language`, Whisper detects it for each utterance."""

    path: str
    revision: str | None = None
    language: str | None = None
    task: Literal["transcribe", "translate"] | None = None

    def load(self, features: FeatureChoice) -> Model:
        checkpoint = find_checkpoint(self.path, self.revision)
        config = checkpoint.config
        if config.get("model_type") != "whisper":
            raise RequestError(
                f"{self.path} is not a Whisper model. For a CTC model, use model=hf."
            )
        if (
            config["vocab_size"] >= _MULTILINGUAL_TOKENS
            and not (checkpoint.folder / "generation_config.json").is_file()
        ):
            raise RequestError(
                f"{self.path} has no generation_config.json, and would take all speech for "
                "English. Copy that file from the Whisper model that it was made from."
            )
        spec = cached_spec(checkpoint.digest, partial(_describe, checkpoint))
        # transformers refuses to tell an English-only model its language.
        is_implied = config["vocab_size"] == _MULTILINGUAL_TOKENS - 1 and self.language == "en"
        decoder = WhisperDecoder(checkpoint, None if is_implied else self.language, self.task)
        positions = config["max_source_positions"]
        frames = positions * _STRIDE
        network = TorchNetwork(
            checkpoint.digest,
            (TensorSpec("input_features", "float32", ("batch", config["num_mel_bins"], frames)),),
            (TensorSpec("last_hidden_state", "float32", ("batch", positions, config["d_model"])),),
            lambda: _Encoder(decoder.model().model.encoder).eval(),
            lambda: [noise(spec.front_end, batch_size, frames)[:1] for batch_size in (2, 1, 3)],
            partial(speech, spec.front_end),
        )
        digest = compute_digest([checkpoint.digest, self.language, self.task])
        chosen = spec.with_features(features)
        return Model(self.path, digest, chosen, network, checkpoint.revision, decoder)


def around_graph(graph: Graph, config: Mapping[str, Any], features: FeatureChoice) -> Model:
    """Read back a folder that `export` wrote: the encoder's graph, and the decoder beside it."""
    folder = graph.path.parent
    if not (folder / DECODER_FOLDER).is_dir():
        raise RequestError(
            f"{folder} has lost its {DECODER_FOLDER} folder. Export the model again."
        )
    source = WhisperModel(
        str(folder / DECODER_FOLDER), None, config.get("language"), config.get("task")
    )
    model = source.load(features)
    digest = compute_digest([model.digest, graph.digest])
    return replace(model, digest=digest, networks={ENCODER: read_network(graph)})


def _describe(checkpoint: Checkpoint) -> ModelSpec:
    checkpoint.require_parts()
    front_end = translate_front_end(checkpoint.load("AutoFeatureExtractor").to_dict())
    return ModelSpec(front_end, Vocabulary((), 0), LengthRule(1, _STRIDE), "features_first")


class _Encoder(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_features: Tensor) -> Tensor:
        return self.encoder(input_features).last_hidden_state.float()
