"""The folder that `export` writes and `model=onnx` reads back."""

import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.spec import Layout, SearchRules
from speecheval.architectures.transducer.steps import FUSED
from speecheval.architectures.whisper.model import Whisper
from speecheval.errors import RequestError, UnsupportedError
from speecheval.export.graph import Graph
from speecheval.export.network import ExportedNetwork, Implementation, OnnxNetwork
from speecheval.export.reference import Reference
from speecheval.features.config import PRESETS, FrontEndConfig
from speecheval.io.cache import content_digest
from speecheval.io.files import to_json, write_atomically
from speecheval.io.tables import read_text
from speecheval.lengths import LengthRule
from speecheval.measure.machine import cpu_kind

ONNX_ASR_TYPES = ("nemo-conformer-ctc", "nemo-conformer-rnnt", "nemo-conformer-tdt")
_OUR_KEY = "speecheval"
_REFERENCES = "reference"


@dataclass(frozen=True)
class Description:
    """What an ONNX graph's config or metadata says about how to run it. Every field is optional.

    - `cpu` is the kind of CPU that the graph was optimised for. Other CPUs may give wrong results.
    - `silent` lists the ids of the tokens that are left out of the transcript.
    """

    front_end: FrontEndConfig | None = None
    rule: LengthRule | None = None
    layout: Layout | None = None
    output: str | None = None
    unspaced: str | None = None
    padding_exact: bool = False
    implementation: Implementation | None = None
    cpu: str | None = None
    search: SearchRules | None = None
    silent: tuple[int, ...] = ()


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    try:
        return dict(json.loads(read_text(path))) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise RequestError(f"{path} is not a JSON object: {error}.") from error


def own_description(folder: Path, config: Mapping[str, Any]) -> Description | None:
    """Return the model settings that `speecheval export` saved in config.json, if there are any."""
    import msgspec

    try:
        return msgspec.convert(config.get(_OUR_KEY), Description | None)
    except msgspec.ValidationError as error:
        raise RequestError(f"{folder / 'config.json'} is damaged: {error}.") from error


def graph_path(folder: Path, model: NetworkModel, name: str) -> Path:
    return folder / (f"{name}-model.onnx" if len(model.networks) > 1 else "model.onnx")


def copy_graph(graph: Graph, path: Path) -> None:
    if path.name != "model.onnx" and graph.weights:
        import onnx_ir as ir

        # Several graphs share this folder, so give each file of weights its graph's name.
        ir.save(ir.load(graph.path), path, external_data=f"{path.name}.data")
        return
    shutil.copyfile(graph.path, path)
    for weights in graph.weights:
        copy = path.parent / weights.relative_to(graph.path.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(weights, copy)


def save_references(graph: Path, references: Iterable[Reference]) -> None:
    """Save test inputs and PyTorch's outputs beside a graph, for checking the graph when it loads.

    The files are named by the graph's hash, so they are ignored if the graph is replaced.
    """
    folder = graph.parent / _REFERENCES
    folder.mkdir()
    name = content_digest([graph])
    for number, reference in enumerate(references):
        reference.save(folder / f"{name}-{number}.npz")


def read_network(graph: Graph) -> OnnxNetwork:
    """Wrap a graph as a network, with any test inputs and PyTorch outputs saved beside it."""
    folder = graph.path.parent
    config = folder / "config.json"
    if config.is_file() and f'"{_OUR_KEY}"'.encode() in config.read_bytes():
        files = (folder / _REFERENCES).glob(f"{content_digest([graph.path])}-*.npz")
        stated = own_description(folder, read_config(folder)) or Description()
        if stated.cpu not in (None, cpu_kind()):
            raise UnsupportedError(
                f"{graph.path} is laid out for one kind of CPU ({stated.cpu}), and could compute "
                f"wrongly on this one ({cpu_kind()}). Export the model again here."
            )
        return ExportedNetwork(graph, sorted(files), stated.implementation, bool(stated.cpu))
    return OnnxNetwork(graph)


def describe_in(folder: Path, model: NetworkModel, cpu: str | None = None) -> None:
    """Write config.json and the vocabulary. Use onnx-asr's format if the model allows it."""
    spec = model.spec
    config: dict[str, Any] = {"model_type": "transducer" if spec.search else "ctc"}
    if isinstance(model, Whisper):
        config = model.decoder.save(folder)
    else:
        write_atomically(folder / "vocab.txt", spec.vocabulary.as_lines())
    if kind := _onnx_asr_type(folder, model):
        config = {
            "model_type": kind,
            "features_size": spec.front_end.n_mels,
            "subsampling_factor": spec.rule.stride,
        }
        if spec.search:
            config["max_tokens_per_step"] = spec.search.max_symbols
    description = Description(
        front_end=spec.front_end,
        rule=spec.rule,
        layout=spec.layout,
        output=spec.output,
        unspaced=spec.vocabulary.unspaced,
        padding_exact=model.padding_exact,
        implementation=getattr(model.encoder, "implementation", None),
        cpu=cpu,
        search=spec.search,
        silent=tuple(index for index, token in enumerate(spec.vocabulary.tokens) if not token),
    )
    config |= {"source": model.path, "source_hash": model.digest, _OUR_KEY: asdict(description)}
    write_atomically(folder / "config.json", to_json(config))


def _onnx_asr_type(folder: Path, model: NetworkModel) -> str | None:
    ctc, rnnt, tdt = ONNX_ASR_TYPES
    search, outputs = model.spec.search, {spec.name for spec in model.encoder.outputs}
    if not _fits_onnx_asr(model):
        return None
    if not search:
        return ctc if "logprobs" in outputs else None
    # onnx-asr assumes that the durations are 0, 1, 2 and so on.
    counts_from_zero = search.durations == tuple(range(len(search.durations)))
    if counts_from_zero and graph_path(folder, model, FUSED).is_file():
        return tdt if search.durations else rnnt
    return None


def _fits_onnx_asr(model: NetworkModel) -> bool:
    """Return whether the encoder takes NeMo's standard features, as onnx-asr requires."""
    front_end, network = model.spec.front_end, model.encoder
    tensors = [(spec.name, spec.dtype) for spec in network.inputs]
    return (
        tensors == [("audio_signal", "float32"), ("length", "int64")]
        and all(isinstance(size, str) for size in network.inputs[0].shape[::2])
        and model.spec.rule.span == 1
        and any(
            front_end == replace(PRESETS[name], n_mels=n_mels)
            for name in ("nemo", "nemo_legacy")
            for n_mels in (80, 128)
        )
    )
