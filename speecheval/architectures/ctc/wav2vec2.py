"""wav2vec2, HuBERT and WavLM, reimplemented so that padding does not change their output.

The weights come from the transformers library. Base-size models normalise the first convolution's
output by its mean and variance over time. In transformers, those statistics include the padding,
even with an attention mask. Here they exclude the padding.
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
    """Return whether `Wav2Vec2Network` can run the model that a transformers config describes."""
    extras = ("add_adapter", "conv_pos_batch_norm")
    return config.get("model_type") in MODEL_TYPES and not any(map(config.get, extras))


class Wav2Vec2Network(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        base = model.base_model
        self.convolutions = nn.ModuleList(
            map(_WaveformConvolution, base.feature_extractor.conv_layers)
        )
        self.projection = base.feature_projection
        self.positions = base.encoder.pos_conv_embed
        if parametrize.is_parametrized(self.positions.conv):
            parametrize.remove_parametrizations(self.positions.conv, "weight")
        self.norm, self.layers = base.encoder.layer_norm, base.encoder.layers
        self.norm_comes_last: bool = model.config.do_stable_layer_norm
        self.is_wavlm: bool = model.config.model_type == "wavlm"
        self.head = model.lm_head

    def forward(self, input_values: Tensor, length: Tensor) -> Tensor:
        """Return `[batch, frames, tokens]` logits, given `[batch, samples]` and the lengths."""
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
            positions = None  # The first layer computes this bias, and the others reuse it.
            for layer in self.layers:
                hidden, positions = layer(hidden, attention_mask=valid, position_bias=positions)[:2]
            return hidden
        bias = attention_bias(valid)
        for layer in self.layers:
            hidden = _first(layer(hidden, attention_mask=bias))
        return hidden


class _WaveformConvolution(nn.Module):
    """One convolution layer of the feature encoder, run as a matmul on channels-last input."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.rule = LengthRule(source.conv.kernel_size[0], source.conv.stride[0])
        self.linear = as_linear(source.conv)
        self.norm = getattr(source, "layer_norm", None)
        self.activation = source.activation
        if isinstance(self.norm, nn.GroupNorm):
            # The norm subtracts the mean, which would cancel the bias.
            self.linear.bias = None  # type: ignore[assignment]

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
        # The convolution's output is the network's largest tensor. Because the convolution is
        # linear, the norm can be applied to its small input and to its weights instead.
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
