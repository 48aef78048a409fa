"""A paragraph for a paper's methods section, made from the runs' own records."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from speecheval.measure.contention import CONTENDED, is_contended
from speecheval.report.methods_data import describe_scoring, describe_test_sets
from speecheval.report.study import Study
from speecheval.report.wording import joined, numbered, points
from speecheval.results.run import Run
from speecheval.results.selectors import setting, with_adapter

_RUNTIMES = {"torch": "PyTorch", "onnx": "ONNX Runtime", "trt": "TensorRT", "openvino": "OpenVINO"}
_PADDINGS = {"longest": "their longest utterance", "bucket": "the top of their length bucket"}
_DECODERS = {
    "greedy-ctc": "with greedy CTC decoding",
    "greedy-rnnt": "with greedy RNN-T decoding, batched by label looping",
    "greedy-tdt": "with greedy TDT decoding, batched by label looping",
    "greedy-attention": "with greedy decoding, on input padded to 30 s",
    "transformers-generate": "through transformers' own processor and greedy generation",
    "transformers-greedy-fp32": "with transformers' greedy decoding, on input padded to 30 s",
}
_PAD_THEMSELVES = ("greedy-attention", "transformers-generate", "transformers-greedy-fp32")
_MOST_SENTENCES = 8


def methods(study: Study, *, averages: bool = False) -> str:
    """`averages` says that there is a table by test set."""
    runs = [entry.run for entry in study.entries]
    networks = [run for run in runs if run.row["runtime"] != "function"]

    def of(key: str, among: Sequence[Run] = runs) -> str:
        return joined(sorted({setting(run, key) for run in among}), "or")

    threads = padded = ""
    if networks:
        count = of("threads", networks)
        threads = f"{count} CPU thread{_plural(count)} and "
    if free := [run for run in networks if run.row["decoder"] not in _PAD_THEMSELVES]:
        which = "for CTC models and transducers " * (free != runs)
        padded = f", {which}padded to {joined(map(_padding, free), 'or')}"
    detection = "voice activity detection, " if any(run.row["segment_s"] for run in runs) else ""
    version = joined(run.record["versions"].get("speecheval") for run in runs)
    sentences = [
        f"We used {f'speecheval {version}'.strip()} on {joined(map(_hardware, runs))}, with "
        f"{threads}Python {joined(run.record['versions']['python'] for run in runs)}.",
        *_what_ran(runs),
        *describe_test_sets(study.groups),
        *describe_scoring(study.groups),
        f"Utterances were sorted by length into batches of {of('batch_size')}{padded}.",
        f"Each run had {of('warmup')} warm-up batch{_plural(of('warmup'), 'es')} and "
        + (
            "one timed pass over all the utterances."
            if of("repeats") == "1"
            else f"{of('repeats')} timed passes over all the utterances, of which we report the "
            "median."
        ),
        *_circumstances(study),
        f"The real-time factor (RTF) is the time spent on {detection}"
        "feature extraction, padding, transfers to "
        "and from the device, inference and decoding, divided by the duration of the audio without "
        "padding; RTFx is its inverse, and latency is the same time for one batch. It leaves out "
        "reading and resampling the audio, loading the model, export, engine building and warm-up.",
        *_statistics(study, averages),
    ]
    return " ".join(sentences)


def _what_ran(runs: Sequence[Run]) -> list[str]:
    """Models that ran in the same ways share a sentence."""
    ways: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        decoder = "" if run.row["runtime"] == "function" else run.row["decoder"]
        ways[_model(run), decoder][_runtime(run)].append(_precision(run))
    models = defaultdict(list)
    for (model, decoder), runtimes in ways.items():
        how = joined(f"under {name} in {joined(kinds)}" for name, kinds in runtimes.items())
        ending = _DECODERS.get(decoder, f"with {decoder} decoding")
        text = f"{how}, {ending}" if decoder else "as a function, timed from waveforms to text"
        models[text].append(model)
    sentences = [f"We ran {joined(names)} {text}." for text, names in models.items()]
    if left := sum(map(len, list(models.values())[_MOST_SENTENCES:])):
        sentences[_MOST_SENTENCES:] = [f"The table has the settings of {left:,} further models."]
    return sentences


def _statistics(study: Study, averages: bool) -> list[str]:
    found = [entry.comparison for entry in study.entries if entry.comparison]
    sentences = []
    if is_paired := any(each.drawn_by for each in found):
        sentences += [
            "Differences in error rate were paired by utterance. Their 95% intervals come from a "
            "bootstrap with exponential weights, over utterances and over any speakers, which "
            "allows for one more adverse difference than was seen. A run counts as within the "
            f"margin when its interval ends at most {points(study.margin)} above the baseline."
        ]
    if averages:
        sentences += [
            "The average over test sets is the unweighted mean of their error rates, and its "
            "interval combines theirs as independent."
        ]
        sentences += [
            f"Differences from {study.baseline} are marked at the 5% level in a paired "
            "permutation test over the same units as the error rates' intervals, with Holm's "
            "correction over the whole table."
        ] * is_paired
    if found:
        sentences += [
            "For speed-ups, each setting and its baseline were timed again in turns on the same "
            "utterances, in separate processes, with a 95% interval over several rounds."
            if any(each.speedup_over == "turns" for each in found)
            else "Speed-ups are ratios of separate runs."
        ]
    return sentences


def _circumstances(study: Study) -> list[str]:
    """Say which runs were timed in a way of their own."""
    ways: dict[str, Callable[[Run], Any]] = {
        "every batch shape was also warmed up": lambda run: _on_gpu(run) and setting(run, "warmup"),
        "host work overlapped the GPU's, and each stage was still counted in full": (
            lambda run: run.row["overlap"]
        ),
        "the batches were split over several processes, whose times were added up": (
            lambda run: (run.row["shards"] or 1) > 1
        ),
        "the timed pass was interrupted and resumed": lambda run: run.row["resumed"],
        f"over {CONTENDED:.0%} of the timed pass was lost to other work on the machine": (
            lambda run: is_contended(run.row["contention"])
        ),
        "padding changed the model's output": lambda run: run.row["padding_safe"] is False,
        "int8 was calibrated on audio that is also in the test set": lambda run: run.row[
            "calibration_overlap"
        ],
        "the model gave no words for some audio that a voice activity detector took for speech": (
            lambda run: run.row["missed_speech_s"]
        ),
        "the network ran with speecheval's own optimisations": (
            lambda run: run.row["implementation"] == "tuned"
        ),
        "the network ran as its library implements it": (
            lambda run: run.row["implementation"] == "stock"
        ),
    }
    found = {way: [e.number for e in study.entries if holds(e.run)] for way, holds in ways.items()}
    sentences = []
    for way, numbers in found.items():
        if numbers:
            which = "every run" if len(numbers) == len(study.entries) else numbered(numbers)
            sentences += [f"In {which}, {way}."]
    return sentences


def _on_gpu(run: Run) -> bool:
    return str(run.row["device"]).startswith("cuda")


def _model(run: Run) -> str:
    revision = run.record.get("model_revision")
    name = run.row["model_path"] + (f" (revision {revision[:8]})" if revision else "")
    return name + with_adapter(run)


def _runtime(run: Run) -> str:
    row = run.row
    provider = f" ({row['provider']})" if row["provider"] else ""
    return f"{_RUNTIMES.get(row['runtime'], row['runtime'])} {row['runtime_version']}{provider}"


def _precision(run: Run) -> str:
    row = run.row
    recipe = f" ({row['quantization']})" if row["quantization"] else ""
    but = f" with {row['ran_elsewhere']}" if row["ran_elsewhere"] else ""
    return f"{row['precision'] or 'the precision of a prebuilt engine'}{recipe}{but}"


def _hardware(run: Run) -> str:
    machine = run.record["machine"]
    cores = f"{machine['cores']} core{_plural(machine['cores'])}"
    host = f"{machine['cpu']} ({cores}, {machine['memory_gb']:g} GB)"
    return f"{run.row['device_name']} beside {host}" if _on_gpu(run) else host


def _padding(run: Run) -> str:
    row = run.row
    if row["padding_rounded"]:
        return "their longest utterance, rounded up to a small set of lengths"
    return _PADDINGS.get(row["padding"]) or f"{row['padding_seconds']:g} s"


def _plural(count: object, ending: str = "s") -> str:
    return "" if str(count) == "1" else ending
