"""The user's module in our calling convention, and what can be learnt of it by running it."""

import inspect
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from speecheval.architectures.base import Layout
from speecheval.architectures.ctc.network import frames_in, noise
from speecheval.errors import RequestError, first_line
from speecheval.features.config import FrontEndConfig
from speecheval.lengths import LengthRule, measure_rule


@dataclass(frozen=True)
class Signature:
    """What a module takes. `batch_size` and `frames` are set where it takes that size alone."""

    takes_lengths: bool
    batch_size: int | None = None
    frames: int | None = None


@dataclass(frozen=True)
class Behaviour:
    """What a module gives. `axes` are those of its output's batch, frames and tokens."""

    axes: list[int]
    tokens: int
    span: int
    stride: int


class CustomNetwork(nn.Module):
    def __init__(self, inner: nn.Module, layout: Layout, axes: list[int]) -> None:
        super().__init__()
        self.inner, self.layout, self.axes = inner, layout, axes
        self.training = False  # A module from torch.export refuses eval().

    def forward(self, signal: Tensor, length: Tensor | None = None) -> Tensor:
        logits = _call(self.inner, self.layout, signal, length)[0].permute(self.axes).float()
        return logits.log_softmax(-1) if signal.dim() == 3 else logits


def read_signature(module: nn.Module, layout: Layout, *, exported: bool) -> Signature:
    if exported:
        assert isinstance(module, torch.fx.GraphModule)
        inputs = module.graph.find_nodes(op="placeholder")
        shape = inputs[0].meta["val"].shape
        sizes = shape[0], shape[1 if layout == "frames_first" else -1]
        return Signature(len(inputs) > 1, *(n if isinstance(n, int) else None for n in sizes))
    parameters = list(inspect.signature(module.forward).parameters.values())
    second = next((p for p in parameters[1:2] if p.kind is p.POSITIONAL_OR_KEYWORD), None)
    required = second is not None and second.default is second.empty
    if second and required and "mask" in second.name:
        raise RequestError(
            f"The network's forward takes {second.name}, where speecheval passes each row's "
            "length. Wrap it in a module that takes (signal, lengths)."
        )
    return Signature(required or (second is not None and "len" in second.name))


def observe(
    module: nn.Module,
    layout: Layout,
    takes: Signature,
    front_end: FrontEndConfig,
    subsampling: int | None,
) -> Behaviour:
    """Run the module on noise, to find the order of its output's axes and its length rule."""

    def run(length: int, batch_size: int = 1) -> tuple[Tensor, Tensor | None]:
        signal, lengths = noise(front_end, takes.batch_size or batch_size, takes.frames or length)
        given = lengths.fill_(length) if takes.takes_lengths else None
        try:
            with torch.no_grad():
                return _call(module, layout, signal, given)
        except Exception as error:  # The user's own module can fail in any way.
            raise RequestError(
                f"The network fails on features={front_end.name} of shape {list(signal.shape)}: "
                f"{first_line(error)}. Check the mel bins (features.n_mels) and model.layout."
            ) from error

    start = takes.frames // 4 if takes.frames else frames_in(front_end, 1.0)
    logits, lengths = run(start)
    if logits.dim() != 3:
        raise RequestError(
            f"The network gives an output of shape {list(logits.shape)}, where a CTC model gives "
            "[batch, frames, tokens]."
        )
    axes = _axes(logits.shape, run(start, batch_size=2)[0].shape, run(2 * start)[0].shape)

    def count_frames(length: int) -> int:
        logits, lengths = run(length)
        return logits.shape[axes[1]] if lengths is None else int(lengths[0])

    if subsampling is not None:
        rule = LengthRule(1, subsampling)
    elif takes.frames and (lengths is None or not takes.takes_lengths):
        raise RequestError(
            "This network takes one length alone, so its stride cannot be measured. "
            "Set model.subsampling to the input frames for each output frame."
        )
    else:
        rule = measure_rule(count_frames, start)
    return Behaviour(axes, logits.shape[axes[2]], rule.span, rule.stride)


def _axes(plain: torch.Size, larger_batch: torch.Size, more_frames: torch.Size) -> list[int]:
    """An axis is known by what makes it grow. Those that nothing moves keep the usual order."""
    batch, time = (
        next((axis for axis in range(3) if grown[axis] != plain[axis]), None)
        for grown in (larger_batch, more_frames)
    )
    unmoved = (axis for axis in range(3) if axis not in (batch, time))
    return [next(unmoved) if axis is None else axis for axis in (batch, time, None)]


def _call(
    module: nn.Module, layout: Layout, signal: Tensor, length: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Return the logits, and their lengths if the module gives them."""
    if layout == "frames_first" and signal.dim() == 3:
        signal = signal.transpose(1, 2).contiguous()
    result = module(signal) if length is None else module(signal, length)
    if isinstance(result, dict):
        result = result["logits"]
    logits, *rest = result if isinstance(result, tuple | list) else [result]
    lengths = (each for each in rest if isinstance(each, Tensor) and each.dim() == 1)
    return logits, next(lengths, None)
