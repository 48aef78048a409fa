"""Config nodes become objects, with their values checked against the targets' annotations."""

import dataclasses
import inspect
import pkgutil
import re
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from speecheval.errors import RequestError, SpeechevalError, first_line, suggestion
from speecheval.features.config import PRESETS, FeatureChoice, FrontEndConfig
from speecheval.results.store import Store

T = TypeVar("T")


def checked(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build a dataclass from those of `values` that it has fields for. A null is left out."""
    hints = typing.get_type_hints(cls)
    given = {
        key: _as_text(value) if _takes_text_alone(hints[key]) else value
        for key, value in values.items()
        if key in hints and value is not None
    }
    try:
        return msgspec.convert(given, cls, strict=False)
    except msgspec.ValidationError as error:
        raise RequestError(_explain(str(error), given, hints, prefix)) from error


def build(node: Mapping[str, Any], group: str) -> Any:
    """Call a node's `_target_` with the keys that it takes."""
    target = resolve_target(node, group)
    if isinstance(target, type) and target.__module__.startswith("speecheval."):
        return checked(target, node, f"{group}.")
    taken = keys_taken(target, node)
    try:
        return target(**{key: node[key] for key in taken if node[key] is not None})
    except SpeechevalError:
        raise
    except Exception as error:  # The user's own class can fail in any way.
        raise RequestError(f"{group}: {node['_target_']} fails: {first_line(error)}") from error


def resolve_target(node: Mapping[str, Any], group: str) -> Any:
    try:
        if not callable(target := pkgutil.resolve_name(node["_target_"])):
            raise RequestError(f"{group}._target_={node['_target_']} is no class or function.")
        return target
    except (KeyError, TypeError):
        raise RequestError(f"The config of {group} has no _target_.") from None
    except (ImportError, AttributeError, ValueError) as error:
        raise RequestError(
            f"Cannot import {group}._target_={node['_target_']}: {first_line(error)}. "
            "Put its module in the folder that --config-dir names, or on PYTHONPATH."
        ) from error


def keys_taken(target: Any, node: Mapping[str, Any]) -> Collection[str]:
    parameters = inspect.signature(target).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return [key for key in node if key in parameters or (takes_any and key != "_target_")]


def feature_choice(node: Mapping[str, Any]) -> FeatureChoice:
    if node["name"] not in ("auto", *PRESETS):
        raise RequestError(
            f"features={node['name']} is unknown. {suggestion(node['name'], PRESETS)}"
        )
    hints = typing.get_type_hints(FrontEndConfig)
    changes = {key: value for key, value in node.items() if value is not None and key != "name"}
    if unknown := changes.keys() - hints.keys():
        raise RequestError(
            f"There is no key features.{min(unknown)}. {suggestion(min(unknown), hints)}"
        )
    # The settings are checked together only once the model's own are known.
    loose = dataclasses.make_dataclass("Changes", [(key, hints[key]) for key in changes])
    return FeatureChoice(node["name"], dataclasses.asdict(checked(loose, changes, "features.")))


def open_store(config: Mapping[str, Any]) -> Store:
    return Store(*output_paths(config))


def output_paths(config: Mapping[str, Any]) -> tuple[Path, Path]:
    output = config["output"]
    if not isinstance(output, dict) or None in output.values() or "" in output.values():
        raise RequestError("Set output.dir to a folder, and output.csv, if at all, to a file.")
    return Path(str(output["dir"])).expanduser(), Path(str(output["csv"])).expanduser()


def _takes_text_alone(hint: Any) -> bool:
    return hint in (str, str | None)


def _as_text(value: Any) -> Any:
    """Undo YAML's reading of `language: no` as false, and of `split: 2019` as a number."""
    if value is False:
        return "no"
    return str(value) if type(value) in (int, float) else value


def _explain(message: str, given: Mapping[str, Any], hints: Mapping[str, Any], prefix: str) -> str:
    if missing := re.search(r"missing required field `(\w+)`", message):
        return f"{prefix}{missing[1]} has no default. Set {prefix}{missing[1]}=..."
    found = re.search(r"(.*) - at `\$\.(\w+)", message)
    if not found:
        return message
    cause, key = found.groups()
    options = [hints[key], *typing.get_args(hints[key])]
    literals = [each for each in options if typing.get_origin(each) is typing.Literal]
    if choices := [choice for literal in literals for choice in typing.get_args(literal)]:
        return f"{prefix}{key}={given[key]} is unknown. {suggestion(str(given[key]), choices)}"
    return f"{prefix}{key}={given[key]} cannot be used: {cause.replace('`', '').lower()}."
