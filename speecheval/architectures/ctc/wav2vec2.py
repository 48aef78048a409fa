"""wav2vec2, HuBERT and WavLM over transformers' weights, made exact under padding.

The base models normalise their first convolution over time, so in transformers zero padding
changes their output, mask or no mask. Here those statistics cover the valid frames alone.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from speecheval.architectures.layers import as_linear, attention_bias
from speecheval.features.front_end import valid_frames
from speecheval.lengths import LengthRule

MODEL_TYPES = ("wav2vec2", "hubert", "wavlm")


def fits(config: dict[str, Any]) -> bool:
    """Tell whether this module covers every layer that the configuration asks for."""
    extras = ("add_adapter", "conv_pos_batch_norm")
    return config.get("model_type") in MODEL_TYPES and not any(map(config.get, extras))


class Wav2Vec2Network(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        base = model.base_model
        self.convolutions = nn.ModuleList(map(_Convolution, base.feature_extractor.conv_layers))
        self.projection = base.feature_projection
        self.positions = base.encoder.pos_conv_embed
        if parametrize.is_parametrized(self.positions.conv):
            parametrize.remove_parametrizations(self.positions.conv, "weight")
        self.norm, self.layers = base.encoder.layer_norm, base.encoder.layers
        self.norm_comes_last: bool = model.config.do_stable_layer_norm
        self.is_wavlm: bool = model.config.model_type == "wavlm"
        self.head = model.lm_head

    def forward(self, input_values: Tensor, length: Tensor) -> Tensor:
        """Take `[batch, samples]` and `[batch]`; return logits for each frame."""
        hidden = input_values[:, :, None]
        for convolution in self.convolutions:
            hidden, length = convolution(hidden, length)
        valid = valid_frames(length, hidden.shape[1])
        hidden = _first(self.projection(hidden.float())).float() * valid[:, :, None]
        hidden = hidden + self.positions(hidden)
        if self.norm_comes_last:
            return self.head(self.norm(self._attend(hidden, valid))).float()
        return self.head(self._attend(self.norm(hidden), valid)).float()

    def _attend(self, hidden: Tensor, valid: Tensor) -> Tensor:
        if self.is_wavlm:
            shared = None
            for layer in self.layers:
                hidden, shared = layer(hidden, attention_mask=valid, position_bias=shared)[:2]
            return hidden
        bias = attention_bias(valid)
        for layer in self.layers:
            hidden = _first(layer(hidden, attention_mask=bias))
        return hidden


class _Convolution(nn.Module):
    """One layer of the waveform encoder, as a matmul with channels last."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.rule = LengthRule(source.conv.kernel_size[0], source.conv.stride[0])
        self.linear = as_linear(source.conv)
        self.norm = getattr(source, "layer_norm", None)
        self.activation = source.activation
        if isinstance(self.norm, nn.GroupNorm):
            self.linear.bias = None  # type: ignore[assignment]  # The norm would subtract it again.

    def forward(self, hidden: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        frames, length = self.rule.of(hidden.shape[1]), self.rule.of(length)
        starts = torch.arange(frames, device=hidden.device) * self.rule.stride
        taps = starts[:, None] + torch.arange(self.rule.span, device=hidden.device)
        patches = hidden.index_select(1, taps.flatten())
        patches = patches.reshape(hidden.shape[0], frames, self.linear.in_features)
        if isinstance(self.norm, nn.GroupNorm):
            hidden = self._normalized_over_time(patches, length, self.norm)
        else:
            hidden = self.linear(patches)
            hidden = self.norm(hidden.float()) if self.norm else hidden
        return self.activation(hidden), length

    def _normalized_over_time(self, patches: Tensor, length: Tensor, norm: nn.GroupNorm) -> Tensor:
        # The layer is linear, so the norm can work on its small input and on its weights, and
        # leave alone its output, the largest tensor of the network.
        keep = valid_frames(length, patches.shape[1])[:, :, None].float()
        count = length[:, None, None].float()
        centred = (patches - (patches * keep).sum(1, keepdim=True) / count) * keep
        weight = self.linear.weight.float()
        size = torch.linalg.vector_norm(weight @ centred.transpose(1, 2), dim=2, dtype=weight.dtype)
        scale = norm.weight * torch.rsqrt(size[:, None] ** 2 / count + norm.eps)
        shift = norm.bias.expand_as(scale)
        return torch.cat([centred, keep], 2) @ torch.cat([weight.T * scale, shift], 1)


def _first(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    return result[0] if isinstance(result, tuple) else result
