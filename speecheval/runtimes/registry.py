"""List and create the built-in runtimes without Hydra, from the files in conf/runtime/."""

import pkgutil
from functools import cache
from typing import TYPE_CHECKING, Any

import yaml

from speecheval.io.files import packaged

if TYPE_CHECKING:
    from speecheval.runtimes.base import Backend


@cache
def registered_runtimes() -> dict[str, str]:
    """Map each runtime's name to the import path of its backend class (Hydra's `_target_`)."""
    files = sorted((packaged("conf") / "runtime").glob("*.yaml"))
    nodes = (yaml.safe_load(file.read_bytes()) for file in files)
    return {node["name"]: node["_target_"] for node in nodes if "_target_" in node}


def create_backend(name: str, **keys: Any) -> "Backend":
    return pkgutil.resolve_name(registered_runtimes()[name])(**keys)
