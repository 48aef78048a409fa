"""What a run was asked to do. Two attempts at one request can differ in weights, data and outcome.

A job's identity (see `identity`) covers content, and is known only once the weights and the data
have been read. A request covers settings, so a run that was killed at once has one too.
"""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from speecheval.io.files import compute_digest
from speecheval.results.identity import changed_settings
from speecheval.results.migrations import former_defaults
from speecheval.results.schema import CALLED_DIRECTLY, INCIDENTAL

# A suite sets these keys for each of its test sets.
LANGUAGE_KEYS = ("model.language", "model.target_lang")
# These keys decide whether a corpus can be read, and not which corpus is meant.
_PERMISSIONS = ("data.on_error", "data.allow_commands")
# A function's record has these keys only if the run ended before the function was loaded.
_IGNORED_BY_FUNCTIONS = ("runtime", "device", "threads", "model.name", "model.implementation")
_PATHS = ("model.path", "data.path")
_PLATFORM_KEYS = ("precision", "device", "threads")
_PLATFORM_COLUMNS = (*_PLATFORM_KEYS, "device_name", "runtime_version")
# The groups and keys that say what a system is evaluated on, and how it is scored.
_TASK_GROUPS = ("data", "perturb", "normalizer", "metric", "scenario.word_times")
_SUBSET_COLUMNS = ("data_limit", "data_sample_size", "data_seed", "data_group_by")

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class RequestHashes:
    """Hashes of the parts of a run's request.

    The first four fields are valid for any attempt. The others are valid for a successful run.
    """

    # Two attempts have the same settings if they share any of these hashes.
    keys: tuple[str, ...]
    test_set: str
    # The label and all the settings other than the model's. None if the run has no label.
    label: str | None
    # The `model.` keys, other than those that a suite sets for each test set.
    model: str
    # The model and its settings, without the platform.
    system: str
    # The same, without the language that a suite sets for each test set.
    system_in_any_language: str
    # The test set, its perturbation and its scoring.
    task: str
    normalizer: str
    # The precision, the hardware and the runtime's version that the run used.
    platform: str
    # The settings that chose the platform, such as `device=auto`.
    requested_platform: str


def read_request(record: Mapping[str, Any]) -> RequestHashes:
    """Compute the hashes of a run's request from its run.json record."""
    row, config = record["row"], record["config"]
    label = row.get("label")
    is_called_directly = row.get("runtime") in CALLED_DIRECTLY
    ignored = [*_PERMISSIONS, *(_IGNORED_BY_FUNCTIONS if is_called_directly else ())]
    settings = _without(changed_settings(config, former_defaults(record)), *ignored)
    typed = _with_paths_under("", settings)
    located = _with_paths_under(record.get("launch_folder") or "", settings)
    # A label means the same system in any working folder, as in the builds of a CI service.
    settings = typed if label else located

    is_unnamed_model = _is_in_memory(config, "model") and not label
    is_unnamed_data = _is_in_memory(config, "data") and "data.test_set" not in settings
    keys = [typed, located, *_command_line(record, typed)]
    if is_unnamed_model or (is_unnamed_data and not label):
        keys = [row["run_id"]]  # Only a name can say that two objects in memory were the same.

    normalizer = [_only(settings, "normalizer"), re.split("[@+]", row.get("normalizer") or "")[0]]
    task = [_only(settings, *_TASK_GROUPS), normalizer, row.get("test_set")]
    task += [row.get("perturbation"), row.get("data_hash") if is_unnamed_data else None]
    system_settings = _without(settings, *_TASK_GROUPS, *_PLATFORM_KEYS)
    system = [
        [row.get(name) for name in ("label", "model", "runtime", "batch_size")],
        PurePath(str(row.get("model_path"))).name,
        row["run_id"] if is_unnamed_model else None,
        None if label or _has_absolute_path(settings) else record.get("launch_folder"),
    ]
    test_set = typed.get("data.test_set") or _only(typed, "data")
    machine = record["machine"]
    return RequestHashes(
        keys=tuple(compute_digest([label, key]) for key in keys),
        test_set=compute_digest([test_set, [row.get(name) for name in _SUBSET_COLUMNS]]),
        label=compute_digest([label, _without(typed, "model")]) if label else None,
        model=compute_digest(_without(_only(typed, "model"), *LANGUAGE_KEYS)),
        system=compute_digest([system_settings, *system]),
        system_in_any_language=compute_digest([_without(system_settings, *LANGUAGE_KEYS), system]),
        task=compute_digest(task),
        normalizer=compute_digest(normalizer),
        platform=compute_digest([machine["cpu"], [row.get(name) for name in _PLATFORM_COLUMNS]]),
        requested_platform=compute_digest(_only(settings, *_PLATFORM_KEYS)),
    )


def _command_line(record: Mapping[str, Any], settings: Settings) -> list[object]:
    """Return a key for the run's command line in a list, or [] if the run has no overrides.

    The config of a failed run keeps the unused keys that a finished run has emptied, so one command
    can give two configs.
    """
    overrides = shlex.split(record["row"].get("overrides") or "")
    by_key = {override.partition("=")[0]: override for override in overrides}
    typed = sorted(_without(by_key, *INCIDENTAL, *_PERMISSIONS).values())
    return [[typed, _only(settings, "model.path", "data", "perturb", "tags")]] if typed else []


def _is_in_memory(config: Mapping[str, Any], group: str) -> bool:
    member = config.get(group) or {}
    return "name" in member and "_target_" not in member


def _has_absolute_path(settings: Settings) -> bool:
    """Return whether the model's settings name the same files from any working folder."""
    return any(str(value).startswith(("/", "~")) for value in _only(settings, "model").values())


def _with_paths_under(folder: str, settings: Settings) -> dict[str, Any]:
    """Return the settings with the model's and the data's paths made relative to `folder`."""
    paths = {key: str(settings[key]) for key in _PATHS if key in settings}
    joined = {key: os.path.normpath(os.path.join(folder, path)) for key, path in paths.items()}
    return {**settings, **joined}


def _only(settings: Settings, *names: str) -> dict[str, Any]:
    """Return the settings that `names` lists, each by its dotted key or by its group."""
    return {
        key: value
        for key, value in settings.items()
        if key in names or key.partition(".")[0] in names
    }


def _without(settings: Settings, *names: str) -> dict[str, Any]:
    left_out = _only(settings, *names)
    return {key: value for key, value in settings.items() if key not in left_out}
