"""Short names for runs, such as `whisper-tiny onnx int8, batch 8`. Each works as a selector."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from speecheval.io.files import packaged
from speecheval.report.settings import format_setting
from speecheval.results.run import Run
from speecheval.results.selectors import PHRASES, PLAIN, path_endings

_MODEL = ("model", "model_path")
_OF_NETWORKS = ("runtime", "precision", "device", "threads", "padding")


def short_names(runs: Sequence[Run], keys: Sequence[str]) -> dict[str, str]:
    """Name each run, by id, after `keys`. A label that tells it from the others is enough."""
    models = model_names(runs)
    others = [key for key in keys if key != "label"] or ["runtime", "precision"]
    networks = [run for run in runs if run.row["runtime"] != "function"]
    if 0 < len(networks) < len(runs):
        # A function has none of these, and that alone is not worth a word in the others' names.
        shared = {k for k in _OF_NETWORKS if len({format_setting(run, k) for run in networks}) == 1}
        others = [key for key in others if key not in shared]
    plain = {run.id: _describe(run, others, models[run.id]) for run in runs}
    meanings = Counter(label for label, _ in {(run.row["label"], plain[run.id]) for run in runs})

    def name(run: Run) -> str:
        if not (label := run.row["label"]):
            return plain[run.id] or "defaults"
        return label if meanings[label] == 1 else f"{label} {plain[run.id]}"

    return {run.id: " ".join(name(run).split()) for run in runs}


def model_names(runs: Sequence[Run]) -> dict[str, str]:
    """Take the name of a user's own config, or else as little of the path as tells it apart."""
    paths, owners = defaultdict(set), defaultdict(set)
    for run in runs:
        paths[run.row["model"]].add(run.row["model_path"])
        for ending in path_endings(run):
            owners[ending].add(run.row["model_path"])

    def name(run: Run) -> str:
        model, endings = run.row["model"], path_endings(run)
        if model and model not in _shipped_models() and len(paths[model]) == 1:
            return str(model)
        return (
            next((each for each in endings if len(owners[each]) == 1), endings[-1]) or model or ""
        )

    return {run.id: name(run) for run in runs}


@cache
def _shipped_models() -> set[str]:
    return {file.stem for file in packaged("conf").glob("model/*.yaml")}


def _describe(run: Run, keys: Sequence[str], model: str) -> str:
    values = {
        key: value for key in keys if key not in _MODEL and (value := format_setting(run, key))
    }
    words = [model] * any(key in _MODEL for key in keys)
    words += [value for key, value in values.items() if key in PLAIN]
    phrases = [
        PHRASES[key].format(value) if key in PHRASES else f"{key}={value}"
        for key, value in values.items()
        if key not in PLAIN
    ]
    return ", ".join(filter(None, [" ".join(words), *phrases]))
