"""Restore the masked secrets, such as API keys, in a stored config. Refuse to run without them."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speecheval.config.arguments import Arguments
from speecheval.config.hydra_calls import Config, as_dict, compose_config
from speecheval.errors import RequestError, first_line
from speecheval.masking import MASK, find_secrets, mask_config, remember_secrets
from speecheval.results.identity import flatten
from speecheval.results.run import Run


def refuse_masks(config: Mapping[str, Any]) -> None:
    """Refuse a config that was copied from a stored run with a secret still masked."""
    if key := _masked_key(config):
        raise RequestError(
            f"{key} holds {MASK}, which stands for a secret that was not stored. Give the real "
            f"value, or read it from a variable with '{key}=${{oc.env:NAME}}'."
        )


def config_with_secrets(run: Run) -> Config:
    """Return a stored run's config with the real values of its masked secrets.

    Each secret is read again from the environment variable or YAML file that first supplied it.
    """
    config = dict(run.record["config"])
    if MASK not in str(config):
        return config
    overrides = Arguments(shlex.split(run.row["overrides"] or "")).overrides
    folders = [Path(folder) for folder in run.record.get("config_dirs", [])]
    try:
        restored = _restore(config, compose_config("evaluate", overrides, folders))
    except (RequestError, OmegaConfBaseException) as error:
        raise RequestError(
            f"{run.id} cannot be run again, as its secrets were not stored and cannot be read "
            f"again: {first_line(error)}"
        ) from error
    if key := _masked_key(restored):
        raise RequestError(
            f"{run.id} cannot be run again, as the secret in {key} was not stored. Evaluate again "
            f"with '{key}=${{oc.env:NAME}}', and keep that variable set."
        )
    remember_secrets(find_secrets(restored))
    return restored


def mask_composed(config: DictConfig) -> None:
    """Mask the secrets in a composed config in place, before a launcher writes it to a file."""
    for key, value in as_dict(config).items():
        masked = mask_config(value, key)
        if key != "hydra" and masked != value:
            config[key] = masked


def _masked_key(config: Mapping[str, Any]) -> str | None:
    for key, value in flatten(config).items():
        if MASK in str(value) and MASK in find_secrets(value, key):
            return key
    return None


def _restore(stored: Mapping[str, Any], composed: DictConfig) -> Config:
    """Return a copy of `stored` in which each masked secret has its real value from `composed`.

    Only the masked keys are resolved, so environment variables that other keys use may be unset.
    """
    restored = dict(stored)
    for key, value in stored.items():
        if MASK not in str(value):
            continue
        fresh = composed[key]
        if isinstance(value, Mapping) and isinstance(fresh, DictConfig):
            restored[key] = _restore(value, fresh)
        elif OmegaConf.is_config(fresh):
            restored[key] = OmegaConf.to_container(fresh, resolve=True)
        else:
            restored[key] = fresh
    return restored
