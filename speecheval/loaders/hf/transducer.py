"""The networks of transformers' `ParakeetForRNNT` and `ParakeetForTDT`."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from speecheval.architectures.fastconformer import ParakeetTransducerEncoder
from speecheval.architectures.spec import ENCODER, ModelSpec, SearchRules
from speecheval.architectures.transducer.modules import Joint, Predictor
from speecheval.architectures.transducer.networks import TransducerSizes, transducer_networks
from speecheval.architectures.transducer.steps import PREDICTOR
from speecheval.export.network import Implementation, TorchNetwork
from speecheval.features.front_end import valid_frames
from speecheval.io.cache import cached_value
from speecheval.loaders.hf.checkpoint import Checkpoint

AUTO_CLASSES = {"parakeet_rnnt": "AutoModelForRNNT", "parakeet_tdt": "AutoModelForTDT"}


def search_rules(config: Any) -> SearchRules:
    return SearchRules(tuple(getattr(config, "durations", ())), config.max_symbols_per_step)


def load_networks(
    checkpoint: Checkpoint, spec: ModelSpec, implementation: Implementation
) -> dict[str, TorchNetwork]:
    def read_sizes() -> list[int]:
        config = checkpoint.load("AutoConfig")
        return [config.decoder_hidden_size, config.num_decoder_layers]

    width, layers = cached_value("modules", [checkpoint.digest, PREDICTOR], read_sizes)
    load = partial(_module, checkpoint, implementation == "stock")
    sizes = TransducerSizes(joint=width, layers=layers, hidden=width, cell=width)
    return transducer_networks(
        checkpoint.digest, spec, sizes, load=load, implementation=implementation
    )


def _module(checkpoint: Checkpoint, stock: bool, name: str) -> nn.Module:
    config = checkpoint.load("AutoConfig")
    if name != ENCODER:
        config.encoder_config.num_hidden_layers = 0  # Leave the encoder's weights on disk.
    model = checkpoint.load_weights(AUTO_CLASSES[config.model_type], config=config)
    if name == ENCODER:
        return (_StockEncoder if stock else ParakeetTransducerEncoder)(model).eval()
    if name == PREDICTOR:
        decoder = model.decoder
        projection = decoder.decoder_projector
        return Predictor(decoder.embedding, decoder.lstm, projection, stock=stock).eval()
    return Joint(model.joint.activation, model.joint.head).eval()


class _StockEncoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder, self.projection = model.encoder, model.encoder_projector

    def forward(self, signal: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        mask = valid_frames(length, signal.shape[2]).long()
        encoded = self.encoder(signal.transpose(1, 2), mask, output_attention_mask=True)
        frames = self.projection(encoded.last_hidden_state).float()
        return frames.transpose(1, 2), encoded.attention_mask.long().sum(1)
