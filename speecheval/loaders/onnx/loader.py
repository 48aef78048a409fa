"""`model=onnx`: a single graph, or a folder from `export`, onnx-asr, sherpa-onnx or optimum."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from speecheval.architectures.ctc.model import Model
from speecheval.architectures.ctc.network import frames_in, noise
from speecheval.architectures.input_layout import (
    InputLayout,
    choose_output,
    find_signal,
    frames_first,
)
from speecheval.architectures.network_model import NetworkModel
from speecheval.architectures.spec import ENCODER, Layout, ModelSpec, SearchRules, cached_spec
from speecheval.architectures.transducer.model import Transducer
from speecheval.architectures.transducer.steps import FUSED, StepLayout
from speecheval.architectures.vocabulary import (
    Vocabulary,
    fit_vocabulary,
    nemo_punctuation,
    read_tokens,
)
from speecheval.architectures.whisper.steps import DECODER
from speecheval.errors import RequestError, first_line
from speecheval.export.graph import Graph, cpu_session, read_graph
from speecheval.features.config import PRESETS, FeatureChoice, FrontEndConfig
from speecheval.io.cache import cached_value
from speecheval.io.files import compute_digest
from speecheval.lengths import LengthRule, measure_rule
from speecheval.loaders.hf import loader as hf
from speecheval.loaders.hf import whisper
from speecheval.loaders.hf.checkpoint import lacking_parts
from speecheval.loaders.hub import find_settings
from speecheval.loaders.onnx.files import VOCABULARIES, check_unread, find_graphs, settings_folder
from speecheval.loaders.onnx.folder import (
    ONNX_ASR_TYPES,
    Description,
    own_description,
    read_config,
    read_network,
)
from speecheval.loaders.onnx.sherpa_whisper import require_no_sherpa_whisper
from speecheval.loaders.onnx.transducer import exporters_rules, joint_width

_NOT_CTC = ("rnnt", "tdt", "aed", "whisper", "transducer", "paraformer")
_WHISPERS_KEYS = ("path", "revision", *whisper.EXPORTED_KEYS)
_SHERPA_NEMO, _ICEFALL = "EncDec", "icefall"


@dataclass(frozen=True)
class OnnxModel:
    path: str
    revision: str | None = None
    vocabulary: str | None = None
    blank: int | str | None = None
    layout: Layout | None = None
    output: str | None = None
    subsampling: int | None = None
    durations: tuple[int, ...] | None = None
    max_symbols: int | None = None
    language: str | None = None
    task: whisper.Task | None = None
    prompt: str | None = None

    def graph_location(self) -> tuple[str, str | None]:
        return self.path, self.revision

    def takes_language(self) -> bool:
        files, _ = find_graphs(self.path, self.revision)
        return read_config(settings_folder(files[ENCODER])).get("model_type") in whisper.GRAPH_TYPES

    def load(self, features: FeatureChoice) -> NetworkModel:
        files, commit = find_graphs(self.path, self.revision)
        graphs = {name: read_graph(file) for name, file in files.items()}
        require_no_sherpa_whisper(self.path, files[ENCODER])
        check_unread(self.path, graphs.values())
        steps = {name: each for name, each in graphs.items() if name != ENCODER}
        graph, folder = graphs[ENCODER], settings_folder(files[ENCODER])
        config = read_config(folder)
        kind = str(config.get("model_type") or graph.metadata.get("model_type") or "")
        given = {key: value for key, value in asdict(self).items() if value is not None}
        for_whisper = {key: given[key] or None for key in whisper.EXPORTED_KEYS if key in given}
        if config.get("model_type") in whisper.GRAPH_TYPES:
            if unused := [key for key in given if key not in _WHISPERS_KEYS]:
                raise RequestError(
                    f"{self.path} is a Whisper model, which does not use model.{unused[0]}."
                )
            model = whisper.load_exported(graphs, folder, config | for_whisper, features)
            return replace(model, path=self.path, revision=commit)
        if any(for_whisper.values()):
            raise RequestError(
                f"model.{min(for_whisper)} is for Whisper, which {self.path} is not."
            )
        if DECODER in steps:
            raise RequestError(
                f"{self.path} is an encoder-decoder model with no config.json of Whisper."
            )
        if not steps:
            self._require_ctc(graph, kind)
        find_signal(graph.inputs)  # Refuses a streaming graph.
        is_icefalls = bool(steps) and not StepLayout.of(steps).states
        stated, known = _stated(graph, folder, config, _ICEFALL if is_icefalls else kind)
        front_end = features.resolve(stated.front_end)
        layout = self.layout or stated.layout
        output = choose_output(graph.outputs, self.output or stated.output).name
        rule = stated.rule if self.subsampling is None else LengthRule(1, self.subsampling)
        input_layout = InputLayout.of(graph.inputs, front_end, layout)
        if not (steps and rule):  # A transducer whose subsampling is known need not be run.
            stated_rule = asdict(rule) if rule else None
            key = [graph.digest, input_layout.time_axis, front_end.width, output, stated_rule]
            observe = partial(_observe, graph, input_layout, front_end, output=output, rule=rule)
            width, *measured = cached_value("modules", key, observe)
            rule = LengthRule(*measured)
        tokens, search = self._tokens(folder, known), None
        if steps:
            search = stated.search or exporters_rules(
                steps, tokens, config, kind=kind, durations=self.durations
            )
            search = self._with_users_keys(search)
            width = joint_width(steps) - len(search.durations)
        is_nemos = kind in ONNX_ASR_TYPES or kind.startswith(_SHERPA_NEMO) or FUSED in steps
        vocabulary = self._vocabulary(tokens, known, width, stated, is_nemos=is_nemos)
        spec = ModelSpec(front_end, vocabulary, rule, layout=layout, output=output, search=search)
        digest = compute_digest([*(each.digest for each in graphs.values()), spec.as_dict()])
        networks = {name: read_network(each) for name, each in graphs.items()}
        return (Transducer if steps else Model)(
            path=self.path,
            digest=digest,
            spec=spec,
            networks=networks,
            revision=commit,
            padding_exact=stated.padding_exact,
        )

    def _with_users_keys(self, search: SearchRules) -> SearchRules:
        if self.durations is not None:
            search = replace(search, durations=self.durations)
        if self.max_symbols is not None:
            search = replace(search, max_symbols=self.max_symbols)
        return search

    def _require_ctc(self, graph: Graph, kind: str) -> None:
        if "ctc" not in kind.lower() and any(word in kind.lower() for word in _NOT_CTC):
            hint = (
                "Give Whisper as its transformers checkpoint, with model=whisper."
                if "whisper" in kind
                else "Give a transducer as its folder, or as its encoder with the rest beside it."
            )
            raise RequestError(f"{graph.path} is of the type {kind}, not a CTC model. {hint}")
        if self.durations is not None or self.max_symbols is not None:
            raise RequestError(
                f"model.durations and model.max_symbols are a transducer's, and {graph.path} has "
                "no predictor and joint beside it."
            )

    def _tokens(self, folder: Path, known: Vocabulary | None) -> Sequence[str]:
        if known and not self.vocabulary:
            return known.tokens
        beside = (folder / name for name in VOCABULARIES if (folder / name).is_file())
        file = Path(self.vocabulary).expanduser() if self.vocabulary else next(beside, None)
        if file is None:
            names = " or ".join(VOCABULARIES)
            raise RequestError(f"There is no {names} in {folder}. Set model.vocabulary.")
        return read_tokens(file)

    def _vocabulary(
        self,
        tokens: Sequence[str],
        known: Vocabulary | None,
        width: int,
        stated: Description,
        *,
        is_nemos: bool,
    ) -> Vocabulary:
        blank, unspaced = self.blank, stated.unspaced
        if blank is None and known and not self.vocabulary:
            blank = known.blank
        if is_nemos:
            if blank is None and len(tokens) < width:
                blank = "last"
            if unspaced is None:
                unspaced = nemo_punctuation(tokens)
        tokens = ["" if index in stated.silent else token for index, token in enumerate(tokens)]
        return replace(fit_vocabulary(tokens, width, blank), unspaced=unspaced or "")


def _stated(
    graph: Graph, folder: Path, config: dict[str, Any], kind: str
) -> tuple[Description, Vocabulary | None]:
    """Return what a graph's config files or ONNX metadata say about its features and layout.

    The second result is the vocabulary if transformers' config files were used, or else None.
    """
    if own := own_description(folder, config):
        return own, None
    if kind in ONNX_ASR_TYPES:
        n_mels, factor = config.get("features_size", 80), config.get("subsampling_factor")
        if type(n_mels) is not int or type(factor) not in (int, type(None)):
            raise RequestError(
                f"{folder / 'config.json'}: features_size and subsampling_factor must be integers."
            )
        rule = LengthRule(1, factor) if factor else None
        return Description(replace(PRESETS["nemo"], n_mels=n_mels), rule, "features_first"), None
    if lacking_parts(folder):
        return _stated_by_sherpa(graph, kind), None
    hf.require_ctc(str(folder), config)
    checkpoint = find_settings(folder, ["*.json"])
    spec = cached_spec(checkpoint.digest, lambda: hf.describe(checkpoint))
    return Description(spec.front_end, spec.rule, "frames_first"), spec.vocabulary


def _stated_by_sherpa(graph: Graph, kind: str) -> Description:
    """Return what the metadata of a graph from sherpa-onnx says about its input."""
    shape, metadata = find_signal(graph.inputs).shape, graph.metadata
    if kind in ("zipformer2_ctc", "wenet_ctc", _ICEFALL):
        scale = 32768.0 if kind == "wenet_ctc" else 1.0
        n_mels = shape[-1] if isinstance(shape[-1], int) else PRESETS["kaldi"].n_mels
        front_end = replace(PRESETS["kaldi"], n_mels=n_mels, scale=scale)
        return Description(front_end, layout="frames_first")
    if not kind.startswith(_SHERPA_NEMO) or metadata.get("is_giga_am", "0") != "0":
        return Description()
    # The metadata omits the window's length. NeMo's recipes with 80 or 128 mel bins use 25 ms.
    if shape[1] not in (80, 128) or "normalize_type" not in metadata:
        return Description(layout="features_first")
    normalize: Any = metadata["normalize_type"]
    normalize = normalize if normalize in ("per_feature", "all_features") else "none"
    front_end = replace(PRESETS["nemo"], n_mels=int(shape[1]), normalize=normalize)
    return Description(front_end, layout="features_first")


def _observe(
    graph: Graph,
    input_layout: InputLayout,
    front_end: FrontEndConfig,
    *,
    output: str,
    rule: LengthRule | None,
) -> tuple[int, int, int]:
    """Return a graph's (logits per frame, subsampling window size, subsampling stride).

    Values that are not known in advance are measured by running the graph on noise. `rule` is the
    subsampling, if it is known.
    """
    spec = choose_output(graph.outputs, output)
    (limits,) = input_layout.bounds(())
    fixed = limits.max_frames if limits.min_frames == limits.max_frames else None
    lengths = [s.name for s in graph.outputs if len(s.shape) == 1 and "len" in s.name.lower()]
    session = cache(lambda: cpu_session(graph.path))

    def run(length: int) -> tuple[int, int]:
        """Run the graph on `length` frames of noise, and return its output's length and width."""
        inputs = input_layout.tensors(
            *noise(front_end, 1, length), limits.min_batch, fixed or length
        )
        opened = session()
        try:
            arrays = opened.run([output, *lengths], {k: v.numpy() for k, v in inputs.items()})
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            shape = list(inputs[input_layout.signal.name].shape)
            raise RequestError(
                f"{graph.path} fails on features={front_end.name} of shape {shape}: "
                f"{first_line(error)}. Check the mel bins (features.n_mels) and model.layout."
            ) from error
        if arrays[0].ndim != 3:
            raise RequestError(
                f"{graph.path} gives {output} of shape {list(arrays[0].shape)}, where a CTC model "
                "gives [batch, frames, tokens]."
            )
        logits = frames_first({output: torch.from_numpy(arrays[0])}, spec, input_layout.signal)
        frames = int(arrays[1][0]) if lengths else logits.shape[1]
        return frames, logits.shape[2]

    start = fixed // 4 if fixed else frames_in(front_end, 1.0)
    if rule is None:
        if fixed and not (lengths and (input_layout.lengths or input_layout.masks)):
            raise RequestError(
                f"{graph.path} has a fixed input length, so its stride cannot be measured. "
                "Set model.subsampling to the number of input frames per output frame."
            )
        rule = measure_rule(lambda length: run(length)[0], start)
    width = spec.shape[2] if spec.shape else None
    if not isinstance(width, int):
        _, width = run(start)
    return width, rule.span, rule.stride
