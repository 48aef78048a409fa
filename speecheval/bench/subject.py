"""What is timed: a bare ONNX graph, or the network of one of our models."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from speecheval.architectures.base import ENCODER, Model, ModelSpec
from speecheval.architectures.input_layout import InputLayout
from speecheval.bench.audio import AudioLength, stated_length, waveform_length
from speecheval.bench.options import Options
from speecheval.bench.sizes import by_name, choose_sizes, dim_key
from speecheval.bench.workload import Arrays, Workload, from_files, seeded
from speecheval.errors import RequestError, suggestion
from speecheval.export.graph import read_graph
from speecheval.export.network import Network
from speecheval.loaders.onnx.files import find_graphs
from speecheval.loaders.onnx.folder import read_network

T = TypeVar("T")


@dataclass(frozen=True)
class Subject:
    """`model_spec` is a model's. `values` and `sample_rate` come from a graph's own files.

    `step` names the network, unless it is the encoder.
    """

    path: str
    digest: str
    network: Network
    model_spec: ModelSpec | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    sample_rate: int | None = None
    step: str | None = None

    @classmethod
    def of_model(cls, model: Model, name: str = ENCODER) -> "Subject":
        spec, step = (model.spec, None) if name == ENCODER else (None, name)
        return cls(model.path, model.digest, _named(model.networks, name), spec, step=step)

    @classmethod
    def of_graph(cls, path: str, revision: str | None = None, name: str = ENCODER) -> "Subject":
        graph = read_graph(_named(find_graphs(path, revision)[0], name))
        takes_scales = any(spec.name == "scales" for spec in graph.inputs)
        values, sample_rate = _piper_voice(graph.path) if takes_scales else ({}, None)
        step = None if name == ENCODER else name
        return cls(path, graph.digest, read_network(graph), None, values, sample_rate, step)

    def workload(self, options: Options) -> Workload:
        specs = self.network.inputs
        values = by_name("values", options.values, (spec.name for spec in specs))
        if options.inputs:
            if options.dims or options.batch_size not in (None, 1):
                raise RequestError("inputs= settles every shape. Leave out dims and batch_size.")
            return from_files(specs, Path(options.inputs).expanduser(), values, options.seed)
        dims = {**self._audio_dims(options), **options.dims}
        hint = "audio_s=SECONDS" if self.model_spec else "give real inputs as inputs=FILE.npz"
        sizes = choose_sizes(specs, dims, options.batch_size, hint)
        return seeded(specs, sizes, {**self.values, **values}, options.seed, options.sample_rate)

    def audio_length(self, options: Options, workload: Workload) -> AudioLength | None:
        if options.audio_s:
            return stated_length(options.audio_s, workload)
        if sample_rate := options.sample_rate or self.sample_rate:
            return waveform_length(self.network, options.audio, sample_rate)
        if options.audio:
            raise RequestError(f"audio={options.audio} needs its sample rate. Set sample_rate.")
        if not self.model_spec:
            return None
        input_layout, front_end = self._input_layout(self.model_spec), self.model_spec.front_end

        def seconds(inputs: Arrays, outputs: object) -> float:
            shape = inputs[input_layout.signal.name].shape
            frames = shape[0] * shape[input_layout.time_axis]
            for spec in (*input_layout.lengths, *input_layout.masks)[:1]:
                frames = int(inputs[spec.name].sum())
            return frames * front_end.rule.stride / front_end.sample_rate

        return seconds

    def _input_layout(self, model_spec: ModelSpec) -> InputLayout:
        return InputLayout.of(self.network.inputs, model_spec.front_end, model_spec.layout)

    def _audio_dims(self, options: Options) -> dict[str, int]:
        """Let `audio_s` set a model's time axis, whatever its name."""
        if not (self.model_spec and options.audio_s):
            return {}
        input_layout, front_end = self._input_layout(self.model_spec), self.model_spec.front_end
        size = input_layout.signal.shape[input_layout.time_axis]
        if isinstance(size, int):
            return {}
        if dim_key(size) in options.dims:
            raise RequestError(f"audio_s and dims.{size} both set this model's length. Give one.")
        return {size: front_end.rule(round(options.audio_s * front_end.sample_rate))}


def _named(networks: Mapping[str, T], name: str) -> T:
    if name not in networks:
        raise RequestError(f"This model has no network={name}. {suggestion(name, networks)}")
    return networks[name]


def _piper_voice(graph: Path) -> tuple[dict[str, Any], int | None]:
    """Read the scales and the sample rate from the `X.onnx.json` that a Piper voice comes with."""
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
            "Mend it, or move it away and set sample_rate and values.scales."
        ) from error
