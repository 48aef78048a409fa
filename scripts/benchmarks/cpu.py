"""Compare speecheval's speed and WER on a CPU with other ways to run the same CTC model.

    python scripts/benchmarks/cpu.py --data path/to/LibriSpeech

The candidates are timed in interleaved rounds. Each timing is a new process, so only one copy of
the model is in memory. The first round tries every batch size, and later rounds use only each
candidate's fastest batch size. RTFx is that of the median round.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cpu_ceiling
import cpu_peers
import soundfile
from candidates import (
    RATE,
    CandidateTimings,
    TimedTexts,
    Transcribe,
    in_batches,
    in_new_process,
    load_and_time,
    read_librispeech,
    time_one_at_a_time,
)
from tabulate import tabulate

import speecheval
from speecheval import Utterance
from speecheval.loaders.hub import find_checkpoint
from speecheval.measure.machine import cpu_features, cpu_name, library_versions, usable_cores
from speecheval.results.run import Run
from speecheval.runtimes.openvino.backend import has_bf16

MODELS = {"parakeet": "nvidia/parakeet-ctc-0.6b", "wav2vec2": "facebook/wav2vec2-base-960h"}
BASELINE = "stock ONNX export"
SETTINGS = ("fp32 runtime=torch", "fp32 runtime=onnx", "int8 runtime=onnx")


class Entry(NamedTuple):
    name: str
    precision: str
    batch_size: int


Passes = dict[Entry, Callable[[], TimedTexts]]


def time_peer(
    load: Callable[[], cpu_peers.Recognize], batch_size: int, utterances: Sequence[Utterance]
) -> TimedTexts:
    def load_batched() -> Transcribe:
        return in_batches(load(), batch_size)

    waveforms = [soundfile.read(each.audio, dtype="float32")[0] for each in utterances]
    return load_and_time(load_batched, [waveforms], warm_up=waveforms[:batch_size])


def time_speecheval(overrides: Sequence[str], utterances: Sequence[Utterance]) -> TimedTexts:
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "manifest.jsonl")
        rows = ({"id": each.id, "audio": str(each.audio), "text": each.text} for each in utterances)
        manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
        data = ["data=manifest", f"data.path={manifest}", f"output.dir={folder}"]
        result = speecheval.evaluate([*data, *overrides])
        seconds = sum(Run.open(result.folder).batch_latencies_s())
    if result.row["shards"] > 1:
        seconds = result.row["wall_s"]  # Shards run in parallel, so their times cannot be added.
    texts = [result.transcripts[each.id] for each in utterances]
    return TimedTexts(seconds, result.row["contention"] or 0.0, texts=texts, stage_seconds={})


def list_passes(
    folder: Path, utterances: Sequence[Utterance], options: argparse.Namespace, *, is_parakeet: bool
) -> Passes:
    """Return a function for each candidate and batch size, which times one pass."""
    passes: Passes = {}
    sizes = (1, *options.batch_sizes)

    def add_peer(name: str, precision: str, load: Callable[..., object], **keys: object) -> None:
        load = partial(load, folder, options.threads, **keys)
        for size in sizes:
            passes[Entry(name, precision, size)] = partial(time_peer, load, size, utterances)

    def add_speecheval(precision: str, *overrides: str) -> None:
        model = ["model=hf", f"model.path={folder}", f"precision={precision}"]
        shared = [*model, "device=cpu", f"threads={options.threads}", "warmup=1", *overrides]
        for size in sizes:
            entry = Entry(f"speecheval {' '.join(overrides)}", precision, size)
            passes[entry] = partial(time_speecheval, [*shared, f"batch_size={size}"], utterances)

    add_peer(BASELINE, "fp32", cpu_peers.stock_onnx, int8=False)
    add_peer(BASELINE, "int8", cpu_peers.stock_onnx, int8=True)
    add_peer("transformers", "fp32", cpu_peers.transformers_loop, dtype="float32")
    settings = [*SETTINGS, *options.settings]
    if options.all:
        settings += ["fp32 runtime=openvino", "int8 runtime=openvino"]
        if is_parakeet:  # onnx-asr has no wav2vec2.
            add_peer("onnx-asr on our export", "fp32", cpu_peers.onnx_asr_on_our_export)
        if has_bf16():
            add_peer("transformers", "bf16", cpu_peers.transformers_loop, dtype="bfloat16")
            settings.append("bf16 runtime=torch")
    for setting in settings:
        add_speecheval(*setting.split())
    return passes


def time_at_best_batch_size(passes: Passes, rounds: int) -> dict[Entry, CandidateTimings]:
    first = time_one_at_a_time(passes, [0])
    best: dict[tuple[str, str], Entry] = {}
    for entry in sorted(first, key=lambda entry: first[entry].median_s):
        best.setdefault((entry.name, entry.precision), entry)
    later = time_one_at_a_time({entry: passes[entry] for entry in best.values()}, range(1, rounds))
    return {entry: CandidateTimings(first[entry].rounds + later[entry].rounds) for entry in later}


def compare_model(
    model: str,
    utterances: Sequence[Utterance],
    options: argparse.Namespace,
    *,
    peak_rates: dict[str, float],
) -> str:
    """Time every candidate on one model, and return the table."""
    checkpoint = find_checkpoint(MODELS.get(model, model), None)
    folder, is_parakeet = checkpoint.folder, checkpoint.config["model_type"] == "parakeet_ctc"
    lengths = [soundfile.info(each.audio).frames for each in utterances]
    giga_operations = in_new_process(cpu_ceiling.count_giga_operations, folder, lengths)
    for int8 in (False, True):
        in_new_process(cpu_peers.stock_graph, folder, int8)
    passes = list_passes(folder, utterances, options, is_parakeet=is_parakeet)
    timings = time_at_best_batch_size(passes, options.rounds)
    baseline = next(timings[e] for e in timings if (e.name, e.precision) == (BASELINE, "fp32"))
    audio_s, references = sum(lengths) / RATE, {each.id: each.text for each in utterances}
    table = []
    for entry, own in sorted(timings.items(), key=lambda item: -item[1].median_s):
        hypotheses = dict(zip(references, own.texts, strict=True))
        rate = giga_operations / own.median_s
        table.append(
            {
                model: entry.name,
                "precision": entry.precision,
                "batch": entry.batch_size,
                "RTFx": f"{audio_s / own.median_s:.1f}",
                "ratio": own.speed_over(baseline),
                "spread": f"{own.spread:.0%}",
                "WER": f"{speecheval.score(references, hypotheses, normalizer='basic').wer:.2%}",
                "of peak rate": f"{rate / peak_rates[entry.precision]:.0%}",
            }
        )
    return (
        f"{tabulate(table, 'keys', 'github', disable_numparse=True)}\n\n"
        f"{len(utterances)} utterances, {audio_s:.0f} s; "
        f"{giga_operations / audio_s:.1f} GFLOP for each second of audio.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a LibriSpeech folder; by default test-clean is downloaded")
    parser.add_argument("--models", nargs="+", default=list(MODELS), help="names or folders")
    parser.add_argument("--utterances", type=int, default=12, help="spread over the split")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[4], help="besides 1")
    parser.add_argument(
        "--settings",
        nargs="*",
        default=[],
        metavar="'PRECISION OVERRIDES'",
        help="more settings of speecheval, such as 'int8 runtime=onnx calibration=DIR'",
    )
    parser.add_argument("--all", action="store_true", help="also time bf16, OpenVINO and onnx-asr")
    options = parser.parse_args()
    split = read_librispeech(options.data)
    chosen = split[:: max(1, len(split) // options.utterances)][: options.utterances]
    chosen.sort(key=lambda each: -soundfile.info(each.audio).frames)
    tries = [in_new_process(cpu_ceiling.peak_rates, options.threads) for _ in range(options.rounds)]
    rates = {precision: max(each[precision] for each in tries) for precision in tries[0]}
    versions = library_versions()
    print(f"{cpu_name()} ({' '.join(cpu_features())}), {options.threads} threads")
    print(", ".join(f"{k} {versions[k]}" for k in ("torch", "transformers", "onnxruntime")))
    print("Peak matmul rates:", ", ".join(f"{k} {v:.0f} GOP/s" for k, v in rates.items()), "\n")
    for model in options.models:
        print(compare_model(model, chosen, options, peak_rates=rates), flush=True)


if __name__ == "__main__":
    main()
