"""Load Whisper from a transformers checkpoint (`model=whisper`), or from exported graphs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from speecheval.architectures.ctc.network import noise, speech
from speecheval.architectures.spec import ENCODER, ModelSpec, cached_spec
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.architectures.whisper.decoder import (
    DECODER_FOLDER,
    ENCODER_TYPE,
    WHOLE_TYPE,
    WhisperDecoder,
    runtime_decoder,
)
from speecheval.architectures.whisper.model import Whisper
from speecheval.architectures.whisper.modules import CrossAttention, DecoderStep, Encoder
from speecheval.architectures.whisper.steps import CROSS_ATTENTION, DECODER
from speecheval.errors import RequestError
from speecheval.export.graph import Graph
from speecheval.export.network import Network, TorchNetwork
from speecheval.features.config import FeatureChoice
from speecheval.io.files import compute_digest
from speecheval.lengths import LengthRule
from speecheval.loaders.hf.checkpoint import Checkpoint
from speecheval.loaders.hf.loader import translate_front_end
from speecheval.loaders.hub import find_checkpoint, find_settings
from speecheval.loaders.onnx.folder import read_network
from speecheval.tensors import TensorSpec

Task = Literal["transcribe", "translate"]

GRAPH_TYPES = (ENCODER_TYPE, WHOLE_TYPE, "whisper")
# The `model.*` keys that an export stores, and that `model=onnx` can set again.
EXPORTED_KEYS = ("language", "task", "prompt")
_STRIDE = 2
_MULTILINGUAL_TOKENS = 51865


@dataclass(frozen=True)
class WhisperModel:
    """Settings for `model=whisper`. If `language` is None, it is detected for each utterance."""

    path: str
    revision: str | None = None
    language: str | None = None
    task: Task | None = None
    decoder: Literal["transformers", "runtime"] = "runtime"
    adapter: str | None = None
    prompt: str | None = None

    def implied_keys(self) -> dict[str, str]:
        return {"decoder": self.decoder}

    def load(self, features: FeatureChoice) -> Whisper:
        checkpoint = find_checkpoint(self.path, self.revision, adapter=self.adapter)
        model = self.describe(checkpoint, features)
        networks = _networks(checkpoint, _cached_spec(checkpoint))
        names = networks if model.decoder.rules else [ENCODER]
        return replace(model, networks={name: networks[name] for name in names})

    def describe(self, checkpoint: Checkpoint, features: FeatureChoice) -> Whisper:
        """Return a `Whisper` with an empty `networks` field, for the caller to fill in."""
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
        spec = _cached_spec(checkpoint).with_features(features)
        # transformers refuses to tell an English-only model its language.
        is_implied = config["vocab_size"] == _MULTILINGUAL_TOKENS - 1 and self.language == "en"
        language = None if is_implied else self.language
        decoder = WhisperDecoder(checkpoint, language, task=self.task, prompt=self.prompt)
        if self.decoder == "runtime":
            decoder = runtime_decoder(decoder)
        digest = compute_digest([checkpoint.digest, self.language, self.task])
        if self.prompt:
            digest = compute_digest([digest, self.prompt])
        return Whisper(
            self.path,
            digest,
            spec,
            networks={},
            revision=checkpoint.revision,
            decoder=decoder,
            files_digest=checkpoint.digest,
        )


def load_exported(
    graphs: Mapping[str, Graph], folder: Path, config: Mapping[str, Any], features: FeatureChoice
) -> Whisper:
    """Load Whisper from a folder of ONNX graphs written by `speecheval export` or by optimum.

    `config` may set the language, the task and the prompt.
    """
    kind = config["model_type"]
    if kind != ENCODER_TYPE and DECODER not in graphs:
        raise RequestError(
            f"{folder} lacks a graph of Whisper's decoder. An export by optimum needs "
            "decoder_model.onnx and decoder_with_past_model.onnx beside encoder_model.onnx: use "
            "its task automatic-speech-recognition-with-past."
        )
    settings = folder if kind == "whisper" else folder / DECODER_FOLDER
    if not settings.is_dir():
        raise RequestError(
            f"{folder} has lost its {DECODER_FOLDER} folder. Export the model again."
        )
    keys: dict[str, Any] = {key: config.get(key) for key in EXPORTED_KEYS}
    source = WhisperModel(str(settings), **keys)
    if kind == ENCODER_TYPE:
        model = replace(source, decoder="transformers").load(features)
    else:
        model = source.describe(find_settings(settings), features)
    if model.decoder.unsupported:
        raise RequestError(
            f"The generation config in {settings} sets {model.decoder.unsupported}, which only "
            "transformers' decoder applies, and this export has no weights for that decoder. Run "
            "or export the original checkpoint with model=whisper model.decoder=transformers."
        )
    sized = {name: _sized(each, model.decoder.checkpoint.config) for name, each in graphs.items()}
    digests = [each.digest for each in graphs.values()]
    return replace(
        model,
        digest=compute_digest([model.digest, *digests]),
        files_digest=compute_digest([model.files_digest, *digests]),
        networks={name: read_network(graph) for name, graph in sized.items()},
    )


def _sized(graph: Graph, config: Mapping[str, Any]) -> Graph:
    """Return the graph with a fixed size for each input axis that never varies in Whisper.

    optimum marks such axes, for example the number of mel bins, as dynamic.
    """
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


def _cached_spec(checkpoint: Checkpoint) -> ModelSpec:
    def describe() -> ModelSpec:
        checkpoint.require_parts()
        front_end = translate_front_end(checkpoint.load("AutoFeatureExtractor").to_dict())
        no_tokens = Vocabulary((), 0)  # Whisper's own tokenizer turns its tokens into text.
        return ModelSpec(front_end, no_tokens, LengthRule(1, _STRIDE), layout="features_first")

    return cached_spec(checkpoint.digest, describe)


def _networks(checkpoint: Checkpoint, spec: ModelSpec) -> dict[str, Network]:
    config = checkpoint.config
    frames, width = config["max_source_positions"], config["d_model"]
    heads = config["decoder_attention_heads"]

    def floats(name: str, *shape: int) -> TensorSpec:
        return TensorSpec(name, "float32", ("batch", *shape))

    def keys_and_values(name: str, layer: int, length: int) -> list[TensorSpec]:
        shape = (heads, length, width // heads)
        return [floats(f"{name}_{kind}_{layer}", *shape) for kind in ("keys", "values")]

    def load(wrap: Callable[[Any], nn.Module], **changes: int) -> nn.Module:
        return wrap(checkpoint.load_weights("WhisperForConditionalGeneration", **changes)).eval()

    def step(
        name: str,
        wrap: Callable[[Any], nn.Module],
        *,
        inputs: list[TensorSpec],
        outputs: list[TensorSpec],
    ) -> Network:
        return TorchNetwork(
            digest=compute_digest([checkpoint.digest, name]),
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            load=partial(load, wrap, encoder_layers=0),
            examples=partial(_examples, inputs),
        )

    hidden = floats("last_hidden_state", frames, width)
    audio_caches = []
    step_inputs = [TensorSpec(name, "int64", ("batch",)) for name in ("tokens", "position")]
    step_outputs = [floats("logits", 1, config["vocab_size"])]
    for layer in range(config["decoder_layers"]):
        audio = keys_and_values("audio", layer, frames)
        audio_caches += audio
        step_inputs += keys_and_values("past", layer, config["max_target_positions"]) + audio
        step_outputs += keys_and_values("new", layer, 1)
    return {
        ENCODER: TorchNetwork(
            digest=checkpoint.digest,
            inputs=(floats("input_features", config["num_mel_bins"], frames * _STRIDE),),
            outputs=(hidden,),
            load=partial(load, Encoder),
            examples=lambda: [noise(spec.front_end, n, frames * _STRIDE)[:1] for n in (2, 1, 3)],
            speech=partial(speech, spec.front_end),
        ),
        CROSS_ATTENTION: step(
            CROSS_ATTENTION, CrossAttention, inputs=[hidden], outputs=audio_caches
        ),
        DECODER: step(DECODER, DecoderStep, inputs=step_inputs, outputs=step_outputs),
    }


def _examples(inputs: list[TensorSpec]) -> list[tuple[Tensor, ...]]:
    """Return two sets of random inputs: one to trace the ONNX graph, and one to check that graph.

    There are only two because a large model's KV cache takes gigabytes.
    """
    random = torch.Generator().manual_seed(0)

    def draw(spec: TensorSpec, batch_size: int) -> Tensor:
        values = torch.rand((batch_size, *map(int, spec.shape[1:])), generator=random)
        return 2 * values - 1 if spec.is_float else (3 + 5 * values).long()

    return [tuple(draw(spec, batch_size) for spec in inputs) for batch_size in (2, 1)]
