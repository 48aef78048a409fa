"""Whisper: its encoder is a network, and its decoder is two more or else transformers' own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from speecheval.architectures.base import ENCODER, Model, ModelSpec, cached_spec
from speecheval.architectures.ctc.network import noise, speech
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.architectures.whisper.decoder import (
    DECODER_FOLDER,
    ENCODER_TYPE,
    WHOLE_TYPE,
    WhisperDecoder,
    runtime_decoder,
)
from speecheval.architectures.whisper.modules import CrossAttention, DecoderStep, Encoder
from speecheval.architectures.whisper.steps import CROSS_ATTENTION, DECODER
from speecheval.errors import RequestError
from speecheval.export.graph import Graph
from speecheval.export.network import Network, TorchNetwork
from speecheval.features.config import FeatureChoice
from speecheval.io.files import compute_digest
from speecheval.lengths import LengthRule
from speecheval.loaders.hf.loader import translate_front_end
from speecheval.loaders.hub import Checkpoint, find_checkpoint, find_settings
from speecheval.loaders.onnx.folder import read_network
from speecheval.tensors import TensorSpec

Task = Literal["transcribe", "translate"]

GRAPH_TYPES = (ENCODER_TYPE, WHOLE_TYPE, "whisper")
_STRIDE = 2
_MULTILINGUAL_TOKENS = 51865


@dataclass(frozen=True)
class WhisperModel:
    """With no `language`, Whisper detects it for each utterance."""

    path: str
    revision: str | None = None
    language: str | None = None
    task: Task | None = None
    decoder: Literal["transformers", "runtime"] = "runtime"
    adapter: str | None = None

    def load(self, features: FeatureChoice) -> Model:
        checkpoint = find_checkpoint(self.path, self.revision, adapter=self.adapter)
        model = self.describe(checkpoint, features)
        networks = _networks(checkpoint, cached_spec(checkpoint.digest, partial(_spec, checkpoint)))
        assert model.decoder
        names = networks if model.decoder.rules else [ENCODER]
        return replace(model, networks={name: networks[name] for name in names})

    def describe(self, checkpoint: Checkpoint, features: FeatureChoice) -> Model:
        """Return the model with no networks yet."""
        config = checkpoint.config
        if config.get("model_type") != "whisper":
            raise RequestError(f"{self.path} is not a Whisper model. For any other, use model=hf.")
        if (
            config["vocab_size"] >= _MULTILINGUAL_TOKENS
            and not (checkpoint.folder / "generation_config.json").is_file()
        ):
            raise RequestError(
                f"{self.path} has no generation_config.json, and would take all speech for "
                "English. Copy that file from the Whisper model that it was made from."
            )
        spec = cached_spec(checkpoint.digest, partial(_spec, checkpoint)).with_features(features)
        # transformers refuses to tell an English-only model its language.
        is_implied = config["vocab_size"] == _MULTILINGUAL_TOKENS - 1 and self.language == "en"
        language = None if is_implied else self.language
        if self.decoder == "runtime":
            decoder = runtime_decoder(checkpoint, language, self.task)
        else:
            decoder = WhisperDecoder(checkpoint, language, self.task)
        digest = compute_digest([checkpoint.digest, self.language, self.task])
        return Model(self.path, digest, spec, {}, checkpoint.revision, decoder)


def around_graphs(
    graphs: Mapping[str, Graph], folder: Path, config: Mapping[str, Any], features: FeatureChoice
) -> Model:
    """Read a folder that `export` or optimum wrote. `config` has any language and task."""
    kind = config["model_type"]
    if kind != ENCODER_TYPE and DECODER not in graphs:
        raise RequestError(
            f"{folder} lacks a graph of Whisper's decoder. An export by optimum needs "
            "decoder_model.onnx and decoder_with_past_model.onnx beside encoder_model.onnx: use "
            "its task automatic-speech-recognition-with-past."
        )
    if not (settings := folder if kind == "whisper" else folder / DECODER_FOLDER).is_dir():
        raise RequestError(
            f"{folder} has lost its {DECODER_FOLDER} folder. Export the model again."
        )
    source = WhisperModel(str(settings), None, config.get("language"), config.get("task"))
    if kind == ENCODER_TYPE:
        model = replace(source, decoder="transformers").load(features)
    else:
        model = source.describe(find_settings(settings), features)
    assert model.decoder
    if model.decoder.unsupported:
        raise RequestError(
            f"The generation config in {settings} sets {model.decoder.unsupported}, which only "
            "transformers' decoder applies, and this export has no weights for that decoder. Run "
            "or export the original checkpoint with model=whisper model.decoder=transformers."
        )
    sized = {name: _sized(each, model.decoder.checkpoint.config) for name, each in graphs.items()}
    digest = compute_digest([model.digest, *(each.digest for each in graphs.values())])
    return replace(model, digest=digest, networks={k: read_network(g) for k, g in sized.items()})


def _sized(graph: Graph, config: Mapping[str, Any]) -> Graph:
    """optimum leaves sizes free that only one value can take."""
    frames = config["max_source_positions"]

    def sizes(spec: TensorSpec) -> Mapping[int, int]:
        if spec.name == "input_features":
            return {1: config["num_mel_bins"], 2: frames * _STRIDE}
        if spec.name == "input_ids":
            return {1: 1}
        if spec.name == "cache_position":
            return {0: 1}
        return {len(spec.shape) - 2: frames} if "encoder" in spec.name else {}

    inputs = (
        replace(s, shape=tuple(sizes(s).get(axis, size) for axis, size in enumerate(s.shape)))
        for s in graph.inputs
    )
    return replace(graph, inputs=tuple(inputs))


def _spec(checkpoint: Checkpoint) -> ModelSpec:
    checkpoint.require_parts()
    front_end = translate_front_end(checkpoint.load("AutoFeatureExtractor").to_dict())
    return ModelSpec(front_end, Vocabulary((), 0), LengthRule(1, _STRIDE), "features_first")


def _networks(checkpoint: Checkpoint, spec: ModelSpec) -> dict[str, Network]:
    config = checkpoint.config
    frames, heads, width = (
        config[k] for k in ("max_source_positions", "decoder_attention_heads", "d_model")
    )

    def floats(name: str, *shape: int) -> TensorSpec:
        return TensorSpec(name, "float32", ("batch", *shape))

    def caches(name: str, length: int) -> list[list[TensorSpec]]:
        return [
            [
                floats(f"{name}_{kind}_{layer}", heads, length, width // heads)
                for kind in ("keys", "values")
            ]
            for layer in range(config["decoder_layers"])
        ]

    def load(module: Callable[[Any], nn.Module], **without: int) -> nn.Module:
        return module(checkpoint.load_weights("WhisperForConditionalGeneration", **without)).eval()

    def step(
        name: str, module: Any, inputs: list[TensorSpec], outputs: list[TensorSpec]
    ) -> Network:
        digest, own = (
            compute_digest([checkpoint.digest, name]),
            partial(load, module, encoder_layers=0),
        )
        return TorchNetwork(digest, (*inputs,), (*outputs,), own, partial(_examples, inputs))

    hidden, audio = floats("last_hidden_state", frames, width), caches("audio", frames)
    own, new = caches("past", config["max_target_positions"]), caches("new", 1)
    counts = [TensorSpec(name, "int64", ("batch",)) for name in ("tokens", "position")]
    return {
        ENCODER: TorchNetwork(
            checkpoint.digest,
            (floats("input_features", config["num_mel_bins"], frames * _STRIDE),),
            (hidden,),
            partial(load, Encoder),
            lambda: [noise(spec.front_end, size, frames * _STRIDE)[:1] for size in (2, 1, 3)],
            partial(speech, spec.front_end),
        ),
        CROSS_ATTENTION: step(
            CROSS_ATTENTION, CrossAttention, [hidden], [s for pair in audio for s in pair]
        ),
        DECODER: step(
            DECODER,
            DecoderStep,
            [
                *counts,
                *(s for pairs in zip(own, audio, strict=True) for pair in pairs for s in pair),
            ],
            [floats("logits", 1, config["vocab_size"]), *(s for pair in new for s in pair)],
        ),
    }


def _examples(inputs: list[TensorSpec]) -> list[tuple[Tensor, ...]]:
    """One to trace and one to check, as a large model's cache takes gigabytes."""
    random = torch.Generator().manual_seed(0)

    def draw(spec: TensorSpec, batch_size: int) -> Tensor:
        values = torch.rand((batch_size, *map(int, spec.shape[1:])), generator=random)
        return 2 * values - 1 if spec.is_float else (3 + 5 * values).long()

    return [tuple(draw(spec, batch_size) for spec in inputs) for batch_size in (2, 1)]
