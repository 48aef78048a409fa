"""Mask secrets, such as tokens, in command-line overrides and in run.json and bench.json."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from speecheval.masking import (
    MASK,
    find_secrets,
    is_secret,
    mask_config,
    mask_matches,
    mask_message,
    mask_urls,
)

# An entry of a dictionary in Hydra's syntax, as in `+model.headers={Authorization:abc}`.
_ENTRY = re.compile(
    r"""[{,] \s* (?P<key>[\w.-]+) \s* : \s* (?P<value>
        \$?\{ ([^{}] | \{[^{}]*\})* \}  # an interpolation, or a nested dictionary
        | \[.*?\] | '.*?' | ".*?" | [^,{}]+
    )""",
    re.VERBOSE,
)
_VARIABLE_DEFAULT = re.compile(r"\$\{oc\.env:\s*(?P<key>\w+)\s*,\s*(?P<value>[^}]+)\}")
# The columns that repeat a value of the config.
_COLUMNS_FROM_CONFIG = (
    "model_path",
    "data_path",
    "test_set",
    "label",
    "provider_options",
    "inputs",
    "against",
)


def override_secrets(overrides: Iterable[str]) -> set[str]:
    """Return the secret values in command-line overrides.

    One override may hold several, as in the sweep `token=abc,def`.
    """
    secrets = set()
    for override in overrides:
        key, value = _split(override)
        secrets |= find_secrets(value, key)
        listed = (each.strip("'\" ") for each in value.split(","))
        secrets |= {each for each in listed if is_secret(key, each) and not each.startswith("${")}
        secrets |= {match["value"].strip("'\" ") for match in _secret_entries(value, 0, len(value))}
    return secrets


def mask_overrides(overrides: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Mask the secrets in command-line overrides. `known` lists further values to mask.

    A reference to an environment variable, `${oc.env:NAME}`, is not a secret and is kept.
    """
    known = list(known)
    return [_mask_override(override, known) for override in overrides]


def mask_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of run.json or bench.json with its secrets masked."""
    row = dict(record["row"])
    overrides = shlex.split(row.get("overrides") or "")
    known = find_secrets(record["config"]) | override_secrets(overrides)
    if (masked := mask_overrides(overrides, known)) != overrides:
        row["overrides"] = shlex.join(masked)
    if row.get("error"):
        row["error"] = mask_message(row["error"], known)
    row |= mask_config({name: row[name] for name in _COLUMNS_FROM_CONFIG if name in row}, "", known)
    return {**record, "row": row, "config": mask_config(record["config"], "", known)}


def mask_corpus_urls(cell: Any) -> Any:
    """Mask the credentials of any URL in a value from a corpus, including nested values."""
    if isinstance(cell, Mapping):
        return {name: mask_corpus_urls(value) for name, value in cell.items()}
    if isinstance(cell, list):
        return [mask_corpus_urls(value) for value in cell]
    return mask_urls(cell) if isinstance(cell, str) else cell


def _split(override: str) -> tuple[str, str]:
    key, _, value = override.partition("=")
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    return key.lstrip("+~"), value


def _mask_override(override: str, known: list[str]) -> str:
    key, equals, typed = override.partition("=")
    if is_secret(*_split(override)):
        return f"{key}={MASK}"
    typed = mask_matches(typed, _secret_entries(typed, 0, len(typed)))
    return f"{key}{equals}{mask_config(typed, known=known)}"


def _secret_entries(value: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Yield a match for each secret that is nested in `value[start:end]`.

    A secret may be a dictionary entry, as in `{token:abc}`, or the default of an environment
    variable, as in `${oc.env:TOKEN,abc}`.
    """
    for pattern in (_ENTRY, _VARIABLE_DEFAULT):
        for match in pattern.finditer(value, start, end):
            if is_secret(match["key"], match["value"].strip("'\" ")):
                yield match
            else:
                yield from _secret_entries(value, *match.span("value"))
