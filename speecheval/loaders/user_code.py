"""The `_target_` that names a network's class: building it, and finding the code behind it."""

import ast
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from speecheval.errors import RequestError, first_line
from speecheval.io.cache import content_digest

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
# What each module's source was when this process first met it, by the module's own spec.
_first_seen: dict[int, tuple[ModuleSpec, str]] = {}


def instantiate(node: Any) -> Any:
    """Call each `_target_`, inner ones first, with `_args_` and its siblings as keywords."""
    if isinstance(node, list):
        return [instantiate(each) for each in node]
    if not isinstance(node, Mapping):
        return node
    values = {key: instantiate(value) for key, value in node.items()}
    if "_target_" not in values:
        return values
    return pkgutil.resolve_name(values.pop("_target_"))(*values.pop("_args_", ()), **values)


def targets_in(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping):
        if "_target_" in node:
            yield str(node["_target_"])
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from targets_in(child)


def source_digest(node: Any) -> str:
    """Name the targets' modules and all of the user's that they import, by their content."""
    targets = [target.replace(":", ".") for target in targets_in(node)]
    for target in targets:
        _require_source(target)
    # The user's own package counts even where it is installed among the libraries.
    own = {target.partition(".")[0] for target in targets} - {"torch"}
    pending, files = targets, {}
    while pending:
        for spec in _specs(pending.pop(), own):
            if spec.name not in files and spec.origin and spec.origin.endswith(".py"):
                files[spec.name] = Path(spec.origin)
                pending += _imports(files[spec.name], spec.parent)
    for name, file in files.items():
        _require_current(name, file)
    return content_digest(files[name] for name in sorted(files))


def _require_source(target: str) -> None:
    if target.startswith("__main__."):
        raise RequestError(
            f"{target} is defined in the running script or notebook, where an edit to it could go "
            "unseen by the cache. Move it to a module of its own."
        )
    try:
        pkgutil.resolve_name(target)
    except Exception as error:  # The user's own module can fail in any way.
        raise RequestError(
            f"Cannot import the _target_ {target}: {first_line(error)}. "
            "Put its module in the folder that --config-dir names, or on PYTHONPATH."
        ) from error


def _require_current(name: str, file: Path) -> None:
    """Old code must not be exported under the name of the new."""
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        digest = content_digest([file])
        if _first_seen.setdefault(id(spec), (spec, digest))[1] != digest:
            raise RequestError(
                f"{file} has changed since this process imported it. Restart, or reload {name}."
            )


def _specs(name: str, own: set[str]) -> Iterator[ModuleSpec]:
    """Yield each module along a dotted name without importing it, unless it is a library's."""
    top, *rest = name.split(".")
    spec = None
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
    if spec is None or (top not in own and _is_library(spec)):
        return
    yield spec
    for part in rest:
        folders = list(spec.submodule_search_locations or ())
        if (spec := PathFinder.find_spec(f"{spec.name}.{part}", folders)) is None:
            return
        yield spec


def _is_library(spec: ModuleSpec) -> bool:
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return (
        spec.name == "speecheval"
        or place.is_relative_to(sysconfig.get_path("stdlib"))
        or bool(_LIBRARY_FOLDERS & set(place.parts))
    )


def _imports(file: Path, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
