"""Refuse config keys that would have no effect. Messages omit the values, which may be secrets."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import yaml

from speecheval.config.member import Member
from speecheval.errors import RequestError
from speecheval.io.files import packaged
from speecheval.results.identity import flatten

GROUPS = ("model", "decoding", "scenario", "data", "runtime", "normalizer", "padding", "output")
_FOR_ANY_MEMBER = ("name", "_target_", "default_runtime", "implementation")


def interpolated_keys(unresolved: Mapping[str, Any]) -> set[str]:
    """Return the keys that interpolations refer to, and their parents: `${a.b}` gives a.b and a."""
    found = set()
    for key, value in flatten(unresolved).items():
        for dots, name in re.findall(r"\$\{(?:oc\.select:)?(\.*)([\w.]+)", str(value)):
            # Leading dots make the name relative to the key's own group.
            parents = key.split(".")[: -len(dots)] if dots else []
            parts = [*parents, *name.split(".")]
            found |= {".".join(parts[:end]) for end in range(1, len(parts) + 1)}
    return found


def top_level_defaults(command: str) -> dict[str, Any]:
    """Return a command's defaults: conf/evaluate.yaml, overridden by conf/COMMAND.yaml."""
    return _shipped("evaluate.yaml")["evaluate"] | _shipped(f"{command}.yaml")[command]


def choices_with_key(group: str, name: str) -> list[str]:
    """Return the built-in choices of a config group whose YAML files have the key `name`."""
    if group not in GROUPS:
        return []
    choices = _shipped(f"{group}/[!_]*.yaml")
    return sorted(choice for choice, keys in choices.items() if name in keys)


def refuse_unused(
    command: str, config: Mapping[str, Any], *, typed: Collection[str], used: Collection[str]
) -> None:
    """Raise RequestError if the user has set a config key that no code reads.

    `typed` holds the keys set on the command line. Keys in `used` are always accepted.
    """
    known = {*top_level_defaults(command), *GROUPS, "features", *used}
    if unknown := [key for key in config if key not in known and config[key] is not None]:
        raise RequestError(f"Nothing uses the key {unknown[0]}. Remove it from your config.")
    for group in GROUPS:
        node = config.get(group)
        if isinstance(node, dict):
            keys = [f"{group}.{key}" for key in _keys_not_taken(group, node, typed)]
            if unused := [key for key in keys if key not in used]:
                raise RequestError(_explain(group, node, unused))
    if command in ("evaluate", "export"):
        _require_enabling_keys(config, typed)


def _keys_not_taken(group: str, node: Mapping[str, Any], typed: Collection[str]) -> list[str]:
    """Return the user's keys in a config group that the group's `_target_` does not accept."""
    members = _shipped(f"{group}/*.yaml").values()
    known = {"dir", "csv"} if group == "output" else {*_FOR_ANY_MEMBER}
    known.update(*_shipped(f"{group}/_keys.yaml").values())
    for member in members:
        if member.get("_target_") == node.get("_target_"):
            known |= member.keys()

    def is_users(key: str) -> bool:
        # If the user changes only `_target_`, the built-in member's defaults stay in the node.
        is_typed = any(each.split(".")[:2] == [group, key] for each in typed)
        return is_typed or not any(member.get(key) == node[key] for member in members)

    doubtful = [key for key in node if node[key] is not None and key not in known and is_users(key)]
    # Importing a target is slow, so it is done only when a key is in doubt.
    if not doubtful or "_target_" not in node:
        return doubtful
    try:
        taken = Member(group, node).keys_taken()
    except RequestError:
        return []  # The job will raise the same error when it runs.
    return [key for key in doubtful if key not in taken]


def _explain(group: str, node: Mapping[str, Any], keys: list[str]) -> str:
    target = str(node.get("_target_", "speecheval."))
    if not target.startswith("speecheval."):
        owner = target
    elif "name" in node:
        owner = f"{group}={node['name']}"
    else:
        owner = "speecheval"
    message = f"{owner} does not use {', '.join(keys)}. Leave out what it does not use."
    if group == "model":
        message += " In a sweep, a key that only one model takes goes in that model's own YAML."
    return message


def _require_enabling_keys(config: Mapping[str, Any], typed: Collection[str]) -> None:
    """Refuse a key that needs another setting, such as `padding.seconds` without padding=fixed."""
    runtime, padding = config["runtime"], config["padding"]
    # Only int8 is calibrated, but any precision passes, to allow a sweep over precision=fp32,int8.
    if config["calibration"] is not None and config["precision"] is None:
        raise RequestError(
            "calibration is used only to make a graph for precision=int8. Set precision=int8."
        )
    if padding.get("seconds") is not None and padding["name"] != "fixed" and "padding" not in typed:
        raise RequestError("padding.seconds is used only by padding=fixed. Set padding=fixed.")
    is_trt_by_default = config["model"].get("default_runtime") == "trt"
    if runtime.get("engine") and runtime["name"] == "auto" and not is_trt_by_default:
        raise RequestError("runtime.engine is used only by runtime=trt. Set runtime=trt.")


@cache
def _shipped(pattern: str) -> dict[str, dict[str, Any]]:
    """Read the files in conf/ that match `pattern`, and return each by its name without .yaml."""
    return {file.stem: yaml.safe_load(file.read_bytes()) for file in packaged("conf").glob(pattern)}
