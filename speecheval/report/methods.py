"""Write a paragraph for a paper's methods section from the runs' records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from speecheval.console import counted
from speecheval.measure.contention import CONTENDED, is_contended
from speecheval.report.methods_data import describe_scoring, describe_test_sets
from speecheval.report.study import Study
from speecheval.results.formatting import joined, numbered, points
from speecheval.results.run import Run
from speecheval.results.selectors import setting, with_adapter

_RUNTIMES = {"torch": "PyTorch", "onnx": "ONNX Runtime", "trt": "TensorRT", "openvino": "OpenVINO"}
_MOST_MODEL_SENTENCES = 8


def methods(study: Study, *, averages: bool = False) -> str:
    """Return the methods paragraph.

    With `averages`, the paragraph also covers the averages over test sets and their significance.
    """
    runs = [entry.run for entry in study.entries]
    sentences = [
        _describe_machines(runs),
        *_describe_models(runs),
        *describe_test_sets(study.groups),
        *describe_scoring(study.groups),
        _describe_batches(runs),
        _describe_passes(runs),
        *_describe_conditions(study),
        _define_rtf(runs),
        *_describe_statistics(study, averages),
    ]
    return " ".join(sentences)


def _values(runs: Sequence[Run], key: str) -> str:
    """Return the values that the runs have for a setting, such as `1 or 8`."""
    return joined(sorted({setting(run, key) for run in runs}), "or")


def _describe_machines(runs: Sequence[Run]) -> str:
    version = joined(run.record["versions"].get("speecheval") for run in runs)
    program = f"speecheval {version}".strip()
    software = f"Python {joined(run.record['versions'].get('python') for run in runs)}"
    if threads := _values([run for run in runs if run.has_network], "threads"):
        software = f"{threads} CPU {'thread' if threads == '1' else 'threads'} and {software}"
    return f"We used {program} on {joined(map(_hardware, runs))}, with {software}."


def _describe_models(runs: Sequence[Run]) -> list[str]:
    """Describe each model's runtimes, precisions and decoding.

    Models that agree in all three share a sentence.
    """
    # For each model and decoding, the precisions in which it ran under each runtime.
    precisions: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        decoding = run.decoding["description"] if run.decoding else ""
        precisions[_model(run), decoding][_runtime(run)].append(_precision(run))
    models_by_method = defaultdict(list)
    for (model, decoding), by_runtime in precisions.items():
        if decoding:
            ways = joined(f"under {name} in {joined(used)}" for name, used in by_runtime.items())
            models_by_method[f"{ways}, with {decoding}"].append(model)
        else:
            models_by_method["as a function, timed from waveforms to text"].append(model)
    described = list(models_by_method.items())
    sentences = [
        f"We ran {joined(models)} {method}." for method, models in described[:_MOST_MODEL_SENTENCES]
    ]
    if left_out := sum(len(models) for _, models in described[_MOST_MODEL_SENTENCES:]):
        sentences.append(f"The table has the settings of {left_out:,} further models.")
    return sentences


def _describe_batches(runs: Sequence[Run]) -> str:
    text = f"Utterances were sorted by length into batches of {_values(runs, 'batch_size')}"
    padded = [run for run in runs if run.decoding and not run.decoding["pads_own_input"]]
    if padded:
        text += f", padded to {joined(map(_padding, padded), 'or')}"
        if len(padded) < len(runs):
            text += ", except for models that prepare their own input"
    return f"{text}."


def _describe_passes(runs: Sequence[Run]) -> str:
    warmup, repeats = _values(runs, "warmup"), _values(runs, "repeats")
    start = f"Each run had {warmup} warm-up {'batch' if warmup == '1' else 'batches'} and"
    if repeats == "1":
        return f"{start} one timed pass over all the utterances."
    return f"{start} {repeats} timed passes over all the utterances, of which we report the median."


def _describe_conditions(study: Study) -> Iterator[str]:
    """Yield a sentence for each special condition, such as a busy machine, naming its runs."""
    by_run = {entry.number: _conditions(entry.run) for entry in study.entries}
    for condition in _conditions(study.entries[0].run):
        affected = [number for number, conditions in by_run.items() if conditions[condition]]
        if len(affected) == len(study.entries):
            yield f"In every run, {condition}."
        elif affected:
            yield f"In {numbered(affected)}, {condition}."


def _conditions(run: Run) -> dict[str, object]:
    """Map clauses for the methods paragraph to whether each clause is true of `run`."""
    row = run.row
    return {
        "every batch shape was also warmed up": _on_gpu(run) and setting(run, "warmup"),
        "CPU and GPU work overlapped, and each stage was still counted in full": row["overlap"],
        "the batches were split over several processes, whose times were added up": (
            (row["shards"] or 1) > 1
        ),
        "the timed pass was interrupted and resumed": row["resumed"],
        f"over {CONTENDED:.0%} of the timed pass was lost to other work on the machine": (
            is_contended(row["contention"])
        ),
        "padding changed the model's output": row["padding_safe"] is False,
        "int8 was calibrated on audio that is also in the test set": row["calibration_overlap"],
        "the model gave no words for some audio that a voice activity detector took for speech": (
            row["missed_speech_s"]
        ),
        "the network ran with speecheval's own optimisations": row["implementation"] == "tuned",
        "the network ran as its library implements it": row["implementation"] == "stock",
    }


def _define_rtf(runs: Sequence[Run]) -> str:
    stages = "feature extraction, padding, transfers to and from the device, inference and decoding"
    if any(run.row["segment_s"] for run in runs):
        stages = f"voice activity detection, {stages}"
    return (
        f"The real-time factor (RTF) is the time spent on {stages}, divided by the duration of the "
        "audio without padding. It leaves out reading and resampling the audio, loading the model, "
        "export, engine building and warm-up. RTFx is the inverse of the RTF, and latency is the "
        "time that the same stages take for one batch."
    )


def _describe_statistics(study: Study, averages: bool) -> Iterator[str]:
    is_paired = any(comparison.drawn_by for comparison in study.comparisons)
    if is_paired:
        yield (
            "Differences in error rate were paired by utterance. Their 95% intervals come from a "
            "bootstrap with exponential weights over utterances, and over speakers where these are "
            "known. The intervals are widened to allow for one more adverse difference than was "
            "observed. A run counts as within the margin when its interval ends at most "
            f"{points(study.margin)} above the baseline."
        )
    if averages:
        yield (
            "The average over test sets is the unweighted mean of their error rates, and its "
            "interval treats the test sets as independent."
        )
    if averages and is_paired:
        yield (
            f"Differences from {study.baseline} were tested at the 5% level with a paired "
            "permutation test, with Holm's correction over the whole table. The test permutes the "
            "same units, speakers or utterances, as the bootstrap of each error rate resamples."
        )
    if study.is_retimed:
        yield (
            "Speed-ups come from interleaved timing: each setting and its baseline ran again in "
            "separate processes, alternating on the same utterances. Their 95% intervals are over "
            "several rounds."
        )
    elif study.comparisons:
        yield "Speed-ups are ratios of separate runs."


def _on_gpu(run: Run) -> bool:
    return (run.row["device"] or "").startswith("cuda")


def _model(run: Run) -> str:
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


def _hardware(run: Run) -> str:
    machine = run.record["machine"]
    host = f"{machine['cpu']} ({counted(machine['cores'], 'core')}, {machine['memory_gb']:g} GB)"
    return f"{run.row['device_name']} with {host}" if _on_gpu(run) else host


def _padding(run: Run) -> str:
    if run.row["padding_rounded"]:
        return "their longest utterance, rounded up to a small set of lengths"
    if run.row["padding"] == "longest":
        return "their longest utterance"
    if run.row["padding"] == "bucket":
        return "the top of their length bucket"
    return f"{run.row['padding_seconds']:g} s"
