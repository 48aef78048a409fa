"""Which settings tell a set of runs apart."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from speecheval.results.identity import flatten
from speecheval.results.run import Run
from speecheval.results.schema import INCIDENTAL
from speecheval.results.selectors import setting
from speecheval.scoring.normalizers import current_label

_CHOSEN = (
    "label", "model", "data", "runtime", "precision", "device", "batch_size", "threads", "padding",
    "normalizer", "warmup", "repeats", "overlap", "shards",
)  # fmt: skip
# Each of these usually follows from the settings beside it, and is then not worth a column.
_FOLLOWING = {
    "model_path": ("model",),
    "data_split": ("data",),
    "features": ("model",),
    "decoder": ("model",),
    "provider": ("runtime", "device"),
    "quantization": ("runtime", "precision", "device", "model"),
    "float_precision": ("runtime", "precision", "device"),
    "networks": ("precision", "model", "runtime", "device"),
    "padding_seconds": ("padding", "model"),
    "padding_rounded": ("padding", "device", "model"),
    "device_name": ("device",),
    "runtime_version": ("runtime", "provider"),
}
_HASHES = {
    "model_hash": ("model", "features"),
    "data_hash": ("data",),
    "calibration_hash": ("calibration",),
}
# Keys and groups of the config that a column already holds, as they ran, or that do not matter.
_IN_COLUMNS = (
    "model.path", "data.split", "padding.round_lengths", "runtime.provider", "padding.seconds",
    "runtime.float_precision", "model.decoder",
    "model.implementation", "metric", "features", "normalizer", *INCIDENTAL,
    *(f"{group}.name" for group in ("model", "data", "runtime", "padding")),
)  # fmt: skip


def varying(runs: Sequence[Run]) -> list[str]:
    """Return the columns and config keys in which runs differ, but for those that others imply."""
    keys = dict.fromkeys(key for run in runs for key in flatten(run.record["config"]))
    own = {
        key: (key.partition(".")[0],) if "." in key else ()
        for key in keys
        if key not in _CHOSEN and not {key, key.partition(".")[0]} & set(_IN_COLUMNS)
    }
    shown = [key for key in _CHOSEN if _varies(runs, key, ())]
    # Whisper pads in its own way, whatever was asked.
    if "padding" in shown and not any(
        _varies(runs, *how) for how in (("padding.name", ()), ("padding", ("model_path",)))
    ):
        shown.remove("padding")
    if {"tuned", "stock"} <= {run.row["implementation"] for run in runs}:
        shown.append("implementation")
    for key, causes in (_FOLLOWING | own | _HASHES).items():
        known = [name for name in shown if name.startswith(causes)]
        if _varies(runs, key, known if key not in own else causes):
            shown.append(key)
    if "padding.overflow" in shown and not _overflow_matters(runs):
        shown.remove("padding.overflow")
    if _varies([run for run in runs if run.row["overflow"]], "overflow", [*shown, "model_path"]):
        shown.append("overflow")
    # A dictionary that is empty in one run shows through the keys that it has in the others.
    parents = {key.rpartition(".")[0] for key in shown if key.count(".") > 1}
    return [key for key in shown if key not in parents]


def _overflow_matters(runs: Sequence[Run]) -> bool:
    """Tell whether the user chose `padding.overflow`, or its value changed how audio was split.

    Its default differs between releases, which alone does not make another system.
    """
    if any("padding.overflow=" in (run.row["overrides"] or "") for run in runs):
        return True
    long = [run for run in runs if run.row["chunked"] or run.row["cut"]]
    return _varies(long, "padding.overflow", ()) and _varies(long, "overflow", ())


def _varies(runs: Sequence[Run], key: str, among: Collection[str]) -> bool:
    values = defaultdict(set)
    for run in runs:
        values[tuple(format_setting(run, name) for name in among)].add(format_setting(run, key))
    return any(len(found) > 1 for found in values.values())


def format_setting(run: Run, key: str) -> str:
    """Return a setting as text, for telling runs apart. Versions of a normaliser count as one."""
    value = setting(run, key)
    return format_value(current_label(value) if key == "normalizer" else value)


def format_value(value: Any) -> str:
    if value is None or value == {}:
        return ""
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
