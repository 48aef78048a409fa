"""A faster implementation of Parakeet's FastConformer, with NeMo's inputs and outputs.

It uses the weights of transformers' `ParakeetEncoder`, and gives the same output with less work.
Position embeddings are projected once for the whole batch, or once for the model. Pointwise
convolutions are matmuls, and batch norm is folded into the convolution before it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from speecheval.architectures.layers import as_linear, attention_bias, in_matmul_dtype
from speecheval.features.front_end import valid_frames

# The longest input whose position projections are stored, in frames. For Parakeet this is 41 s.
_TABLE_FRAMES = 512


class _Encoder(nn.Module):
    def __init__(self, encoder: Any, head: nn.Linear) -> None:
        super().__init__()
        self.subsampling = encoder.subsampling.layers
        self.projection = encoder.subsampling.linear
        self.input_scale: float = encoder.input_scale
        self.frequencies = nn.Buffer(encoder.encode_positions.inv_freq.float())
        self.blocks = nn.ModuleList(_Block(layer) for layer in encoder.layers)
        self.head = head

    def encode(self, audio_signal: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """Return the final layer's output and its lengths, given `[batch, mels, frames]` input."""
        hidden, length = self._subsample(audio_signal, length)
        frames = hidden.shape[1]
        valid = valid_frames(length, frames)
        shared = self._positions(frames), valid[:, :, None].float(), attention_bias(valid)
        positions, keep, bias = map(in_matmul_dtype, shared)
        for block in self.blocks:
            hidden = block(hidden, positions, keep, bias)
        return self.head(hidden).float(), length

    def tabulate_positions(self) -> None:
        """Project the positions once in each layer, so that later calls only look them up."""
        positions = in_matmul_dtype(self._positions(_TABLE_FRAMES))
        for layer in self.modules():
            if isinstance(layer, _Attention):
                layer.table = layer.position(positions)

    def _positions(self, frames: int) -> Tensor:
        """Embed every distance between two of `frames` frames, as `[1, distances, width]`."""
        distances = torch.arange(frames - 1, -frames, -1, device=self.frequencies.device)
        angles = distances[:, None].float() * self.frequencies
        width = 2 * len(self.frequencies)
        return torch.stack([angles.sin(), angles.cos()], -1).reshape(1, -1, width)

    def _subsample(self, features: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        hidden = features.transpose(1, 2)[:, None]
        for layer in self.subsampling:
            if isinstance(layer, nn.Conv2d) and layer.stride[0] > 1:
                # Only these layers look across time, so only they could see the padding.
                hidden = hidden * valid_frames(length, hidden.shape[2])[:, None, :, None]
                span = layer.kernel_size[0] - 2 * int(layer.padding[0])
                length = (length - span) // layer.stride[0] + 1
            hidden = layer(hidden)
        projected = self.projection(hidden.transpose(1, 2).flatten(2))
        return projected.float() * self.input_scale, length


class ParakeetNetwork(_Encoder):
    def __init__(self, model: Any) -> None:
        super().__init__(model.encoder, as_linear(model.ctc_head))

    def forward(self, audio_signal: Tensor, length: Tensor) -> Tensor:
        return functional.log_softmax(self.encode(audio_signal, length)[0], -1)


class ParakeetTransducerEncoder(_Encoder):
    def __init__(self, model: Any) -> None:
        super().__init__(model.encoder, model.encoder_projector)

    def forward(self, audio_signal: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        frames, length = self.encode(audio_signal, length)
        return frames.transpose(1, 2), length


class _Block(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.first = nn.Sequential(layer.norm_feed_forward1, layer.feed_forward1)
        self.attention_norm = layer.norm_self_att
        self.attention = _Attention(layer.self_attn)
        self.convolution_norm = layer.norm_conv
        self.convolution = _ConformerConvolution(layer.conv)
        self.second = nn.Sequential(layer.norm_feed_forward2, layer.feed_forward2)
        self.norm = layer.norm_out

    def forward(self, hidden: Tensor, positions: Tensor, keep: Tensor, bias: Tensor) -> Tensor:
        hidden = hidden + 0.5 * self.first(hidden)
        hidden = hidden + self.attention(self.attention_norm(hidden), positions, bias)
        hidden = hidden + self.convolution(self.convolution_norm(hidden), keep)
        return self.norm(hidden + 0.5 * self.second(hidden))


class _Attention(nn.Module):
    """Transformer-XL attention: a score is a content term plus a term for relative position."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        self.query, self.key, self.value = source.q_proj, source.k_proj, source.v_proj
        self.position, self.out = source.relative_k_proj, source.o_proj
        self.content_bias = nn.Buffer(source.bias_u.detach()[:, None])
        self.position_bias = nn.Buffer(source.bias_v.detach()[:, None])
        self.head_size: int = source.head_dim
        self.groups: int = source.num_key_value_groups
        self.table: Tensor | None = None

    def forward(self, hidden: Tensor, positions: Tensor, bias: Tensor) -> Tensor:
        hidden = in_matmul_dtype(hidden)  # Cast once, and not in each of the projections.
        query, key, value = (
            self._heads(layer(hidden)) for layer in (self.query, self.key, self.value)
        )
        if self.groups > 1:
            key, value = (tensor.repeat_interleave(self.groups, 1) for tensor in (key, value))
        scale = self.head_size**-0.5
        by_distance = ((query + self.position_bias) * scale) @ self._project(positions)
        mixed = functional.scaled_dot_product_attention(
            query + self.content_bias, key, value, _by_key(by_distance) + bias, scale=scale
        )
        return self.out(mixed.transpose(1, 2).flatten(2))

    def _project(self, positions: Tensor) -> Tensor:
        """Return the positions' projections, as `[1, heads, head size, distances]`."""
        distances = positions.shape[1]
        if self.table is not None and distances <= self.table.shape[1]:
            projected = self.table.narrow(1, (self.table.shape[1] - distances) // 2, distances)
        else:
            projected = self.position(positions)
        # With -1 for the length, an exported graph computes this shape without using the audio.
        heads = len(self.position_bias)
        return projected.reshape(1, -1, heads, self.head_size).permute(0, 2, 3, 1)

    def _heads(self, hidden: Tensor) -> Tensor:
        return hidden.unflatten(2, (-1, self.head_size)).transpose(1, 2)


def _by_key(scores: Tensor) -> Tensor:
    """Apply Transformer-XL's relative shift: `[.., query, distance]` to `[.., query, key]`."""
    batch, heads, frames, distances = scores.shape
    shifted = functional.pad(scores, (1, 0)).reshape(batch, heads, distances + 1, frames)
    return shifted[:, :, 1:].reshape(batch, heads, frames, distances)[..., :frames]


class _ConformerConvolution(nn.Module):
    def __init__(self, source: Any) -> None:
        super().__init__()
        self.expand = as_linear(source.pointwise_conv1)
        self.activation = source.activation
        self.contract = as_linear(source.pointwise_conv2)
        # This is a Conv2d because ONNX Runtime has no fast depthwise kernel for one dimension.
        fused = fuse_conv_bn_eval(source.depthwise_conv, source.norm)
        channels, size = fused.out_channels, fused.kernel_size[0]
        self.depthwise = nn.Conv2d(
            channels, channels, (1, size), padding=(0, source.padding), groups=channels
        )
        self.depthwise.weight = nn.Parameter(fused.weight.detach()[:, :, None])
        self.depthwise.bias = fused.bias

    def forward(self, hidden: Tensor, keep: Tensor) -> Tensor:
        gated = functional.glu(self.expand(hidden), -1) * keep
        mixed = self.depthwise(gated.transpose(1, 2)[:, :, None])[:, :, 0].transpose(1, 2)
        return self.contract(self.activation(mixed))
