"""The cells of a sweep: every combination of the values typed and of an experiment's."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from speecheval.config.arguments import Arguments, for_hydra, is_literal, override_key
from speecheval.config.compose import compose_config, config_loader
from speecheval.config.secrets import mask_composed
from speecheval.errors import RequestError, first_line
from speecheval.results.secrets import mask_overrides


@dataclass(frozen=True)
class Cell:
    """`arguments` would run this cell alone. `swept` holds its value of each key that varies."""

    arguments: Arguments
    swept: Mapping[str, str]


def expand_grid(command: str, arguments: Arguments) -> list[Cell]:
    """Expand a sweep in Hydra's order, the last key changing fastest."""
    typed = [word for word in arguments.typed if not for_hydra(word)]
    # A key that is typed takes the place of the experiment's, and groups go before their keys.
    words = {override_key(word): word for word in [*_experiment_axes(command, arguments), *typed]}
    with config_loader() as loader:
        parser = OverridesParser.create(loader)
        axes = {key: _choices(word, parser) for key, word in words.items()}
    return [
        Cell(
            replace(arguments, typed=chosen, multirun=False),
            {
                key: word.partition("=")[2]
                for key, word in zip(axes, chosen, strict=True)
                if len(axes[key]) > 1
            },
        )
        for chosen in itertools.product(*axes.values())
    ]


def _experiment_axes(command: str, arguments: Arguments) -> list[str]:
    typed = [
        word for word in arguments.typed if for_hydra(word) or override_key(word) == "experiment"
    ]
    if not typed:
        return []
    if any(override_key(word) == "experiment" and "," in word for word in typed):
        raise RequestError("experiment takes one name. Run one sweep for each.")
    overrides = Arguments(typed).overrides
    hydra = compose_config(command, overrides, arguments.config_dirs, with_hydra=True).hydra
    if hydra.runtime.choices["hydra/sweeper"] != "basic":
        raise RequestError("A sweep runs every cell of its grid. Leave out hydra/sweeper.")
    sweeper: Any = OmegaConf.to_container(hydra.sweeper)
    params = sweeper["params"] or {}
    return [f"{key}={_listed(values)}" for key, values in params.items()]


def _listed(values: object) -> str:
    """Take a YAML list for the values to sweep, as well as Hydra's own `a,b`."""
    if not isinstance(values, list):
        return "null" if values is None else str(values)
    return ",".join(
        QuotedString(each, Quote.single).with_quotes()
        if isinstance(each, str) and "," in each
        else str(each)
        if isinstance(each, list)
        else _listed(each)
        for each in values
    )


def _choices(word: str, parser: OverridesParser) -> Sequence[str]:
    """Return the override once for each of its values, as it would be typed without -m."""
    key = word.partition("=")[0]
    try:
        override = parser.parse_overrides(Arguments([word], multirun=True).overrides)[0]
    except HydraException as error:
        raise RequestError(
            f"Cannot read {word} ({first_line(error)}). Values are swept as a,b or range(1,9)."
        ) from error
    if not override.is_sweep_override():
        return [word]
    if not override.is_discrete_sweep():
        raise RequestError(f"{word} has no list of values. Sweep a,b,c or range(1,9).")
    values = list(override.sweep_string_iterator())
    if override.value_type.name == "GLOB_CHOICE_SWEEP":  # type: ignore[union-attr]
        values = [value for value in values if not value.startswith("_")]
    elif is_literal(key):
        values = [
            parsed.text if isinstance(parsed, QuotedString) and parsed.text != "null" else value
            for parsed, value in zip(override.sweep_iterator(), values, strict=True)
        ]
    if not values:
        raise RequestError(f"{word} gives no values, so there is nothing to run.")
    return [f"{key}={value}" for value in values]


def as_yaml(command: str, arguments: Arguments) -> str:
    """Return the config, or for a sweep one YAML document for each job."""
    if not arguments.multirun:
        folders = arguments.config_dirs
        config = compose_config(command, arguments.overrides, folders)
        mask_composed(config)
        return OmegaConf.to_yaml(config)
    return "".join(
        f"--- # job {number}: {shlex.join(mask_overrides(cell.arguments.typed))}\n"
        + as_yaml(command, cell.arguments)
        for number, cell in enumerate(expand_grid(command, arguments), 1)
    )
