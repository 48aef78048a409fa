"""A paragraph for a paper's methods section, made from the runs' own records."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from speecheval.console import counted
from speecheval.measure.contention import CONTENDED, is_contended
from speecheval.report.study import Group, Study
from speecheval.report.wording import points
from speecheval.results.run import Run
from speecheval.results.selectors import setting
from speecheval.scoring.normalizers import BASIC_LABEL

_RUNTIMES = {"torch": "PyTorch", "onnx": "ONNX Runtime", "trt": "TensorRT"}
_NORMALIZERS = {
    "basic": "after folding case and removing punctuation and bracketed tags",
    "none": "without text normalisation",
    "whisper": "after Whisper's English text normalisation",
    "whisper_multilingual": "after Whisper's multilingual text normalisation",
}
_METRICS = {
    "wer": "WER is total word errors over total reference words",
    "cer": "CER is total character errors over total reference characters",
    "mer": "The mixed error rate (MER) is total errors over total reference tokens, where each "
    "character of a script without spaces and each other word is a token",
}
_PADDINGS = {"longest": "their longest utterance", "bucket": "the top of their length bucket"}


def methods(study: Study) -> str:
    runs = [entry.run for entry in study.entries]

    def of(key: str, among: Sequence[Run] = runs) -> str:
        return _listed(sorted({setting(run, key) for run in among}), "or")

    version = _all(lambda run: run.record["versions"].get("speecheval"), runs)
    program = f"speecheval {version}".strip()
    functions = [run for run in runs if run.row["runtime"] == "function"]
    networks = [run for run in runs if run.row["runtime"] != "function"]
    sentences, threads, padded = [], "", ""
    if networks:
        sentences += [
            f"We evaluated {_all(_model, networks)} with {program}, under "
            f"{_all(_runtime, networks)}, in {_all(_precision, networks)}, with "
            f"{_all(_decoder, networks)} decoding."
        ]
        count = of("threads", networks)
        threads = f"{count} CPU thread{_plural(count)} and "
        padded = f", padded to {_listed(map(_padding, networks), 'or')}"
    if functions:
        sentences += [
            f"We {'also ' * bool(networks)}evaluated {_all(_model, functions)} with "
            f"{program}, timing each call from waveforms to text."
        ]
    sentences += [
        f"The runs used {_all(_hardware, runs)}, with {threads}Python "
        f"{_all(lambda run: run.record['versions']['python'], runs)}.",
        *(sentence for group in study.groups for sentence in _corpus(group)),
        f"Utterances were sorted by length into batches of {of('batch_size')}{padded}.",
        f"Each run had {of('warmup')} warm-up batch{_plural(of('warmup'), 'es')} and "
        + (
            "one timed pass over all the utterances."
            if of("repeats") == "1"
            else f"{of('repeats')} timed passes over all the utterances, of which we report the "
            "median."
        ),
        *_circumstances(study),
        "The real-time factor (RTF) is the time spent on feature extraction, padding, transfers to "
        "and from the device, inference and decoding, divided by the duration of the audio without "
        "padding; RTFx is its inverse, and latency is the same time for one batch. It leaves out "
        "reading and resampling the audio, loading the model, export, engine building and warm-up.",
    ]
    if any(entry.comparison and entry.comparison.drawn_by for entry in study.entries):
        sentences += [
            "Differences in error rate were paired by utterance. Their 95% intervals come from a "
            "bootstrap with exponential weights, over utterances and over any speakers, which "
            "allows for one more adverse difference than was seen. A run counts as within the "
            f"margin when its interval ends at most {points(study.margin)} above the baseline."
        ]
    timed = {e.comparison.speedup_over == "turns" for e in study.entries if e.comparison}
    if timed:
        sentences += [
            "For speed-ups, each setting and its baseline were timed again in turns on the same "
            "utterances, in separate processes, with a 95% interval over several rounds."
            if True in timed
            else "Speed-ups are ratios of separate runs."
        ]
    return " ".join(sentences)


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
        "the network ran with speecheval's own optimisations": (
            lambda run: run.row["implementation"] == "tuned"
        ),
        "the network ran as its library implements it": (
            lambda run: run.row["implementation"] == "stock"
        ),
    }
    found = {way: [e.number for e in study.entries if holds(e.run)] for way, holds in ways.items()}
    return [
        f"In run{_plural(len(numbers))} {_listed(numbers, 'and')}, {way}."
        for way, numbers in found.items()
        if numbers
    ]


def _on_gpu(run: Run) -> bool:
    return str(run.row["device"]).startswith("cuda")


def _decoder(run: Run) -> str:
    names = {"greedy-ctc": "greedy CTC", "transformers-greedy-fp32": "transformers' greedy fp32"}
    return names.get(run.row["decoder"], run.row["decoder"])


def _corpus(group: Group) -> list[str]:
    runs = [entry.run for entry in group.entries]
    row, interval = runs[0].row, runs[0].record["interval"]
    audio_s = sum(utterance["duration"] for utterance in runs[0].utterances())
    length = f"{audio_s / 3600:.2f} hours" if audio_s >= 3600 else f"{audio_s:,.0f} seconds"
    name = (row["test_set"] or row["data"]).replace("/", " ")
    words = f", {row['ref_words']:,} reference words" if row["ref_words"] else ""
    which = f"The corpus {name}"
    if row["data_limit"]:
        which = f"The start of the corpus {name}, up to row {row['data_limit']:,},"
    if row["data_sample_size"]:
        which = f"A sample, spread over speakers with seed {row['data_seed']}, of t{which[1:]}"
    sentences = [f"{which} has {counted(row['utterances'], 'utterance')} ({length}{words})."]
    fates = {
        "skipped": "unusable, and left out",
        "chunked": "too long for one pass, and transcribed in overlapping chunks",
        "mixed_down": "mixed down to one channel",
        "cut": "cut short, and scored against their whole references",
    }
    for key, fate in fates.items():
        counts = sorted({run.row[key] or 0 for run in runs})
        if counts[-1]:
            which = " depending on the run" if counts[1:] else ""
            sentences += [f"Utterances {fate}: {_listed(counts, 'or')}{which}."]
    if row["wer"] is not None:
        if row["unlabelled"]:
            sentences += [
                f"Utterances with no reference, timed and not scored: {row['unlabelled']:,}."
            ]
        name = row["normalizer"].replace(BASIC_LABEL, "basic")
        how = _NORMALIZERS.get(name, f"after the normaliser {row['normalizer']}")
        bounds = ""
        if interval:
            units = f"{interval['units']:,} {interval['drawn_by']}s"
            bounds = f", with a 95% bootstrap interval over its {units}"
        sentences += [f"{_METRICS[group.metric]}, {how}{bounds}."]
    return sentences


def _model(run: Run) -> str:
    revision = run.record.get("model_revision")
    return run.row["model_path"] + (f" (revision {revision[:8]})" if revision else "")


def _runtime(run: Run) -> str:
    row = run.row
    provider = f" ({row['provider']})" if row["provider"] else ""
    return f"{_RUNTIMES.get(row['runtime'], row['runtime'])} {row['runtime_version']}{provider}"


def _precision(run: Run) -> str:
    row = run.row
    recipe = f" ({row['quantization']})" if row["quantization"] else ""
    return f"{row['precision'] or 'the precision of a prebuilt engine'}{recipe}"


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


def _all(describe: Callable[[Run], Any], runs: Sequence[Run]) -> str:
    return _listed(map(describe, runs), "and")


def _listed(values: Iterable[Any], conjunction: str) -> str:
    words: Sequence[str] = [str(value) for value in dict.fromkeys(values) if value is not None]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
