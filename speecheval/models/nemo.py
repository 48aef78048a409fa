"""A `.nemo` archive: Jasper, QuartzNet, Citrinet, Conformer, FastConformer or a hybrid's CTC head.

The archive is read in place and never unpacked. NeMo builds the encoder and the decoder alone.
"""

import gzip
import io
import math
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import torch
import yaml

from speecheval.console import quiet_libraries
from speecheval.decoding.vocabulary import (
    BLANK,
    SPACE,
    Vocabulary,
    from_wordpieces,
    nemo_punctuation,
)
from speecheval.errors import RequestError, first_line, import_extra, suggestion
from speecheval.export.network import Implementation
from speecheval.features.config import PRESETS, FeatureChoice, FrontEndConfig
from speecheval.io import download
from speecheval.io.cache import cache_directory, cached_folder, content_digest
from speecheval.lengths import measure_rule
from speecheval.models import snapshots
from speecheval.models.base import Model, ModelSpec, cached_spec
from speecheval.models.ctc_network import ctc_network, noise
from speecheval.models.networks.nemo import NemoNetwork
from speecheval.models.targets import instantiate, targets_in
from speecheval.models.weights import fill, read_weights, under

_OWN_MODULES = ("nemo.collections.asr.modules.", "nemo.collections.asr.parts.")
_NEW_FRONT_END_SINCE = (2, 5)
_NAMED_GUARDS = {"tiny": torch.finfo(torch.float32).tiny, "eps": torch.finfo(torch.float32).eps}
_PLAIN_PREPROCESSOR = {"frame_splicing": 1, "exact_pad": False, "pad_value": 0}


@dataclass(frozen=True)
class NemoModel:
    path: str
    revision: str | None = None
    allow_pickle: bool = False
    trust_remote_code: bool = False
    implementation: Implementation = "tuned"

    def load(self, features: FeatureChoice) -> Model:
        archive, commit = _find(self.path, self.revision)
        digest = content_digest([archive])
        spec = cached_spec(digest, partial(self._describe, archive))
        tokens = len(spec.vocabulary.tokens)
        load = partial(self._network, archive)
        network = ctc_network(digest, spec.front_end, tokens, lambda: load().prepared())
        if self.implementation == "stock":
            network = network.as_stock(load)
        return Model(self.path, digest, spec.with_features(features), network, commit)

    def _describe(self, archive: Path) -> ModelSpec:
        config = _config(archive)
        vocabulary, front_end = _vocabulary(archive, config), _front_end(archive, config)
        network = self._untrained(archive, config)

        def count_frames(frames: int) -> int:
            try:
                with torch.no_grad():
                    return int(network.encode(*noise(front_end, 1, frames))[1])
            except Exception as error:  # NeMo passes on whatever its modules raise.
                raise RequestError(
                    f"The encoder of {archive} fails on its own preprocessor's "
                    f"{front_end.n_mels} mel bins: {first_line(error)}"
                ) from error

        return ModelSpec(
            front_end, vocabulary, measure_rule(count_frames, start=64), "features_first"
        )

    def _network(self, archive: Path) -> NemoNetwork:
        config = _config(archive)
        network = self._untrained(archive, config)
        with _member(archive, "model_weights.ckpt") as stream:
            weights = read_weights(stream, archive, allow_pickle=self.allow_pickle)
        fill(network.encoder, under(weights, "encoder."), archive)
        head = "ctc_decoder." if "aux_ctc" in config else "decoder."
        fill(network.decoder, under(weights, head), archive)
        return network

    def _untrained(self, archive: Path, config: Mapping[str, Any]) -> NemoNetwork:
        parts = {"encoder": config["encoder"], "decoder": _ctc_head(archive, config)}
        foreign = [name for name in targets_in(parts) if not name.startswith(_OWN_MODULES)]
        if foreign and not self.trust_remote_code:
            raise RequestError(
                f"{archive} asks to run {foreign[0]}, which is not one of NeMo's ASR modules. "
                "If you trust it, set model.trust_remote_code=true."
            )
        with quiet_libraries():
            core = import_extra("nemo.core.classes", "nemo", "model=nemo")
            # NeMo's own builder has a list of what it will run, and no way to opt out of it.
            build = instantiate if foreign else core.Serialization.from_config_dict
            try:
                built = {name: build(part) for name, part in parts.items()}
            except Exception as error:  # NeMo passes on whatever its modules raise.
                raise RequestError(f"NeMo cannot build {archive}: {first_line(error)}") from error
        return NemoNetwork(**built).eval()


def _find(path: str, revision: str | None) -> tuple[Path, str | None]:
    """Return the archive, and its commit if it comes from the hub."""
    local = Path(path).expanduser()
    if not local.is_file() and (local.is_dir() or path.endswith(".nemo")):
        raise RequestError(f"model.path={path} is not a .nemo file.")
    if "/" in path and not local.is_file():
        folder = snapshots.download(path, revision, [], (["*.nemo"],))
        archives = sorted(folder.glob("*.nemo"))
        if len(archives) > 1:
            names = ", ".join(map(str, archives))
            raise RequestError(f"{path} holds several models. Give one as model.path: {names}.")
        return archives[0], folder.name
    if revision:
        raise RequestError(f"model.revision applies to a hub id, which {path} is not.")
    if local.is_file():
        return local, None
    folder = cached_folder("checkpoints", ["nemo", path], partial(_from_catalogue, path))
    return folder / "model.nemo", None


def _from_catalogue(name: str, folder: Path) -> None:
    with quiet_libraries():
        models = import_extra("nemo.collections.asr.models", "nemo", "model=nemo")
        catalogue = {
            m.pretrained_model_name: m.location for m in models.ASRModel.list_available_models()
        }
    if name not in catalogue:
        raise RequestError(
            f"model.path={name} is no file, and no model in NeMo's catalogue; a model on the hub "
            f"is named as nvidia/{name}. {suggestion(name, catalogue)}"
        )
    partial_file = cache_directory("downloads") / f"{name}.nemo"
    download.download(catalogue[name], None, partial_file)
    partial_file.rename(folder / "model.nemo")


@contextmanager
def _member(archive: Path, name: str) -> Iterator[IO[bytes]]:
    try:
        with tarfile.open(archive) as members:
            # Listing every member finds a truncated archive, whichever member was cut.
            files = [member for member in members.getmembers() if member.isfile()]
            found = (member for member in files if PurePosixPath(member.name).name == name)
            stream = (member := next(found, None)) and members.extractfile(member)
            if not stream:
                raise RequestError(f"{archive} is no .nemo archive: it has no {name}.")
            # PyTorch seeks back and forth, and each step back would unzip the file anew.
            zipped = isinstance(members.fileobj, gzip.GzipFile)
            yield io.BytesIO(stream.read()) if zipped else stream
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise RequestError(f"{archive} is no .nemo archive, or is truncated.") from error


def _config(archive: Path) -> dict[str, Any]:
    with _member(archive, "model_config.yaml") as stream:
        try:
            loaded = yaml.safe_load(stream)
            config = _modern(loaded.get("model", loaded))
        except (yaml.YAMLError, AttributeError) as error:
            raise RequestError(f"{archive} has a damaged config: {first_line(error)}") from error
    if not all(isinstance(config.get(part), dict) for part in ("preprocessor", "encoder")):
        raise RequestError(f"{archive} is not a speech recognition model.")
    return dict(config)


def _modern(node: Any) -> Any:
    """Rewrite the `cls` and `params` of NeMo's first checkpoints as `_target_` and its keys."""
    if not isinstance(node, dict):
        return node
    node = {"_target_" if key == "cls" else key: _modern(value) for key, value in node.items()}
    params = node.pop("params", {}) if "_target_" in node else {}
    return node | params


def _ctc_head(archive: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    head = config.get("aux_ctc", config).get("decoder") or {}
    if not head.get("vocabulary") or ("joint" in config and "aux_ctc" not in config):
        kind = "a transducer with no CTC head" if "joint" in config else "not a CTC model"
        raise RequestError(f"{archive} is {kind}. Use a CTC or a hybrid checkpoint.")
    return dict(head)


def _vocabulary(archive: Path, config: Mapping[str, Any]) -> Vocabulary:
    tokens = [str(token) for token in _ctc_head(archive, config)["vocabulary"]]
    kind, marks = (config.get("tokenizer") or {}).get("type"), nemo_punctuation(tokens)
    if kind == "wpe":
        tokens = from_wordpieces(tokens)
    elif kind:
        # As SentencePiece, and so NeMo, writes it.
        tokens = [f"{SPACE}\u2047{SPACE}" if token == "<unk>" else token for token in tokens]
    decoded = [token.replace(" ", SPACE) for token in tokens]
    return Vocabulary((*decoded, BLANK), len(tokens), marks)


def _front_end(archive: Path, config: Mapping[str, Any]) -> FrontEndConfig:
    """Translate the preprocessor's settings, with NeMo's defaults for those left out."""
    given = config["preprocessor"]
    normalize, window = given.get("normalize", "per_feature"), given.get("window", "hann")
    odd = [key for key, plain in _PLAIN_PREPROCESSOR.items() if given.get(key, plain) != plain]
    odd += ["normalize"] if isinstance(normalize, dict) else []
    odd += ["window"] if window not in ("hann", "hamming", "blackman", "bartlett") else []
    odd += ["_target_"] if "MelSpectrogram" not in given.get("_target_", "") else []
    if odd:
        raise RequestError(
            f"{archive} has preprocessor.{odd[0]}={given.get(odd[0])}, which speecheval's front "
            "end cannot compute. Wrap the model as model=custom with features=waveform."
        )
    rate = given.get("sample_rate", 16000)
    win_length = given.get("n_window_size") or int(given.get("window_size", 0.02) * rate)
    guard = given.get("log_zero_guard_value", 2.0**-24)
    version = tuple(
        int(n) for n in str(config.get("nemo_version", "0")).split(".")[:2] if n.isdigit()
    )
    return replace(
        PRESETS["nemo" if version >= _NEW_FRONT_END_SINCE else "nemo_legacy"],
        sample_rate=rate,
        win_length=win_length,
        hop_length=given.get("n_window_stride") or int(given.get("window_stride", 0.01) * rate),
        n_fft=given.get("n_fft") or 2 ** math.ceil(math.log2(win_length)),
        window=window,
        preemphasis=given.get("preemph", 0.97) or 0.0,
        power=given.get("mag_power", 2.0),
        n_mels=given.get("features", 64),
        f_min=given.get("lowfreq", 0),
        f_max=given.get("highfreq") or 0.0,
        mel_norm=given.get("mel_norm", "slaney") or "none",
        log=given.get("log_zero_guard_type", "add") if given.get("log", True) else "none",
        log_guard=float(_NAMED_GUARDS.get(guard, guard)),
        normalize=normalize if normalize in ("per_feature", "all_features") else "none",
    )
