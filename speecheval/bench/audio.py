"""Work out the seconds of audio that one inference reads or writes, for its real-time factor."""

from collections.abc import Callable, Mapping, Sequence
from math import prod

from torch import Tensor

from speecheval.bench.workload import Arrays, Workload
from speecheval.errors import RequestError, suggestion
from speecheval.export.network import Network
from speecheval.tensors import TensorSpec

AudioLength = Callable[[Arrays, Mapping[str, Tensor]], float]

_MAX_CHANNELS = 2


def stated_length(seconds: float, workload: Workload) -> AudioLength:
    """Use the length from `audio_s=`, which is the seconds of audio in each row of the batch."""
    if workload.varies:
        raise RequestError(
            f"audio_s={seconds:g} cannot be right for all inputs, since their shapes vary. "
            "Set sample_rate and audio=NAME, the tensor that holds the waveform."
        )
    total_s = seconds * (workload.batch_size or 1)
    return lambda inputs, outputs: total_s


def waveform_length(network: Network, name: str | None, sample_rate: int) -> AudioLength:
    """Use the length of the tensor `name`. The default tensor is the only float output."""
    names = [spec.name for spec in (*network.inputs, *network.outputs)]
    if name is None:
        name = _sole_output(network.outputs, names)
    elif name not in names:
        raise RequestError(f"audio={name} is not an input or output. {suggestion(name, names)}")

    def seconds(inputs: Arrays, outputs: Mapping[str, Tensor]) -> float:
        shape = tuple((outputs[name] if name in outputs else inputs[name]).shape)
        time_axis = max(range(len(shape)), key=shape.__getitem__, default=0)
        batch_size = shape[0] if time_axis else 1
        if not shape or prod(shape) > batch_size * shape[time_axis] * _MAX_CHANNELS:
            raise RequestError(
                f"{name} has the shape {list(shape)}, so it is not a waveform. Name the waveform "
                "with audio=NAME, or give the length as audio_s and leave out sample_rate."
            )
        return batch_size * shape[time_axis] / sample_rate if prod(shape) else 0.0

    return seconds


def _sole_output(outputs: Sequence[TensorSpec], names: Sequence[str]) -> str:
    floats = [spec.name for spec in outputs if spec.is_float]
    if len(floats) != 1:
        raise RequestError(
            f"Cannot tell which tensor is the waveform. Set audio= to one of: {', '.join(names)}."
        )
    return floats[0]
