"""The network that a benchmark times: any ONNX graph, or one network of a speech model."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor

from speecheval.architectures.input_layout import InputLayout
from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.spec import ENCODER, ModelSpec
from speecheval.bench.sizes import by_name, choose_sizes, dim_key
from speecheval.bench.spec import BenchSpec
from speecheval.bench.workload import Arrays, Workload, from_files, seeded
from speecheval.errors import RequestError, suggestion
from speecheval.export.graph import read_graph
from speecheval.export.network import Network
from speecheval.loaders.onnx.files import find_graphs
from speecheval.loaders.onnx.folder import read_network

T = TypeVar("T")
# Takes an inference's inputs and outputs, and returns the seconds of audio that it read or wrote.
AudioLength = Callable[[Arrays, Mapping[str, Tensor]], float]

_MAX_CHANNELS = 2


@dataclass(frozen=True)
class Subject:
    """The network to time, with what is known about its inputs.

    `step` is the network's name if it runs at every decoding step, such as a transducer's `joint`.
    For an encoder, `step` is None. `model_spec` is set only for a speech model's encoder. `values`
    (default input values) and `sample_rate` are set only for a Piper text-to-speech model.
    """

    path: str
    digest: str
    network: Network
    model_spec: ModelSpec | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    sample_rate: int | None = None
    step: str | None = None

    @classmethod
    def of_model(cls, model: NetworkModel, name: str) -> "Subject":
        network = _named(model.networks, name)
        if name == ENCODER:
            return cls(model.path, model.digest, network, model_spec=model.spec)
        return cls(model.path, model.digest, network, step=name)

    @classmethod
    def of_graph(cls, path: str, revision: str | None, name: str) -> "Subject":
        graph = read_graph(_named(find_graphs(path, revision)[0], name))
        takes_scales = any(spec.name == "scales" for spec in graph.inputs)
        values, sample_rate = _piper_voice(graph.path) if takes_scales else ({}, None)
        step = None if name == ENCODER else name
        network = read_network(graph)
        return cls(path, graph.digest, network, values=values, sample_rate=sample_rate, step=step)

    def workload(self, job: BenchSpec) -> Workload:
        specs = self.network.inputs
        values = by_name("values", job.values, (spec.name for spec in specs))
        if job.inputs:
            if job.dims or job.batch_size not in (None, 1):
                raise RequestError(
                    "inputs= already gives every shape. Leave out dims and batch_size."
                )
            return from_files(specs, Path(job.inputs).expanduser(), values, seed=job.seed)
        dims = {**self._audio_dims(job), **job.dims}
        hint = "audio_s=SECONDS" if self.model_spec else "give real inputs as inputs=FILE.npz"
        sizes = choose_sizes(specs, dims, job.batch_size, hint=hint)
        values = {**self.values, **values}
        return seeded(specs, sizes, values, seed=job.seed, sample_rate=job.sample_rate)

    def audio_length(self, job: BenchSpec, workload: Workload) -> AudioLength | None:
        """Return a function that tells how many seconds of audio an inference read or produced.

        Return None if neither the settings nor the model give a way to tell.
        """
        if job.audio_s:
            return _stated_length(job.audio_s, workload)
        if sample_rate := job.sample_rate or self.sample_rate:
            return _waveform_length(self.network, job.audio, sample_rate)
        if job.audio:
            raise RequestError(f"audio={job.audio} needs its sample rate. Set sample_rate.")
        if not self.model_spec:
            return None
        input_layout, front_end = self._input_layout(self.model_spec), self.model_spec.front_end

        def seconds(inputs: Arrays, outputs: object) -> float:
            if lengths_or_masks := (*input_layout.lengths, *input_layout.masks):
                frames = int(inputs[lengths_or_masks[0].name].sum())
            else:
                shape = inputs[input_layout.signal.name].shape
                frames = shape[0] * shape[input_layout.time_axis]
            return frames * front_end.rule.stride / front_end.sample_rate

        return seconds

    def _input_layout(self, model_spec: ModelSpec) -> InputLayout:
        return InputLayout.of(self.network.inputs, model_spec.front_end, model_spec.layout)

    def _audio_dims(self, job: BenchSpec) -> dict[str, int]:
        """Return `{time axis name: size}` for an encoder input that holds `job.audio_s` seconds."""
        if not (self.model_spec and job.audio_s):
            return {}
        input_layout, front_end = self._input_layout(self.model_spec), self.model_spec.front_end
        size = input_layout.signal.shape[input_layout.time_axis]
        if isinstance(size, int):
            return {}
        if dim_key(size) in job.dims:
            raise RequestError(f"audio_s and dims.{size} both set this model's length. Give one.")
        return {size: front_end.rule(round(job.audio_s * front_end.sample_rate))}


def _stated_length(seconds: float, workload: Workload) -> AudioLength:
    """Return a function that gives a batch's audio duration as `seconds` times the batch size."""
    if workload.varies:
        raise RequestError(
            f"audio_s={seconds:g} cannot be right for all inputs, since their shapes vary. "
            "Set sample_rate and audio=NAME, the tensor that holds the waveform."
        )
    total_s = seconds * (workload.batch_size or 1)
    return lambda inputs, outputs: total_s


def _waveform_length(network: Network, name: str | None, sample_rate: int) -> AudioLength:
    """Return a function that gives a batch's audio duration from the size of its waveform tensor.

    `name` is the input or output that holds the waveform. If `name` is None, the network must have
    exactly one float output, which is taken as the waveform.
    """
    names = [spec.name for spec in (*network.inputs, *network.outputs)]
    if name is None:
        floats = [spec.name for spec in network.outputs if spec.is_float]
        if len(floats) != 1:
            raise RequestError(
                "Cannot tell which tensor is the waveform. "
                f"Set audio= to one of: {', '.join(names)}."
            )
        name = floats[0]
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


def _named(networks: Mapping[str, T], name: str) -> T:
    if name not in networks:
        raise RequestError(f"This model has no network={name}. {suggestion(name, networks)}")
    return networks[name]


def _piper_voice(graph: Path) -> tuple[dict[str, Any], int | None]:
    """Return the `scales` input and the sample rate of a Piper text-to-speech voice.

    They are read from `X.onnx.json` beside the graph. Without that file, return `({}, None)`.
    """
    path = graph.with_name(f"{graph.name}.json")
    if not path.is_file():
        return {}, None
    try:
        voice = json.loads(path.read_bytes())
        scales = [voice["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
        return {"scales": scales}, int(voice["audio"]["sample_rate"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RequestError(
            f"{path} is not a Piper voice's config ({type(error).__name__}: {error}). "
            "Fix it, or move it away and set sample_rate and values.scales."
        ) from error
