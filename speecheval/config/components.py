"""The objects that a config names, built once and checked before any heavy work."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from speecheval.architectures.function.model import FunctionModel, configured_function
from speecheval.architectures.generative.model import GenerativeModel
from speecheval.batching.padding import Padding
from speecheval.config.compose import Config
from speecheval.config.job import Placement, overridden_keys
from speecheval.config.objects import build, checked, feature_choice, keys_taken, resolve_target
from speecheval.console import log
from speecheval.corpus.calibration import CalibrationAudio, load_calibration
from speecheval.corpus.checks import open_corpus
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Reader
from speecheval.errors import RequestError, UnsupportedError
from speecheval.features.config import FeatureChoice
from speecheval.io.files import packaged
from speecheval.measure.machine import usable_cores

if TYPE_CHECKING:
    from speecheval.architectures.base import AnyModel, Model, ModelSource
    from speecheval.runtimes.base import Backend, Target

# A function uses none of these. The first kind would change a network's transcripts.
_REFUSED_FOR_FUNCTIONS = ("precision", "calibration", "features", "padding", "runtime.engine")
_IGNORED_FOR_FUNCTIONS = ("runtime", "device", "threads", "profile", "model.implementation")
# A function gets long audio whole, and uses these only when `padding.overflow` is set.
_LONG_AUDIO_KEYS = ("overflow", "max_seconds", "chunk_seconds", "overlap_seconds")


@dataclass(frozen=True)
class _ModelKeys:
    """What every family takes."""

    implementation: Literal["tuned", "stock"] = "tuned"


@dataclass(frozen=True)
class Components:
    """`config` is the one to record: keys that go unused are empty. A function has no `backend`."""

    config: Config
    source: "ModelSource | FunctionModel"
    features: FeatureChoice
    backend: "Backend | None"
    padding: Padding
    placement: Placement
    _calibrations: dict[int, CalibrationAudio] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls,
        config: Config,
        overrides: Sequence[str] = (),
        source: "ModelSource | FunctionModel | None" = None,
    ) -> "Components":
        """`source` is a model in memory, which takes the place of the config's."""
        placement = checked(Placement, config)
        padding = checked(Padding, config.get("padding", {"name": "longest"}), "padding.")
        features = feature_choice(config["features"])
        source = source or build_source(config["model"])
        if isinstance(source, FunctionModel):
            return cls(_for_function(config, overrides), source, features, None, padding, placement)
        checked(_ModelKeys, config["model"], "model.")
        config = _with_whisper_decoder(config, source)
        runtime = config["runtime"]
        taken = {"name", "_target_", *keys_taken(resolve_target(runtime, "runtime"), runtime)}
        unused = [("runtime", key) for key in runtime if key not in taken]
        if "padding" in config:
            owners = {"seconds": "fixed", "round_lengths": "longest"}
            unused += [("padding", key) for key, name in owners.items() if padding.name != name]
        backend = build(runtime, "runtime")
        if placement.calibration is not None and (
            placement.precision != "int8" or runtime.get("engine")
        ):
            log.warning("calibration is used only to make a graph for precision=int8.")
            config, placement = config | {"calibration": None}, replace(placement, calibration=None)
        for group, key in unused:
            if f"{group}.{key}" in overridden_keys(w for w in overrides if not w.startswith("+")):
                log.warning("%s=%s does not use %s.%s.", group, config[group]["name"], group, key)
            config = config | {group: config[group] | {key: None}}
        return cls(config, source, features, backend, padding, placement)

    def target(self) -> "Target":
        """Open the device, or refuse what cannot run here."""
        import torch

        from speecheval.runtimes.base import Target
        from speecheval.runtimes.devices import Device

        if self.backend is None:
            return Target(Device(), None, torch.get_num_threads())
        asked = self.placement
        device = self.backend.select_device(asked.device, asked.precision)
        return Target(device, asked.precision, asked.threads or usable_cores())

    def model(self) -> "AnyModel":
        from speecheval.architectures.calibration import with_calibration
        from speecheval.export.network import TorchNetwork

        model = self.source.load(self.features)
        if isinstance(model, FunctionModel | GenerativeModel):
            return model
        if audio := self.calibration(model.sample_rate):
            model = with_calibration(model, audio.digest, audio.waveforms)
        if checked(_ModelKeys, self.config["model"], "model.").implementation == "tuned":
            return model
        if not all(isinstance(each, TorchNetwork) for each in model.networks.values()):
            raise RequestError(
                f"model.implementation=stock needs PyTorch weights, and {model.path} is a graph."
            )
        stock = {name: cast(TorchNetwork, each).as_stock() for name, each in model.networks.items()}
        return replace(model, networks=stock)

    def calibration(self, rate: int) -> CalibrationAudio | None:
        if (
            self.backend
            and self.placement.calibration is not None
            and rate not in self._calibrations
        ):
            self._calibrations[rate] = load_calibration(self.placement.calibration, rate)
        return self._calibrations.get(rate)

    def network_model(self, command: str) -> "Model":
        """Return the model for a command that needs its network."""
        if isinstance(model := self.model(), FunctionModel | GenerativeModel):
            kind = (
                "is a function"
                if isinstance(model, FunctionModel)
                else "runs only through generate"
            )
            raise RequestError(f"{command} needs a network, and {model.path} {kind}.")
        return model


def build_source(node: Mapping[str, Any]) -> "ModelSource | FunctionModel":
    """Build what `model=` names: a model family, or a function from waveforms to texts.

    The `_target_` may be that function itself, or a class or a function that makes it.
    """
    target, name = resolve_target(node, "model"), node["_target_"]
    if hasattr(target, "load"):
        return build(node, "model")
    own = {key: value for key, value in node.items() if key not in ("name", "implementation")}
    arguments = {key: own[key] for key in keys_taken(target, own) if own[key] is not None}
    first = next(iter(inspect.signature(target).parameters.values()), None)
    if inspect.isclass(target):
        create = partial(build, node, "model")
    elif (
        first
        and first.name not in node
        and first.default is first.empty
        and first.kind <= first.POSITIONAL_OR_KEYWORD
    ):
        create = partial(partial, target, **arguments)
    elif hasattr(made := build(node, "model"), "load"):
        return made
    else:
        create = partial(partial, made) if callable(made) else partial(str, made)

    def checked_create() -> Any:
        if not callable(function := create()):
            raise RequestError(
                f"model._target_={name} gave neither a model family, which has a method load, nor "
                "a function from waveforms to texts."
            )
        return function

    return configured_function(name, arguments, checked_create)


def _with_whisper_decoder(config: Config, source: "ModelSource") -> Config:
    """Record Whisper's decoder where a config leaves it out, as it is part of a job's identity."""
    if "decoder" in config["model"] or not hasattr(source, "decoder"):
        return config
    from speecheval.loaders.hf.whisper import WhisperModel

    if isinstance(source, WhisperModel):
        return config | {"model": config["model"] | {"decoder": source.decoder}}
    return config


def _for_function(config: Config, overrides: Sequence[str]) -> Config:
    given = overridden_keys(word for word in overrides if not word.endswith("=null"))
    padding = config.get("padding", {})
    used = ["batch_seconds"]
    if padding.get("overflow", "auto") != "auto":
        used += _LONG_AUDIO_KEYS
    for key in sorted(given - {"padding.overflow", *(f"padding.{name}" for name in used)}):
        if key.removeprefix("padding.") in _LONG_AUDIO_KEYS:
            raise UnsupportedError(
                f"A function gets long audio whole, and so does not use {key}. "
                "Add padding.overflow=vad, or leave it out."
            )
        names = {key, key.partition(".")[0]}
        message = f"A function runs in its own way, and does not use {key}."
        if names.intersection(_REFUSED_FOR_FUNCTIONS):
            # In a sweep over models, this job alone is then left out.
            raise UnsupportedError(f"{message} Leave it out.")
        if names.intersection(_IGNORED_FOR_FUNCTIONS):
            log.warning("%s", message)
    name = config["model"].get("name")
    # With only its _target_ changed, a built-in family would lend the function its name.
    is_borrowed = not name or (packaged("conf") / "model" / f"{name}.yaml").is_file()
    return config | dict.fromkeys(("precision", "device", "threads", "calibration")) | {
        "model": config["model"] | {"name": "function" if is_borrowed else name},
        "runtime": {"name": "function"},
        "features": {"name": "auto"},
        "padding": {"name": "longest", **{key: padding.get(key) for key in used}},
        "profile": False,
    }  # fmt: skip


@contextmanager
def load_corpus(
    node: dict[str, Any], reader: Reader | None = None, spool: Path | None = None
) -> Iterator[tuple[Corpus, str | None]]:
    """Open the corpus of `data=`, or of `reader`, and give it with the split that was taken."""
    options = checked(CorpusOptions, node, "data.")
    reader = reader or build(node | {"limit": options.row_limit}, "data")
    with open_corpus(reader, options, spool) as corpus:
        yield corpus, getattr(reader, "split", None)
