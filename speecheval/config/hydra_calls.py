"""Compose configs from conf/ and the user's folders with Hydra, and reword Hydra's errors."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speecheval.config.arguments import override_key
from speecheval.config.unused import choices_with_key
from speecheval.errors import RequestError, install_command, suggestion
from speecheval.io.files import packaged
from speecheval.results.formatting import joined
from speecheval.results.identity import flatten

Config = dict[str, Any]

_LAUNCHER_EXTRAS = {"submitit_slurm": "slurm", "submitit_local": "slurm", "ray": "ray"}


def compose_config(
    command: str, overrides: Sequence[str], folders: Sequence[Path], *, with_hydra: bool = False
) -> DictConfig:
    """Compose conf/COMMAND.yaml. `with_hydra` includes Hydra's own settings under `hydra`."""
    if any(override_key(each) == "suite" and each != "suite=null" for each in overrides):
        # The `data.` keys are applied later, to the layout of each of the suite's test sets.
        overrides = [each for each in overrides if not override_key(each).startswith("data.")]
    with config_loader():
        try:
            return compose(command, [*_search_path(folders), *overrides], with_hydra)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            if found := re.match(r"Could not override '([^']*)'", str(error)):
                others = [each for each in overrides if each.partition("=")[0] != found[1]]
                config = as_dict(compose_config(command, others, folders))
                raise unknown_key(found[1], config) from error
            raise RequestError(_explain(error)) from error


@contextmanager
def config_loader() -> Iterator[ConfigLoader]:
    """Initialise Hydra with conf/, and yield its config loader.

    Hydra's global state is restored afterwards, as the calling program may use Hydra too.
    """
    callers_hydra = GlobalHydra.instance()
    Singleton._instances.pop(GlobalHydra)
    try:
        with initialize_config_dir(str(packaged("conf")), version_base="1.3"):
            yield GlobalHydra.instance().config_loader()
    finally:
        GlobalHydra.set_instance(callers_hydra)


def as_dict(config: DictConfig) -> Config:
    """Return a config as plain data, with its interpolations unresolved."""
    plain: Any = OmegaConf.to_container(config)
    return dict(plain)


def unknown_key(key: str, config: Mapping[str, Any]) -> RequestError:
    """Return the error for an unknown config key.

    The message names the choices that have the key, as `decoding=beam` has `decoding.lm`. If there
    are none, it suggests similarly spelled keys.
    """
    group, _, name = key.partition(".")
    if choices := choices_with_key(group, name):
        chosen = flatten(config).get(f"{group}.name")
        where = f"under {group}={chosen}" if chosen else "here"
        overrides = joined((f"{group}={choice}" for choice in choices), "or")
        return RequestError(f"There is no key {key} {where}. To use it, choose {overrides}.")
    keys = [each for each in {**config, **flatten(config)} if not each.endswith("_target_")]
    return RequestError(f"There is no key {key} here. {suggestion(key, keys)}")


def _search_path(folders: Sequence[Path]) -> list[str]:
    quoted = ",".join("'file://" + str(folder).replace("'", "\\'") + "'" for folder in folders)
    return [f"hydra.searchpath=[{quoted}]"] if folders else []


def _explain(error: Exception) -> str:
    message = str(error)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if group == "hydra/launcher" and name in _LAUNCHER_EXTRAS:
            extra = _LAUNCHER_EXTRAS[name]
            return f"{group}={name} needs the '{extra}' extra. Run: {install_command(extra)}"
        options = [option for option in error.options if not option.startswith("_")]
        return f"{group}={name} is unknown. {suggestion(name, options)}"
    if message.startswith("Config group override must be a string"):
        return "A config group, such as model, data or runtime, takes a name."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override}. Put the value in quotes, and protect them from the "
            "shell, as in \"key='value'\"."
        )
    if found := re.match(r"Ambiguous value for argument '(.*)'", message):
        return f"{found[1]} lists several values. Add -m to sweep them."
    return " ".join(f"{message} {error.__cause__ or ''}".split())
