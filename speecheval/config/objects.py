"""Check config values against type annotations, and read the output paths from a config."""

import dataclasses
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from speecheval.errors import RequestError, suggestion
from speecheval.results.store import Store

T = TypeVar("T")


def checked(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build the dataclass `cls` from config values, and raise RequestError if one is invalid.

    Null values, and keys for which `cls` has no field, are ignored. Error messages put `prefix`,
    such as "padding.", before the key's name.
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
    """Check config values against the types in `hints`, and return them by key.

    A key of `hints` that `values` lacks is returned as None.
    """
    cls = dataclasses.make_dataclass("Values", [(key, hint, None) for key, hint in hints.items()])
    result: object = checked(cls, values, prefix)
    return {key: getattr(result, key) for key in hints}


def open_store(config: Mapping[str, Any]) -> Store:
    return Store(*output_paths(config))


def output_paths(config: Mapping[str, Any]) -> tuple[Path, Path]:
    """Return the paths that `output.dir` and `output.csv` name."""
    output = config["output"]
    if not isinstance(output, dict) or None in output.values() or "" in output.values():
        raise RequestError("Set output.dir to a folder. If you set output.csv, name a file.")
    return Path(str(output["dir"])).expanduser(), Path(str(output["csv"])).expanduser()


def _as_text(value: Any) -> Any:
    """Turn a value that YAML parsed as False or as a number back into text.

    For example, `language: no` (Norwegian) is parsed as False, and `split: 2019` as a number.
    """
    if value is False:
        return "no"
    return str(value) if type(value) in (int, float) else value


def _explain(
    message: str, given: Mapping[str, Any], *, hints: Mapping[str, Any], prefix: str
) -> str:
    """Reword a msgspec validation error so that it names the config key at fault."""
    if missing := re.search(r"missing required field `(\w+)`", message):
        return f"{prefix}{missing[1]} needs a value. Set {prefix}{missing[1]}=..."
    found = re.search(r"(.*) - at `\$\.(\w+)", message)
    if not found:
        return message
    cause, key = found.groups()
    options = [hints[key], *typing.get_args(hints[key])]
    literals = [each for each in options if typing.get_origin(each) is typing.Literal]
    if choices := [choice for literal in literals for choice in typing.get_args(literal)]:
        return f"{prefix}{key}={given[key]} is unknown. {suggestion(str(given[key]), choices)}"
    return f"{prefix}{key}={given[key]} cannot be used: {cause.replace('`', '').lower()}."
