"""Selectors: `runtime:onnx,precision:int8`, or a name as a sweep or a report prints it."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from speecheval.errors import RequestError, suggestion
from speecheval.results.identity import flatten
from speecheval.results.run import Run
from speecheval.results.schema import COLUMNS

# Columns whose values need no key beside them to be understood.
PLAIN = ("label", "model", "model_path", "data", "data_split", "runtime", "precision", "device")
# How a run's short name says these settings.
PHRASES = {"batch_size": "batch {}", "threads": "{}-thread", "shards": "{}-shard"}
_TERM = re.compile(r"\+{0,2}([\w.]+)[:=](.*)", re.DOTALL)


def select_runs(runs: Sequence[Run], selector: str) -> list[Run]:
    """Keep the runs that fit every term, by what ran or by what was typed."""
    keys = {
        *COLUMNS,
        *(key for run in runs for key in (*flatten(run.record["config"]), *_typed(run))),
    }
    if not any(_is_named(run, selector) for run in runs):
        for key, phrase in PHRASES.items():
            pattern = phrase.format(r"(\d+)")
            selector = re.sub(rf"(?<![^\s,]){pattern}(?![^\s,])", rf"{key}=\1", selector)
    for term in re.split(r"(?:,\s*|\s+)(?=\+{0,2}[\w.]+[:=])", selector.strip()):
        found = _TERM.fullmatch(term)
        if by_name := [run for run in runs if _is_named(run, term)]:
            runs = by_name
        elif not found:
            return []
        elif runs and found[1] not in keys:
            raise RequestError(f"No run has the setting {found[1]}. {suggestion(found[1], keys)}")
        else:
            runs = [run for run in runs if _has(run, found[1], found[2])]
    return list(runs)


def setting(run: Run, key: str) -> Any:
    """Return a column of the row, or a dotted key of the config."""
    if key in COLUMNS:
        return run.record["row"].get(key)
    node = run.record["config"]
    for part in key.split("."):
        node = node.get(part) if isinstance(node, dict) else None
    return node


def with_adapter(run: Run) -> str:
    """Return what follows the model's path where `model.adapter` named an adapter for it."""
    adapter = setting(run, "model.adapter")
    return "" if adapter in (None, "none") else f" with the adapter {adapter}"


def path_endings(run: Run) -> list[str]:
    """Return the ways to shorten the model's path, shortest first."""
    parts = str(setting(run, "model_path") or "").rstrip("/").split("/")
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


def _is_named(run: Run, words: str) -> bool:
    names = [*(str(setting(run, key) or "") for key in PLAIN), *path_endings(run)]
    known = {word for name in names for word in name.lower().split()}
    return bool(words) and set(words.lower().split()) <= known


def _has(run: Run, key: str, wanted: str) -> bool:
    found = setting(run, key)
    if isinstance(found, float):
        spellings = {str(found), f"{found:g}"}
    else:
        spellings = {"", "null"} if found is None else {str(found).lower()}
    if key == "normalizer":
        spellings.add(str(setting(run, "normalizer.name")))
    return wanted.lower() in spellings or _typed(run).get(key) == wanted


def _typed(run: Run) -> dict[str, str]:
    words = (
        word.lstrip("+").partition("=") for word in shlex.split(setting(run, "overrides") or "")
    )
    return {key: value for key, _, value in words}
