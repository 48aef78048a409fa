"""Call the user's module, and find out what it takes and returns."""

import inspect
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from speecheval.architectures.ctc.network import frames_in, noise
from speecheval.architectures.spec import Layout
from speecheval.errors import RequestError, first_line
from speecheval.features.config import FrontEndConfig
from speecheval.lengths import LengthRule, measure_rule


@dataclass(frozen=True)
class Signature:
    """The inputs that a module takes. `batch_size` and `frames` are None unless they are fixed."""

    takes_lengths: bool
    batch_size: int | None = None
    frames: int | None = None


@dataclass(frozen=True)
class ModuleOutput:
    """The format of a module's logits. `axes` is [batch axis, frame axis, token axis]."""

    axes: list[int]
    tokens: int
    span: int
    stride: int

    @property
    def rule(self) -> LengthRule:
        return LengthRule(self.span, self.stride)


class CustomNetwork(nn.Module):
    """Wraps the user's module so that it returns `[batch, frames, tokens]`."""

    def __init__(self, inner: nn.Module, layout: Layout, axes: list[int]) -> None:
        super().__init__()
        self.inner, self.layout, self.axes = inner, layout, axes
        self.training = False  # A module from torch.export refuses eval().

    def forward(self, signal: Tensor, length: Tensor | None = None) -> Tensor:
        logits = _call(self.inner, self.layout, signal, length)[0].permute(self.axes).float()
        return logits.log_softmax(-1) if signal.dim() == 3 else logits


def _read_signature(module: nn.Module, layout: Layout, *, exported: bool) -> Signature:
    if exported:
        assert isinstance(module, torch.fx.GraphModule)
        inputs = module.graph.find_nodes(op="placeholder")
        shape = inputs[0].meta["val"].shape
        batch_size, frames = shape[0], shape[1 if layout == "frames_first" else -1]
        # A dynamic size is a symbol, not an int.
        return Signature(
            takes_lengths=len(inputs) > 1,
            batch_size=batch_size if isinstance(batch_size, int) else None,
            frames=frames if isinstance(frames, int) else None,
        )
    parameters = list(inspect.signature(module.forward).parameters.values())
    if len(parameters) < 2 or parameters[1].kind is not inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return Signature(takes_lengths=False)
    second = parameters[1]
    required = second.default is second.empty
    if required and "mask" in second.name:
        raise RequestError(
            f"The network's forward takes {second.name} as its second argument, but speecheval "
            "passes lengths there. Wrap the network in a module that takes (signal, lengths)."
        )
    return Signature(takes_lengths=required or "len" in second.name)


def measure_module(
    module: nn.Module,
    *,
    layout: Layout,
    front_end: FrontEndConfig,
    subsampling: int | None,
    exported: bool = False,
) -> tuple[Signature, ModuleOutput]:
    """Run a module on noise, and return which inputs it takes and the format of its logits.

    `exported` says that the module comes from `torch.export`.
    """
    signature = _read_signature(module, layout, exported=exported)

    def run(length: int, batch_size: int = 1) -> tuple[Tensor, Tensor | None]:
        signal, lengths = noise(
            front_end, signature.batch_size or batch_size, signature.frames or length
        )
        given = lengths.fill_(length) if signature.takes_lengths else None
        try:
            with torch.no_grad():
                return _call(module, layout, signal, given)
        except Exception as error:  # The user's own module can fail in any way.
            raise RequestError(
                f"The network fails on features={front_end.name} of shape {list(signal.shape)}: "
                f"{first_line(error)}. Check the mel bins (features.n_mels) and model.layout."
            ) from error

    start = signature.frames // 4 if signature.frames else frames_in(front_end, 1.0)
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
    elif signature.frames and (lengths is None or not signature.takes_lengths):
        raise RequestError(
            "This network has a fixed input length, so its stride cannot be measured. "
            "Set model.subsampling to the number of input frames per output frame."
        )
    else:
        rule = measure_rule(count_frames, start)
    output = ModuleOutput(axes, tokens=logits.shape[axes[2]], span=rule.span, stride=rule.stride)
    return signature, output


def _axes(plain: torch.Size, larger_batch: torch.Size, more_frames: torch.Size) -> list[int]:
    """Return the positions of the batch, frame and token axes, from three output shapes.

    `plain` is the output's shape for a small input. The other two are its shapes when the input's
    batch size or length is increased. An axis that does not grow is placed by assuming the order
    (batch, frames, tokens).
    """
    batch, time = (
        next((axis for axis in range(3) if grown[axis] != plain[axis]), None)
        for grown in (larger_batch, more_frames)
    )
    constant = (axis for axis in range(3) if axis not in (batch, time))
    return [next(constant) if axis is None else axis for axis in (batch, time, None)]


def _call(
    module: nn.Module, layout: Layout, signal: Tensor, length: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Call the user's module. Return its logits, and its output lengths or None."""
    if layout == "frames_first" and signal.dim() == 3:
        signal = signal.transpose(1, 2).contiguous()
    result = module(signal) if length is None else module(signal, length)
    if isinstance(result, dict):
        result = result["logits"]
    logits, *rest = result if isinstance(result, tuple | list) else [result]
    lengths = (each for each in rest if isinstance(each, Tensor) and each.dim() == 1)
    return logits, next(lengths, None)
