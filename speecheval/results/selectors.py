"""Select runs by their settings, as in `runtime:onnx,precision:int8`, or by their short names."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from speecheval.errors import RequestError, suggestion
from speecheval.results.identity import flatten
from speecheval.results.run import Run
from speecheval.results.schema import COLUMNS

# The columns whose values appear in a run's short name without their key, as in `onnx int8`.
SELF_EXPLANATORY = (
    "label",
    "model",
    "model_path",
    "data",
    "data_split",
    "runtime",
    "precision",
    "device",
    "scenario",
)
# How a run's short name writes these settings.
PHRASES = {
    "batch_size": "batch {}",
    "threads": "{}-thread",
    "shards": "{}-shard",
    "chunk_s": "chunk {} s",
    "left_s": "left {} s",
    "right_s": "right {} s",
    "scenario.rate": "rate {}",
    "scenario.concurrency": "{} in flight",
    "scenario.requests": "{} requests",
    "scenario.latency_ms": "limit {} ms",
}
# What a key's automatic value usually turns into once the model is loaded.
_RESOLVED = {("precision", "None"): {"fp32"}, ("device", "auto"): {"cpu", "cuda:0"}}
_COLUMNS = frozenset(COLUMNS)
_TERM = re.compile(r"\+{0,2}(?P<key>[\w.]+)[:=](?P<value>.*)", re.DOTALL)
# A comma or a space separates terms only before a `key:`, because a value may contain either.
_TERM_SEPARATOR = re.compile(r"(?:,\s*|\s+)(?=\+{0,2}[\w.]+[:=])")


def select_runs(runs: Sequence[Run], selector: str) -> list[Run]:
    """Return the runs that match every `key:value` term and short name in `selector`.

    A term can give the value that a run really used, or the value that the user typed. For example,
    a run started with `device=auto` may match both `device:cpu` and `device:auto`.
    """
    keys = set(COLUMNS)
    for run in runs:
        keys |= {*flatten(run.record["config"]), *_overrides(run)}
    if not any(_is_named(run, selector) for run in runs):
        selector = _phrases_to_terms(selector)
    for term in _TERM_SEPARATOR.split(selector.strip()):
        match = _TERM.fullmatch(term)
        if named := [run for run in runs if _is_named(run, term)]:
            runs = named
        elif not match:
            return []
        elif runs and match["key"] not in keys:
            key = match["key"]
            raise RequestError(f"No run has the setting {key}. {suggestion(key, keys)}")
        else:
            runs = [run for run in runs if _has_value(run, match["key"], match["value"])]
    return list(runs)


def names_content(selector: str) -> bool:
    """Return whether a selector has a term such as `model_hash:…`, which no newer run may fit."""
    return any(key in ("run_id", "model_hash", "data_hash") for key in selector_keys(selector))


def selector_keys(selector: str) -> list[str]:
    """Return the keys of a selector's `key:value` terms."""
    terms = map(_TERM.fullmatch, _TERM_SEPARATOR.split(selector.strip()))
    return [term["key"] for term in terms if term]


def setting(run: Run, key: str) -> Any:
    """Return a column of the run's row, or the value of a dotted key in its config."""
    if key in _COLUMNS:
        return run.record["row"].get(key)
    node: Any = run.record["config"]
    for part in key.split("."):
        node = node.get(part) if isinstance(node, dict) else None
    return node


def with_adapter(run: Run) -> str:
    """Return the phrase ` with the adapter NAME`, or "" if the run's model has no adapter."""
    adapter = setting(run, "model.adapter")
    return "" if adapter in (None, "none") else f" with the adapter {adapter}"


def path_endings(run: Run) -> list[str]:
    """Return `c`, `b/c` and `a/b/c` for the model path `a/b/c`."""
    parts = str(run.row["model_path"] or "").rstrip("/").split("/")
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))]


def _phrases_to_terms(selector: str) -> str:
    """Rewrite phrases such as `batch 8` in a selector as terms such as `batch_size=8`."""
    for key, phrase in PHRASES.items():
        pattern = phrase.format(r"(\d+(?:\.\d+)?|max)")
        selector = re.sub(rf"(?<![^\s,]){pattern}(?![^\s,])", rf"{key}=\1", selector)
    return selector


def _is_named(run: Run, name: str) -> bool:
    """Return whether a short name, such as `whisper-tiny onnx int8`, matches the run.

    Every word must be one of the run's values: its label, model, runtime, precision and so on.
    """
    values = [*(str(setting(run, key) or "") for key in SELF_EXPLANATORY), *path_endings(run)]
    words = {word for value in values for word in value.lower().split()}
    words |= _likely_values(run, "precision") | _likely_values(run, "device")
    return bool(name) and set(name.lower().split()) <= words


def _has_value(run: Run, key: str, wanted: str) -> bool:
    value = setting(run, key)
    if value is None:
        spellings = {"", "null"}
    elif isinstance(value, float):
        spellings = {str(value), f"{value:g}"}
    else:
        spellings = {str(value).lower()}
    if key == "normalizer":
        spellings.add(str(setting(run, "normalizer.name")))
    spellings |= _likely_values(run, key)
    return wanted.lower() in spellings or _overrides(run).get(key) == wanted


def _likely_values(run: Run, key: str) -> set[str]:
    """Return the values that an automatic setting may have taken in a run that has no result."""
    return set() if run.ok else _RESOLVED.get((key, str(setting(run, key))), set())


def _overrides(run: Run) -> dict[str, str]:
    """Return the overrides that the user typed for a run, by key."""
    parts = (each.lstrip("+").partition("=") for each in shlex.split(run.row["overrides"] or ""))
    return {key: value for key, _, value in parts}
