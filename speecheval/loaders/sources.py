"""Build the `ModelSource` that `model=` names, and inspect it without loading the model.

Importing this module does not import torch, so a job's keys can be checked quickly.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from speecheval.architectures.api.model import Service
from speecheval.architectures.function.engine import EngineModel
from speecheval.architectures.function.model import FunctionModel
from speecheval.architectures.function.model import Transcribe as Transcribe
from speecheval.architectures.model import ModelSource, SpeechModel
from speecheval.architectures.streaming_model import EngineStream, StreamingModel
from speecheval.errors import RequestError
from speecheval.features.config import FeatureChoice
from speecheval.io.cache import content_digest
from speecheval.io.files import compute_digest
from speecheval.io.named_files import named_files
from speecheval.io.user_code import TracedBuild, code_digest, imported_files
from speecheval.loaders.pytorch.ctc_model import CtcModel

_LANGUAGE_ARGUMENTS = ("language", "target_lang")
# The checkpoints of MMS that have an adapter for each language.
_MMS = re.compile(r"mms-1b-(all|fl102|l1107)")


@runtime_checkable
class _ImpliesKeys(Protocol):
    def implied_keys(self) -> dict[str, str]: ...


@runtime_checkable
class _KnowsLanguage(Protocol):
    def takes_language(self) -> bool: ...


@runtime_checkable
class _IsGraph(Protocol):
    def graph_location(self) -> tuple[str, str | None]: ...


@dataclass(frozen=True)
class _LiveModule:
    model: CtcModel

    def load(self, features: FeatureChoice) -> SpeechModel:
        from speecheval.loaders.pytorch.live import describe_live

        return describe_live(self.model, features)


def configured_source(
    node: Mapping[str, object],
    target: Callable[..., object],
    taken: Collection[str],
    build: Callable[[], object],
) -> ModelSource:
    """Build the object that loads a job's model. `node` holds the job's `model.*` keys.

    `target` is the imported `_target_`, `taken` lists the keys of `node` that the target accepts,
    and `build` calls the target with those keys. The target may be a model family (a class with a
    `load` method), a function from waveforms to texts, a `StreamingModel`, or a factory that
    returns one of these. It may also be a class or a function that opens an engine's streams.
    """
    if hasattr(target, "load"):
        return cast(ModelSource, build())
    keys = [key for key in taken if key not in ("name", "implementation")]
    arguments = {key: node[key] for key in keys if node[key] is not None}

    def open_streams() -> StreamingModel:
        return StreamingModel(cast(Callable[[], EngineStream], partial(target, **arguments)))

    is_engine = True
    if isinstance(target, StreamingModel):
        create = TracedBuild[object](lambda: target)
    elif inspect.isclass(target) and issubclass(target, EngineStream):
        create = TracedBuild[object](open_streams)
    elif _takes_waveforms(target, node):
        create, is_engine = TracedBuild[object](lambda: partial(target, **arguments)), False
    elif inspect.isclass(target):
        create, is_engine = TracedBuild(build), issubclass(target, StreamingModel)
    else:
        create = TracedBuild(build)
        if hasattr(create(), "load"):
            return cast(ModelSource, create())
        if isinstance(create(), EngineStream):
            create = TracedBuild[object](open_streams)
        is_engine = isinstance(create(), StreamingModel)
    if node.get("name") == "streaming" and not is_engine:
        raise RequestError(
            f"model._target_={node['_target_']} gives no StreamingModel, and is no class with the "
            "methods accept and finish. For a function from waveforms to texts, use model=function."
        )
    parameters = inspect.signature(target).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.name not in arguments}
    model = _function_model(str(node["_target_"]), arguments, create, defaults=defaults)
    return EngineModel(**vars(model)) if is_engine else model


def live_source(model: CtcModel | Transcribe) -> ModelSource:
    """Return a `ModelSource` for a PyTorch module or a function that is already in memory."""
    if isinstance(model, CtcModel):
        return _LiveModule(model)
    if isinstance(model, StreamingModel):
        opener = getattr(model.open_stream, "func", model.open_stream)
        return EngineModel(getattr(opener, "__qualname__", "StreamingModel"), None, lambda: model)
    function = getattr(model, "func", model)  # Look inside a functools.partial.
    named = function if inspect.isroutine(function) else type(function)
    return FunctionModel(named.__qualname__, None, lambda: model)


def uses_runtime(source: ModelSource) -> bool:
    """Return False for a user's function or a service, which speecheval calls directly."""
    return not isinstance(source, FunctionModel | Service)


def is_service(source: ModelSource) -> bool:
    return isinstance(source, Service)


def implied_keys(source: ModelSource) -> dict[str, str]:
    """Return `model.*` values to record in a job's config even if the user did not set them.

    These values, such as Whisper's `model.decoder`, help to tell one job from another.
    """
    return source.implied_keys() if isinstance(source, _ImpliesKeys) else {}


def bare_graph(source: ModelSource) -> tuple[str, str | None] | None:
    """Return the path and revision of a `model=onnx` source, or None for any other source."""
    return source.graph_location() if isinstance(source, _IsGraph) else None


def takes_language(target: object, taken: Collection[str], build: Callable[[], object]) -> bool:
    """Return whether a model accepts `model.language`.

    `target` is the model's imported `_target_`. `taken` lists the config keys that the target
    accepts, and `build` calls the target with those keys.
    """
    if isinstance(target, _KnowsLanguage):  # The answer depends on the checkpoint.
        return cast(_KnowsLanguage, build()).takes_language()
    return "language" in taken


def needs_target_lang(path: str, language: str) -> bool:
    """Return whether a checkpoint needs `model.target_lang` for a language, as MMS does."""
    return language not in ("en", "eng") and bool(_MMS.fullmatch(Path(path).name))


def _takes_waveforms(target: Callable[..., object], node: Mapping[str, object]) -> bool:
    """Return whether `target` itself transcribes waveforms, as opposed to building a model.

    A function is taken to transcribe if its first argument is required but the config `node` does
    not supply it. That argument must then be the waveforms.
    """
    first = next(iter(inspect.signature(target).parameters.values()), None)
    if inspect.isclass(target) or first is None or first.name in node:
        return False
    is_positional = first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
    return is_positional and first.default is first.empty


def _function_model(
    target: str,
    arguments: Mapping[str, object],
    create: TracedBuild[object],
    *,
    defaults: Mapping[str, object],
) -> FunctionModel:
    """Wrap a user's function as a model, hashing its code, its arguments and any input files.

    `defaults` holds the values of the arguments that were not given, which may name files too.
    """

    def create_function() -> Transcribe:
        function = create()
        if not callable(function):
            raise RequestError(
                f"model._target_={target} gave neither a model family, which has a method load, "
                "nor a function from waveforms to texts."
            )
        return function

    code = code_digest({"_target_": target}, create, settings=arguments)
    files = named_files({**defaults, **arguments})
    digest = compute_digest([target, arguments, code, content_digest(files)])
    files_digest = _files_digest(target, {**defaults, **arguments})
    return FunctionModel(target, digest, create_function, files_digest=files_digest)


def _files_digest(target: str, arguments: Mapping[str, object]) -> str:
    """Hash the source and the input files that a function uses in every language."""
    shared = {key: value for key, value in arguments.items() if key not in _LANGUAGE_ARGUMENTS}
    return content_digest([*imported_files(target, ("", "")), *named_files(shared)])
