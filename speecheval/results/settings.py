"""Find the settings in which runs differ, for the runs' names and a table's columns."""

import json
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from speecheval.results.identity import flatten
from speecheval.results.run import Run
from speecheval.results.schema import INCIDENTAL
from speecheval.results.selectors import setting
from speecheval.scoring.normalizers import current_label

_Key = TypeVar("_Key", bound=Hashable)

# The settings that users choose directly. Each is shown whenever it differs.
_CHOSEN = (
    "label",
    "model",
    "data",
    "perturbation",
    "runtime",
    "precision",
    "device",
    "batch_size",
    "threads",
    "padding",
    "normalizer",
    "warmup",
    "repeats",
    "overlap",
    "shards",
)
# Each of these columns usually follows from the settings listed with it. It is shown only if it
# differs between runs that agree on those settings.
_IMPLIED_COLUMNS = {
    "model_path": ("model",),
    "data_split": ("data",),
    "features": ("model",),
    "decoder": ("model", "decoding"),
    "provider": ("runtime", "device"),
    "quantization": ("runtime", "precision", "device", "model"),
    "float_precision": ("runtime", "precision", "device"),
    "networks": ("precision", "model", "runtime", "device"),
    "padding_seconds": ("padding", "model"),
    "padding_rounded": ("padding", "device", "model"),
    "device_name": ("device",),
    "runtime_version": ("runtime", "provider"),
    **dict.fromkeys(["chunk_s", "left_s", "right_s", "clock"], ("scenario",)),
}
# These come last, so that a hash is shown only where no readable setting explains the difference.
_IMPLIED_HASHES = {
    "model_hash": ("model", "features", "tags"),
    "data_hash": ("data",),
    "perturbation_hash": ("perturbation",),
    "calibration_hash": ("calibration",),
    "hotwords_hash": ("decoding", "data"),
    "lm_hash": ("decoding",),
}
# The config keys and groups that are never shown, because a column has the value in effect.
_COVERED_BY_COLUMNS = {
    "model.name",
    "model.path",
    "model.decoder",
    "model.implementation",
    "data.name",
    "data.split",
    "runtime.name",
    "runtime.provider",
    "runtime.float_precision",
    "padding.name",
    "padding.round_lengths",
    "padding.seconds",
    "decoding.name",
    "decoding._target_",
    "scenario.name",
    "scenario._target_",
    "scenario.chunk_seconds",
    "scenario.left_seconds",
    "scenario.right_seconds",
    "scenario.clock",
    "scenario.word_times",
    "metric",
    "perturb",
    "features",
    "normalizer",
}


def varying(runs: Sequence[Run]) -> list[str]:
    """Return the columns and config keys in which the runs differ.

    A setting that merely follows from another is left out. For example, runs with different models
    differ in `model`, so `model_path` is not returned as well.
    """
    shown = [key for key in _CHOSEN if _varies(runs, key)]
    if "padding" in shown and not _padding_matters(runs):
        shown.remove("padding")
    # These do not apply to every model. A run without a value does not count as different.
    for key in ("implementation", "decoding", "scenario"):
        if _varies([run for run in runs if run.column(key)], key):
            shown.append(key)

    def show_unless_implied(implied: Mapping[str, tuple[str, ...]]) -> None:
        for key, causes in implied.items():
            if _varies(runs, key, given=[name for name in shown if name.startswith(causes)]):
                shown.append(key)

    show_unless_implied(_IMPLIED_COLUMNS)
    if "decoder" in shown and not _decoder_matters(runs):
        shown.remove("decoder")
    for key in _other_config_keys(runs):
        group, dot, _ = key.partition(".")
        is_of_member = bool(dot) and group != "tags"
        if key not in shown and _varies(runs, key, given=[group] if is_of_member else []):
            shown.append(key)
    show_unless_implied(_IMPLIED_HASHES)
    # Reusing the encoder changes no transcript, so it is shown only to tell two runs apart.
    others = [key for key in shown if key != "reuse_encoder"]
    if not _varies(runs, "reuse_encoder", given=others):
        shown = others
    if "padding.overflow" in shown and not _overflow_matters(runs):
        shown.remove("padding.overflow")
    split_audio = [run for run in runs if run.row["overflow"]]
    if _varies(split_audio, "overflow", given=[*shown, "model_path"]):
        shown.append("overflow")
    # Each test set has its own word times, so these tell runs apart only on the same test set.
    for key in ("word_times", "word_times_hash"):
        if _varies(runs, key, given=[*shown, "data_hash"]):
            shown.append(key)
    # A dictionary that is empty in one run is shown through the keys that it has in the others.
    dictionaries = {key.rpartition(".")[0] for key in shown if key.count(".") > 1}
    return [key for key in shown if key not in dictionaries]


def differing_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose values differ between the dictionaries. Missing keys are ignored."""
    return ambiguous_keys((key, str(value)) for each in settings for key, value in each.items())


def ambiguous_keys(pairs: Iterable[tuple[_Key, Hashable]]) -> list[_Key]:
    """Return the keys that occur with more than one value in these (key, value) pairs."""
    counts = Counter(key for key, _ in dict.fromkeys(pairs))
    return [key for key, count in counts.items() if count > 1]


def format_setting(run: Run, key: str) -> str:
    """Return a run's setting as text. An old normaliser version is shown as the current one."""
    value = setting(run, key)
    return format_value(current_label(value) if key == "normalizer" else value)


def format_settings(run: Run, keys: Iterable[str]) -> tuple[str, ...]:
    return tuple(format_setting(run, key) for key in keys)


def format_value(value: Any) -> str:
    if value is None or value == {}:
        return ""
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _other_config_keys(runs: Sequence[Run]) -> list[str]:
    settings = [each for run in runs for each in flatten(run.record["config"]).items()]
    # A switch that is off wherever it exists is no difference from a release that lacked it.
    in_use = {key for key, value in settings if value is not False}
    keys = dict.fromkeys(key for key, _ in settings if key in in_use)
    hidden = {*_COVERED_BY_COLUMNS, *INCIDENTAL}
    keys.pop("tags", None)  # Each tag is a key of its own.
    return [key for key in keys if key not in hidden and key.partition(".")[0] not in hidden]


def _padding_matters(runs: Sequence[Run]) -> bool:
    """Return whether a table of these runs should have a column for padding.

    Across different models, only the user's `padding=` option is compared. The actual padding may
    differ merely because one model, such as Whisper, pads its own input.
    """
    return _varies(runs, "padding.name") or _varies(runs, "padding", given=["model_path"])


def _decoder_matters(runs: Sequence[Run]) -> bool:
    """Return whether the decoders differ by more than hot words, which their own keys show."""
    pairs = (
        (
            format_settings(run, ("model", "model_path", "decoding")),
            format_setting(run, "decoder").removesuffix("-hotwords"),
        )
        for run in runs
    )
    return bool(ambiguous_keys(pairs))


def _overflow_matters(runs: Sequence[Run]) -> bool:
    """Return whether a table should show `padding.overflow`, the way to split long audio.

    The key's default has changed between releases, so a different value alone is not enough. The
    user must have set the key, or the runs must really have split their audio differently.
    """
    if any("padding.overflow=" in (run.row["overrides"] or "") for run in runs):
        return True
    with_long_audio = [run for run in runs if run.row["chunked"] or run.row["cut"]]
    return _varies(with_long_audio, "padding.overflow") and _varies(with_long_audio, "overflow")


def _varies(runs: Sequence[Run], key: str, given: Collection[str] = ()) -> bool:
    """Return whether `key` differs between any two runs that agree on the settings `given`."""
    pairs = ((format_settings(run, given), format_setting(run, key)) for run in runs)
    return bool(ambiguous_keys(pairs))
