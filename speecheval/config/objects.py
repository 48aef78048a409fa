"""Build objects from config nodes, and check the values against their type annotations."""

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
from speecheval.results.migrations import MOVED_TARGETS
from speecheval.results.store import Store

T = TypeVar("T")


def checked(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build a dataclass from the values that it has fields for. A null counts as not given.

    `prefix` goes before the key in an error message, as in `padding.`.
    """
    hints = typing.get_type_hints(cls)
    given = {
        key: _as_text(value) if hints[key] in (str, str | None) else value
        for key, value in values.items()
        if key in hints and value is not None
    }
    try:
        return msgspec.convert(given, cls, strict=False)
    except msgspec.ValidationError as error:
        raise RequestError(_explain(str(error), given, hints=hints, prefix=prefix)) from error


def checked_values(
    hints: Mapping[str, Any], values: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Return a checked value for each key of `hints`, or None where `values` has none."""
    cls = dataclasses.make_dataclass("Values", [(key, hint, None) for key, hint in hints.items()])
    result: object = checked(cls, values, prefix)
    return {key: getattr(result, key) for key in hints}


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
    """Import the class or function that a node's `_target_` names."""
    name = node.get("_target_")
    if not isinstance(name, str):
        raise RequestError(f"The config of {group} has no _target_.")
    if name in MOVED_TARGETS:
        raise RequestError(f"{name} has moved. Set {group}._target_ to {MOVED_TARGETS[name]}.")
    try:
        target = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise RequestError(
            f"Cannot import {group}._target_={name}: {first_line(error)}. "
            "Put its module in the folder that --config-dir names, or on PYTHONPATH."
        ) from error
    if not callable(target):
        raise RequestError(f"{group}._target_={name} is not a class or a function.")
    return target


def keys_taken(target: Any, node: Mapping[str, Any]) -> Collection[str]:
    """Return the keys of a node that a class or function has parameters for."""
    parameters = inspect.signature(target).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return [key for key in node if key in parameters or (takes_any and key != "_target_")]


def open_store(config: Mapping[str, Any]) -> Store:
    return Store(*output_paths(config))


def output_paths(config: Mapping[str, Any]) -> tuple[Path, Path]:
    """Return the output folder and the CSV file of a config."""
    output = config["output"]
    if not isinstance(output, dict) or None in output.values() or "" in output.values():
        raise RequestError("Set output.dir to a folder. If you set output.csv, name a file.")
    return Path(str(output["dir"])).expanduser(), Path(str(output["csv"])).expanduser()


def _as_text(value: Any) -> Any:
    """Undo YAML's reading of `language: no` as false, and of `split: 2019` as a number."""
    if value is False:
        return "no"
    return str(value) if type(value) in (int, float) else value


def _explain(
    message: str, given: Mapping[str, Any], *, hints: Mapping[str, Any], prefix: str
) -> str:
    """Reword a message of msgspec in terms of the config's keys."""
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
