"""A paragraph for a paper's methods section, made from the runs' own records."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from speecheval.report.study import Group, Study
from speecheval.report.wording import points
from speecheval.results.store import Run, setting

_RUNTIMES = {"torch": "PyTorch", "onnx": "ONNX Runtime", "trt": "TensorRT"}
_NORMALIZERS = {
    "basic": "after folding case and removing punctuation and bracketed tags",
    "none": "without text normalisation",
    "whisper": "after Whisper's English text normalisation",
}
_PADDINGS = {"longest": "their longest utterance", "bucket": "the top of their length bucket"}


def methods(study: Study) -> str:
    runs = [entry.run for entry in study.entries]

    def each(describe: Callable[[Run], Any], conjunction: str = "and") -> str:
        return _listed(map(describe, runs), conjunction)

    def of(key: str) -> str:
        return _listed(sorted({setting(run, key) for run in runs}), "or")

    version = each(lambda run: run.record["versions"].get("speecheval"))
    sentences = [
        f"We evaluated {each(_model)} with {f'speecheval {version}'.strip()}, under "
        f"{each(_runtime)}, in {each(_precision)}, with {each(lambda run: run.row['decoder'])} "
        "decoding.",
        f"The runs used {each(_hardware)}, with {of('threads')} CPU "
        f"thread{_plural(of('threads'))} and Python "
        f"{each(lambda run: run.record['versions']['python'])}.",
        *(sentence for group in study.groups for sentence in _corpus(group)),
        f"Utterances were sorted by length into batches of {of('batch_size')}, padded to "
        f"{each(_padding, 'or')}.",
        f"Each run had {of('warmup')} warm-up batch{_plural(of('warmup'), 'es')} and "
        + (
            "one timed pass over all the utterances."
            if of("repeats") == "1"
            else f"{of('repeats')} timed passes over all the utterances, of which we report the "
            "median."
        ),
        "The real-time factor (RTF) is the time spent on feature extraction, padding, transfers to "
        "and from the device, inference and decoding, divided by the duration of the audio without "
        "padding; RTFx is its inverse, and latency is the same time for one batch. It leaves out "
        "reading and resampling the audio, loading the model, export, engine building and warm-up.",
    ]
    if any(entry.comparison and entry.comparison.drawn_by for entry in study.entries):
        sentences += [
            "Differences in WER were bootstrapped in pairs, and a run counts as within the margin "
            f"when the upper end of its 95% interval is at most {points(study.margin)} above the "
            "baseline's WER."
        ]
    return " ".join(sentences)


def _corpus(group: Group) -> list[str]:
    runs = [entry.run for entry in group.entries]
    row, interval = runs[0].row, runs[0].record["interval"]
    audio_s = sum(utterance["duration"] for utterance in runs[0].utterances())
    length = f"{audio_s / 3600:.2f} hours" if audio_s >= 3600 else f"{audio_s:,.0f} seconds"
    name = " ".join(filter(None, [row["data"], row["data_split"]]))
    words = f", {row['ref_words']:,} reference words" if row["ref_words"] else ""
    sentences = [
        f"The corpus {name} has {row['utterances']:,} utterance{_plural(row['utterances'])} "
        f"({length}{words})."
    ]
    fates = {
        "skipped": "unusable, and left out",
        "chunked": "too long for one pass, and transcribed in overlapping chunks",
        "cut": "cut short, and scored against their whole references",
    }
    for key, fate in fates.items():
        counts = sorted({run.row[key] for run in runs})
        if counts[-1]:
            which = " depending on the run" if counts[1:] else ""
            sentences += [f"Utterances {fate}: {_listed(counts, 'or')}{which}."]
    if row["wer"] is not None:
        how = _NORMALIZERS.get(row["normalizer"], f"after the normaliser {row['normalizer']}")
        bounds = ""
        if interval:
            units = f"{interval['units']:,} {interval['drawn_by']}s"
            bounds = f", with a 95% bootstrap interval over its {units}"
        sentences += [f"WER is total word errors over total reference words, {how}{bounds}."]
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
    return host if run.row["device"] == "cpu" else f"{run.row['device_name']} beside {host}"


def _padding(run: Run) -> str:
    row = run.row
    return _PADDINGS.get(row["padding"]) or f"{row['padding_seconds']:g} s"


def _plural(count: object, ending: str = "s") -> str:
    return "" if str(count) == "1" else ending


def _listed(values: Iterable[Any], conjunction: str) -> str:
    words: Sequence[str] = [str(value) for value in dict.fromkeys(values) if value is not None]
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
