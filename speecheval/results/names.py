"""Short names for runs, such as `whisper-tiny onnx int8, batch 8`.

A user can also type such a name to select the run.
"""

from collections.abc import Sequence
from functools import cache

from speecheval.io.files import packaged
from speecheval.results.run import Run
from speecheval.results.selectors import PHRASES, SELF_EXPLANATORY, path_endings
from speecheval.results.settings import ambiguous_keys, format_setting

_MODEL_KEYS = ("model", "model_path")
_NETWORK_KEYS = ("runtime", "precision", "device", "threads", "padding")


def short_names(runs: Sequence[Run], keys: Sequence[str]) -> dict[str, str]:
    """Map each run's id to a short name: the run's label, or else its values for `keys`.

    `keys` names settings. If runs with different values share a label, the values follow the label.
    """
    models = model_names(runs)
    keys = [key for key in keys if key != "label"] or ["runtime", "precision"]
    with_network = [run for run in runs if run.has_network]
    if 0 < len(with_network) < len(runs):
        # A function has no runtime, precision or device. That alone is no reason to put these
        # settings into the names of the other runs.
        for key in _NETWORK_KEYS:
            if key in keys and len({format_setting(run, key) for run in with_network}) == 1:
                keys.remove(key)
    described = {run.id: _describe(run, keys, models[run.id]) for run in runs}
    shared_labels = ambiguous_keys((run.row["label"], described[run.id]) for run in runs)

    def name(run: Run) -> str:
        label = run.row["label"]
        if not label:
            return described[run.id] or "defaults"
        return f"{label} {described[run.id]}" if label in shared_labels else str(label)

    return {run.id: " ".join(name(run).split()) for run in runs}


def model_names(runs: Sequence[Run]) -> dict[str, str]:
    """Map each run's id to a short name for its model.

    A model that the user defined in a config file is named after that file. Any other model is
    named by the shortest unique ending of its path, such as `whisper-tiny` for
    `openai/whisper-tiny`.
    """
    shared_configs = ambiguous_keys((run.row["model"], run.row["model_path"]) for run in runs)
    shared_endings = ambiguous_keys(
        (ending, run.row["model_path"]) for run in runs for ending in path_endings(run)
    )

    def name(run: Run) -> str:
        config = run.row["model"]
        if config and config not in _built_in_configs() and config not in shared_configs:
            return str(config)
        endings = path_endings(run)
        unique = (ending for ending in endings if ending not in shared_endings)
        return next(unique, endings[-1]) or config or ""

    return {run.id: name(run) for run in runs}


@cache
def _built_in_configs() -> set[str]:
    return {file.stem for file in packaged("conf").glob("model/*.yaml")}


def _describe(run: Run, keys: Sequence[str], model: str) -> str:
    words = [model] if any(key in _MODEL_KEYS for key in keys) else []
    phrases = []
    for key in keys:
        value = format_setting(run, key)
        if key in _MODEL_KEYS or not value:
            continue
        if key in SELF_EXPLANATORY:
            words.append(value)
        elif key in PHRASES:
            phrases.append(PHRASES[key].format(value))
        else:
            phrases.append(f"{key}={value}")
    return ", ".join(filter(None, [" ".join(words), *phrases]))
