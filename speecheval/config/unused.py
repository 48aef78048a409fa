"""Keys that a `+` or the user's own YAML has added, and that nothing reads."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import yaml

from speecheval.config.objects import keys_taken, resolve_target
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.files import packaged
from speecheval.results.identity import flatten

GROUPS = ("model", "data", "runtime", "normalizer", "padding", "output")
_FOR_ANY_OPTION = ("name", "_target_", "default_runtime", "implementation")


def interpolated_keys(unresolved: Mapping[str, Any]) -> set[str]:
    """Return the keys that other values are made from, with the groups that hold them."""
    found = set()
    for key, value in flatten(unresolved).items():
        for dots, name in re.findall(r"\$\{(?:oc\.select:)?(\.*)([\w.]+)", str(value)):
            parts = [*(key.split(".")[: -len(dots)] if dots else []), *name.split(".")]
            found |= {".".join(parts[:end]) for end in range(1, len(parts) + 1)}
    return found


def warn_of_unused(
    command: str, config: Mapping[str, Any], added: Collection[str], used: Collection[str]
) -> None:
    """`added` were typed with a `+`. `used` are known to have a use."""
    known = {*_shipped(f"{command}.yaml"), *_shipped("evaluate.yaml"), *GROUPS, "features"}
    for key in sorted(config.keys() - known - set(used)):
        log.warning("Nothing uses the key %s.", key)
    for group in GROUPS:
        if not isinstance(node := config.get(group), dict):
            continue
        general = (
            {"dir", "csv"}
            if group == "output"
            else {*_shipped(f"{group}/_keys.yaml"), *_FOR_ANY_OPTION}
        )
        typed = {key.split(".")[1] for key in added if key.startswith(f"{group}.")}
        doubtful = [
            key
            for key, value in node.items()
            if value is not None and key not in general and f"{group}.{key}" not in used
            and (key in typed or key not in _shipped(f"{group}/*.yaml"))
        ]  # fmt: skip
        # Only then is the target imported. If that fails, the job will say why.
        with suppress(RequestError):
            taken = (
                keys_taken(resolve_target(node, group), node)
                if doubtful and "_target_" in node
                else ()
            )
            for key in (key for key in doubtful if key not in taken):
                log.warning(
                    "%s does not use %s.%s.",
                    f"{group}={node['name']}" if "name" in node else "speecheval",
                    group,
                    key,
                )


@cache
def _shipped(pattern: str) -> frozenset[str]:
    files = packaged("conf").glob(pattern)
    return frozenset(key for file in files for key in yaml.safe_load(file.read_bytes()))
