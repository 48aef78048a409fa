"""Layers that the networks share."""

import torch
from torch import Tensor, nn

# Low enough that exp() gives exactly zero, but within the range of fp16.
_MASKED_SCORE = -30000.0


def attention_bias(valid: Tensor) -> Tensor:
    """Turn a `[batch, frames]` mask of unpadded frames into an additive attention mask.

    The result is `[batch, 1, 1, frames]`, and is a large negative number at each padded key.
    """
    return torch.where(valid, 0.0, _MASKED_SCORE)[:, None, None]


def in_matmul_dtype(tensor: Tensor) -> Tensor:
    """Cast to autocast's dtype, if autocast is on.

    Left in fp32, `tensor` would promote a large half-precision operand to fp32.
    """
    kind = tensor.device.type
    is_on = kind != "meta" and torch.is_autocast_enabled(kind)
    return tensor.to(torch.get_autocast_dtype(kind)) if is_on else tensor


def linear_with(weight: Tensor) -> nn.Linear:
    """Return a linear layer with this `[outputs, inputs]` weight, and no bias."""
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight)
    return linear


def as_linear(convolution: nn.Conv1d) -> nn.Linear:
    """Return a linear layer that computes the convolution from a flattened window of frames."""
    weight = convolution.weight.detach().transpose(1, 2).flatten(1)
    linear = linear_with(weight.contiguous())
    linear.bias = convolution.bias  # type: ignore[assignment]
    return linear
