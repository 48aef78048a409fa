"""Expand a sweep, from the command line or an experiment file, into one job per combination."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf

from speecheval.config.arguments import Arguments, for_hydra, is_literal, override_key, quote
from speecheval.config.hydra_calls import as_dict, compose_config, config_loader
from speecheval.config.secrets import mask_composed
from speecheval.errors import RequestError, first_line
from speecheval.results.secrets import mask_overrides


@dataclass(frozen=True)
class Cell:
    """One job of a sweep.

    `arguments` is the command line that would run only this job. `swept` holds this job's value for
    each key that the sweep varies.
    """

    arguments: Arguments
    swept: Mapping[str, str]


def expand_grid(command: str, arguments: Arguments) -> list[Cell]:
    """Expand a sweep in Hydra's order, the last key changing fastest."""
    typed = [each for each in arguments.typed if not for_hydra(each)]
    # A key on the command line replaces the experiment's values, but keeps its place in the order.
    overrides = {override_key(each): each for each in _experiment_axes(command, arguments) + typed}
    with config_loader() as loader:
        parser = OverridesParser.create(loader)
        axes = {key: _choices(override, parser) for key, override in overrides.items()}
    cells = []
    for chosen in itertools.product(*axes.values()):
        values = {override_key(each): each.partition("=")[2] for each in chosen}
        swept = {key: value for key, value in values.items() if len(axes[key]) > 1}
        cells.append(Cell(replace(arguments, typed=chosen, multirun=False), swept))
    return cells


def _experiment_axes(command: str, arguments: Arguments) -> list[str]:
    """Return the overrides that an experiment lists under `hydra.sweeper.params`."""
    typed = [
        each for each in arguments.typed if for_hydra(each) or override_key(each) == "experiment"
    ]
    if not typed:
        return []
    if any(override_key(each) == "experiment" and "," in each for each in typed):
        raise RequestError("experiment takes one name. Run one sweep for each.")
    overrides = Arguments(typed).overrides
    hydra = compose_config(command, overrides, arguments.config_dirs, with_hydra=True).hydra
    if hydra.runtime.choices["hydra/sweeper"] != "basic":
        raise RequestError("A sweep runs every combination of its values. Leave out hydra/sweeper.")
    params = as_dict(hydra.sweeper)["params"] or {}
    return [f"{key}={_comma_separated(values)}" for key, values in params.items()]


def _comma_separated(values: object) -> str:
    """Format a single value or a list of values in Hydra's sweep syntax, `a,b`."""
    if not isinstance(values, list):
        return "null" if values is None else str(values)
    texts = ["null" if each is None else str(each) for each in values]
    return ",".join(
        quote(text) if isinstance(value, str) and "," in text else text
        for value, text in zip(values, texts, strict=True)
    )


def _choices(override: str, parser: OverridesParser) -> Sequence[str]:
    """Split a swept override: `batch_size=1,4` gives `batch_size=1` and `batch_size=4`."""
    key = override.partition("=")[0]
    try:
        parsed = parser.parse_overrides(Arguments([override], multirun=True).overrides)[0]
    except HydraException as error:
        raise RequestError(
            f"Cannot read {override} ({first_line(error)}). Values are swept as a,b or range(1,9)."
        ) from error
    if not parsed.is_sweep_override():
        return [override]
    if not parsed.is_discrete_sweep():
        raise RequestError(f"{override} has no list of values. Sweep a,b,c or range(1,9).")
    values = list(parsed.sweep_string_iterator())
    if parsed.value_type.name == "GLOB_CHOICE_SWEEP":  # type: ignore[union-attr]
        values = [value for value in values if not value.startswith("_")]
    elif is_literal(key):
        # Take off the quotes that were added for Hydra's parser.
        values = [
            each.text if isinstance(each, QuotedString) and each.text != "null" else value
            for each, value in zip(parsed.sweep_iterator(), values, strict=True)
        ]
    if not values:
        raise RequestError(f"{override} gives no values, so there is nothing to run.")
    return [f"{key}={value}" for value in values]


def as_yaml(command: str, arguments: Arguments) -> str:
    """Return the YAML that `--cfg` prints: the job's config, or one document per job of a sweep."""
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
