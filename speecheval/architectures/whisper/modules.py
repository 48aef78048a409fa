"""Whisper split into three exportable modules, whose shapes are fixed except for batch size."""

from typing import Any

import torch
from torch import Tensor, nn

from speecheval.architectures.layers import attention_bias, linear_with


class Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.model.encoder

    def forward(self, input_features: Tensor) -> Tensor:
        return self.encoder(input_features).last_hidden_state.float()


class CrossAttention(nn.Module):
    """Computes each decoder layer's cross-attention keys and values from the encoder's output.

    Every returned tensor is `[batch, heads, frames, head size]`.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        attentions = [layer.encoder_attn for layer in model.model.decoder.layers]
        self.projections = nn.ModuleList(
            p for each in attentions for p in (each.k_proj, each.v_proj)
        )
        self.heads: int = model.config.decoder_attention_heads

    def forward(self, hidden: Tensor) -> tuple[Tensor, ...]:
        return tuple(_split(each(hidden), self.heads).contiguous() for each in self.projections)


class DecoderStep(nn.Module):
    """Decodes one token per utterance, and returns the logits and the token's keys and values."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        decoder = model.model.decoder
        self.tokens, self.positions = decoder.embed_tokens.weight, decoder.embed_positions.weight
        self.layers, self.norm = nn.ModuleList(map(_Layer, decoder.layers)), decoder.layer_norm
        # The head gets its own copy of the embedding's weights. If they were shared, they would be
        # transposed at every step and could not be quantised.
        self.head = linear_with(model.proj_out.weight.detach().clone())

    def forward(self, tokens: Tensor, position: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        """Decode one token, with four tensors in `caches` for each layer.

        A layer's tensors are its self-attention keys and values, then its cross-attention ones.
        """
        embedded = self.tokens.index_select(0, tokens) + self.positions.index_select(0, position)
        hidden = embedded[:, None]
        written = torch.arange(caches[0].shape[2], device=tokens.device) < position[:, None]
        bias = attention_bias(written)
        new: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            hidden, *key_and_value = layer(hidden, bias, *caches[4 * index : 4 * index + 4])
            new += key_and_value
        return self.head(self.norm(hidden)).float(), *new


class _Layer(nn.Module):
    def __init__(self, source: Any) -> None:
        super().__init__()
        own, cross = source.self_attn, source.encoder_attn
        self.query, self.key, self.value = own.q_proj, own.k_proj, own.v_proj
        self.out = own.out_proj
        self.cross_query, self.cross_out = cross.q_proj, cross.out_proj
        self.norm, self.cross_norm = source.self_attn_layer_norm, source.encoder_attn_layer_norm
        self.feed_forward = nn.Sequential(
            source.final_layer_norm, source.fc1, source.activation_fn, source.fc2
        )
        self.heads: int = own.num_heads
        self.scale: float = own.scaling

    def forward(
        self,
        hidden: Tensor,
        bias: Tensor,
        keys: Tensor,
        values: Tensor,
        audio_keys: Tensor,
        audio_values: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.norm(hidden)
        query, key, value = (
            _split(p(normed), self.heads) for p in (self.query, self.key, self.value)
        )
        query = query * self.scale
        # The new token is scored separately, because appending it would copy the cache.
        scores = torch.cat([_scores(query, keys) + bias, _scores(query, key).float()], -1)
        scores = scores.softmax(-1)
        hidden = hidden + self.out(_merge(scores[..., :-1] @ values + scores[..., -1:] * value))
        query = _split(self.cross_query(self.cross_norm(hidden)), self.heads) * self.scale
        weights = _scores(query, audio_keys).float().softmax(-1)
        hidden = hidden + self.cross_out(_merge(weights @ audio_values))
        return hidden + self.feed_forward(hidden), key, value


def _scores(query: Tensor, keys: Tensor) -> Tensor:
    return query @ keys.transpose(2, 3)


def _split(hidden: Tensor, heads: int) -> Tensor:
    return hidden.unflatten(2, (heads, -1)).transpose(1, 2)


def _merge(hidden: Tensor) -> Tensor:
    return hidden.transpose(1, 2).flatten(2)
