"""Hydra composes the config, and it leaves this module as plain data."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from speecheval.config.arguments import Arguments, override_key
from speecheval.config.unused import GROUPS, interpolated_keys, refuse_unused
from speecheval.errors import RequestError, first_line, install_command, suggestion
from speecheval.io.files import packaged
from speecheval.masking import find_secrets, remember_secrets
from speecheval.results.identity import flatten
from speecheval.runtimes.registry import registered_runtimes

Config = dict[str, Any]

_LAUNCHER_EXTRAS = {"submitit_slurm": "slurm", "submitit_local": "slurm", "ray": "ray"}


def load_config(command: str, arguments: Arguments) -> Config:
    """Compose a config. `runtime=auto` becomes the runtime that the model names, or else torch."""
    config = compose_config(command, arguments.overrides, arguments.config_dirs)
    unresolved: Any = OmegaConf.to_container(config)
    used = {*arguments.used, *interpolated_keys(unresolved)}
    # Hydra's + adds any key, but one that is new at the top would be read by nothing.
    added = [override_key(word) for word in arguments.typed if word.startswith("+")]
    if at_top := [
        top
        for key in added
        if (top := key.partition(".")[0]) in config and top not in (*used, *GROUPS)
    ]:
        kept = [
            w
            for w in arguments.typed
            if not (w[0] == "+" and override_key(w).partition(".")[0] in at_top)
        ]
        known = compose_config(
            command, replace(arguments, typed=kept).overrides, arguments.config_dirs
        )
        for key in at_top:
            if key not in known:
                raise RequestError(f"There is no key {key}. {suggestion(key, map(str, known))}")
    plain = to_plain(config)
    allow_imports_from(arguments.config_dirs)
    refuse_unused(command, plain, [override_key(word) for word in arguments.typed], used)
    if plain.get("runtime", {}).get("name") != "auto":
        return plain
    name = plain["model"].get("default_runtime") or "torch"
    if target := registered_runtimes().get(name):
        return plain | {"runtime": plain["runtime"] | {"name": name, "_target_": target}}
    if name == "auto":
        raise RequestError("model.default_runtime must name a runtime, which auto does not.")
    others = replace(arguments, typed=[w for w in arguments.typed if override_key(w) != "runtime"])
    return load_config(command, replace(others, typed=[f"runtime={name}", *others.typed]))


def compose_config(
    command: str, overrides: Sequence[str], folders: Sequence[Path], *, with_hydra: bool = False
) -> DictConfig:
    if any(override_key(word) == "suite" and word != "suite=null" for word in overrides):
        # These go to each of the suite's test sets, which have layouts of their own.
        overrides = [word for word in overrides if not override_key(word).startswith("data.")]
    with config_loader():
        try:
            return compose(command, [*search_path(folders), *overrides], with_hydra)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise RequestError(_explain(error, command, overrides, folders)) from error


def to_plain(config: DictConfig) -> Config:
    try:
        plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise RequestError(f"{error.full_key} has no default. Set {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise RequestError(f"{error.full_key}: {first_line(error)}") from error
    remember_secrets(find_secrets(plain))
    return dict(plain)


def search_path(folders: Sequence[Path]) -> list[str]:
    quoted = ",".join("'file://" + str(folder).replace("'", "\\'") + "'" for folder in folders)
    return [f"hydra.searchpath=[{quoted}]"] if folders else []


def allow_imports_from(folders: Sequence[Path | str]) -> None:
    """Let a `_target_` name a module that lies in the user's config folder."""
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]


@contextmanager
def config_loader() -> Iterator[ConfigLoader]:
    """Start Hydra on conf/. The Hydra of a program that calls us is set aside, and given back."""
    theirs = GlobalHydra.instance()
    Singleton._instances.pop(GlobalHydra)
    try:
        with initialize_config_dir(str(packaged("conf")), version_base="1.3"):
            yield GlobalHydra.instance().config_loader()
    finally:
        GlobalHydra.set_instance(theirs)


def _explain(
    error: Exception, command: str, overrides: Sequence[str], folders: Sequence[Path]
) -> str:
    message = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if group == "hydra/launcher" and name in _LAUNCHER_EXTRAS:
            extra = _LAUNCHER_EXTRAS[name]
            return f"{group}={name} needs the '{extra}' extra. Run: {install_command(extra)}"
        options = [option for option in error.options if not option.startswith("_")]
        return f"{group}={name} is unknown. {suggestion(name, options)}"
    if message.startswith("Config group override must be a string"):
        return "model, features, data, runtime, padding and normalizer each take a name."
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Put the value in quotes that reach the program."
    if found := re.match(r"Ambiguous value for argument '(.*)'", message):
        return f"{found[1]} lists several values. Add -m to sweep them."
    if found := re.match(r"Could not override '([^']*)'", message):
        key = found[1]
        others = [each for each in overrides if each.partition("=")[0] != key]
        config: Any = OmegaConf.to_container(compose_config(command, others, folders))
        keys = [name for name in config | flatten(config) if not name.endswith("_target_")]
        group = key.partition(".")[0]
        near = [name for name in keys if name.startswith(f"{group}.")]
        return f"There is no key {key} here. {suggestion(key, near or keys)}"
    return " ".join(f"{message} {error.__cause__ or ''}".split())
