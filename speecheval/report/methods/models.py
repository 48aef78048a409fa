"""The methods paragraph on the models: their runtimes, precisions, decoding and batches."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from speecheval.report.methods.wording import in_runs, in_which_runs, values_of
from speecheval.report.study import Study
from speecheval.results.formatting import joined
from speecheval.results.run import Run
from speecheval.results.scenarios import is_load_test, is_service, is_streaming
from speecheval.results.selectors import setting, with_adapter

_RUNTIMES = {"torch": "PyTorch", "onnx": "ONNX Runtime", "trt": "TensorRT", "openvino": "OpenVINO"}
_MOST_MODEL_SENTENCES = 8
# In the description of a search, the numbers that a sweep may vary.
_SWEPT_NUMBER = re.compile(
    r"(?:(?<=width )|(?<=beam of )|(?<=weight of )|(?<=bonus of ))-?\d+\.?\d*(?:e[+-]\d+)?(?![\w.])"
)


def describe_models(study: Study) -> Iterator[str]:
    runs = [entry.run for entry in study.entries]
    yield from _describe_runtimes([run for run in runs if not is_service(run.row)])
    yield from _describe_services([run for run in runs if is_service(run.row)])
    batched = [
        entry
        for entry in study.entries
        if not (is_streaming(entry.row) or is_load_test(entry.row) or is_service(entry.row))
    ]
    if batched:
        yield in_runs(batched, study.entries, _describe_batches([entry.run for entry in batched]))
    yield from in_which_runs(study.entries, _special_cases)


def _describe_runtimes(runs: Sequence[Run]) -> list[str]:
    """Describe each model's runtimes, precisions and decoding.

    Models that agree in all three share a sentence.
    """
    # For each model and decoding, the precisions in which it ran under each runtime.
    precisions: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        decoding = run.decoding["description"] if run.decoding else ""
        precisions[_model(run), decoding][_runtime(run)].append(_precision(run))
    sweeps = defaultdict(list)
    for (model, decoding), by_runtime in precisions.items():
        ways = joined(f"under {name} in {joined(used)}" for name, used in by_runtime.items())
        sweeps[model, ways, _SWEPT_NUMBER.sub("", decoding)].append(decoding)
    models_by_method = defaultdict(list)
    for (model, ways, search), decodings in sweeps.items():
        if search:
            models_by_method[f"{ways}, with {_with_every_number(decodings)}"].append(model)
        else:
            models_by_method["as a function from waveforms to text"].append(model)
    described = list(models_by_method.items())
    sentences: list[str] = []
    previous: list[str] = []
    for method, models in described[:_MOST_MODEL_SENTENCES]:
        again = "We also ran it" if len(models) == 1 else "We also ran them"
        start = again if models == previous else f"We ran {joined(models)}"
        sentences.append(f"{start} {method}.")
        previous = models
    if left_out := sum(len(models) for _, models in described[_MOST_MODEL_SENTENCES:]):
        sentences.append(f"The table has the settings of {left_out:,} further models.")
    return sentences


def _with_every_number(decodings: Sequence[str]) -> str:
    """Merge descriptions that differ only in their numbers, as in `a weight of 0.3 or 0.5`."""
    values = zip(*map(_SWEPT_NUMBER.findall, decodings), strict=True)
    return _SWEPT_NUMBER.sub(lambda _: joined(sorted(next(values), key=float), "or"), decodings[0])


def _describe_services(runs: Sequence[Run]) -> Iterator[str]:
    """Say where and when each service was called, because a service can change without notice."""
    by_host = defaultdict(list)
    for run in runs:
        by_host[urlsplit(str(setting(run, "model.url"))).hostname].append(run)
    for host, members in by_host.items():
        models = joined(run.row["model_path"] for run in members)
        days = joined(sorted(run.row["started_at"][:10] for run in members))
        yield f"We called {models} at {host} on {days}, through OpenAI's transcription route."
    if offline := [run for run in runs if not is_load_test(run.row)]:
        counts = values_of(offline, "batch_size")
        in_flight = "one request at a time" if counts == "1" else f"{counts} requests in flight"
        where = " outside load tests" if len(offline) < len(runs) else ""
        yield f"A service had {in_flight}{where}."
    if any(run.row["retries"] for run in runs):
        yield "A request was sent again after a transient error, and its time includes the retries."


def _describe_batches(runs: Sequence[Run]) -> str:
    sizes = values_of(runs, "batch_size")
    if sizes == "1":
        text = "utterances were transcribed one at a time"
    else:
        text = f"utterances were sorted by length into batches of {sizes}"
    padded = [run for run in runs if run.decoding and not run.decoding["pads_own_input"]]
    if lengths := joined(map(_padded_length, padded), "or"):
        text += f", padded to {lengths}"
        if len(padded) < len(runs):
            text += ", except for models that prepare their own input"
    return text


def _special_cases(run: Run) -> dict[str, object]:
    row = run.row
    return {
        "the network ran with speecheval's own optimisations": row["implementation"] == "tuned",
        "the network ran as its library implements it": row["implementation"] == "stock",
        "some requests failed, and a failure that is scored counts as an empty transcript": (
            row["failed_requests"]
        ),
        "padding changed the model's output": row["padding_safe"] is False,
        "int8 was calibrated on audio that is also in the test set": row["calibration_overlap"],
        "the model gave no words for some audio that a voice activity detector took for speech": (
            row["missed_speech_s"]
        ),
    }


def _model(run: Run) -> str:
    if not run.has_network and run.row["label"]:  # One function may serve several models.
        return f"{run.row['label']} ({run.row['model_path']})"
    revision = run.record.get("model_revision")
    suffix = f" (revision {revision[:8]})" if revision else ""
    return f"{run.row['model_path']}{suffix}{with_adapter(run)}"


def _runtime(run: Run) -> str:
    runtime = str(run.row["runtime"])
    provider = f" ({run.row['provider']})" if run.row["provider"] else ""
    return f"{_RUNTIMES.get(runtime, runtime)} {run.row['runtime_version']}{provider}"


def _precision(run: Run) -> str:
    text = run.row["precision"] or "the precision of a prebuilt engine"
    if run.row["quantization"]:
        text += f" ({run.row['quantization']})"
    if run.row["ran_elsewhere"]:
        text += f" with {run.row['ran_elsewhere']}"
    return text


def _padded_length(run: Run) -> str | None:
    """Describe the length to which a run padded its batches, or return None if it padded none."""
    is_batched = run.row["batch_size"] > 1
    if run.row["padding_rounded"]:
        rounded = "a small set of lengths"
        return f"their longest utterance, rounded up to {rounded}" if is_batched else rounded
    if run.row["padding"] == "longest":
        return "their longest utterance" if is_batched else None
    if run.row["padding"] == "bucket":
        return "the top of their length bucket"
    return f"{run.row['padding_seconds']:g} s"
