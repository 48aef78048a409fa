"""speecheval beside its peers on a CPU: the same utterances and threads, and WER by every speed.

    python scripts/benchmarks/cpu.py --data path/to/LibriSpeech

The contenders take turns for several rounds, each turn in a new process, so that one copy of a
model is in memory at a time. The first round tries every batch size, and each contender goes on at
its best. A shared machine slows down in spells shorter than a turn, so a contender's time is the
sum, over its batches, of each batch's best round.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cpu_ceiling
import cpu_peers
import numpy as np
import soundfile
from tabulate import tabulate

import speecheval
from speecheval.compare.speedup import batch_seconds
from speecheval.corpus.readers.librispeech import LibriSpeech
from speecheval.loaders.hub import find_checkpoint
from speecheval.measure.machine import cpu_features, cpu_name, library_versions, usable_cores
from speecheval.results.run import Run
from speecheval.runtimes.openvino.backend import has_bf16
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.normalizers import Normalizer, basic
from speecheval.scoring.wer import count_errors, total

MODELS = {"parakeet": "nvidia/parakeet-ctc-0.6b", "wav2vec2": "facebook/wav2vec2-base-960h"}
BASELINE = "stock ONNX export"


@dataclass(frozen=True)
class Turn:
    """`seconds` has each batch's time. The two shares are speecheval's alone."""

    seconds: list[float]
    hyps: dict[str, str]
    outside_infer: float | None = None
    outside_stages: float | None = None


Contender = Callable[[Path, Path, int], Turn]
Entry = tuple[str, str, int]  # A name, a precision and a batch size.


def peer_turn(open_peer: Any, size: int, folder: Path, manifest: Path, threads: int) -> Turn:
    """Time from the waveform in memory to the text, which is the boundary of our RTF."""
    rows = map(json.loads, manifest.read_text().splitlines())
    audio = {row["id"]: soundfile.read(row["audio"], dtype="float32")[0] for row in rows}
    transcribe = open_peer(folder, threads)
    names = sorted(audio, key=lambda name: -len(audio[name]))
    transcribe([audio[name] for name in names[:size]])
    seconds, hyps = [], {}
    for batch in (names[first : first + size] for first in range(0, len(names), size)):
        started = time.perf_counter()
        hyps |= zip(batch, transcribe([audio[name] for name in batch]), strict=True)
        seconds.append(time.perf_counter() - started)
    return Turn(seconds, hyps)


def our_turn(overrides: str, folder: Path, manifest: Path, threads: int) -> Turn:
    result = speecheval.evaluate([
        "model=hf", f"model.path={folder}", "data=manifest", f"data.path={manifest}", "device=cpu",
        f"threads={threads}", "warmup=1", f"output.dir={manifest.parent}", *overrides.split(),
    ])  # fmt: skip
    row = result.row
    seconds = [batch_seconds(batch) for batch in Run(result.folder, {"row": row}).batches()]
    shares = 1 - row["infer_s"] / sum(seconds), row["wall_s"] / sum(seconds) - 1
    # Shards work at the same time, so only their elapsed time counts.
    return Turn(
        [row["wall_s"]] if row["shards"] > 1 else seconds, dict(result.transcripts), *shares
    )


def contenders(is_parakeet: bool, options: argparse.Namespace) -> dict[Entry, Contender]:
    sizes = (1, *options.batch_sizes)

    def peer(name: str, precision: str, function: Any, **keys: Any) -> dict[Entry, Contender]:
        opened = partial(function, **keys)
        return {(name, precision, size): partial(peer_turn, opened, size) for size in sizes}

    def ours(words: str, precision: str) -> dict[Entry, Contender]:
        return {
            (f"speecheval {words}", precision, size): partial(
                our_turn, f"{words} precision={precision} batch_size={size}"
            )
            for size in sizes
        }

    entered = {
        **peer(BASELINE, "fp32", cpu_peers.stock_onnx, int8=False),
        **peer(BASELINE, "int8", cpu_peers.stock_onnx, int8=True),
        **ours("runtime=onnx", "fp32"),
    }
    for precision, *words in map(str.split, options.settings):
        entered |= ours(" ".join(words), precision)
    if options.only:
        return entered
    if is_parakeet:  # onnx-asr has no wav2vec2.
        entered |= peer("onnx-asr on our export", "fp32", cpu_peers.onnx_asr_on_our_export)
    entered |= ours("runtime=onnx", "int8")
    for precision, dtype in {"fp32": "float32", "bf16": "bfloat16"}.items():
        if precision == "fp32" or has_bf16():
            entered |= peer("transformers", precision, cpu_peers.transformers_loop, dtype=dtype)
            entered |= ours("runtime=torch", precision)
    return entered | ours("runtime=openvino", "fp32") | ours("runtime=openvino", "int8")


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def take_turns(
    entered: dict[Entry, Contender], rounds: int, *arguments: Any
) -> dict[Entry, list[Turn]]:
    """Return the turns of each contender at its best batch size."""

    def take(entry: Entry) -> Turn:
        turn = in_new_process(entered[entry], *arguments)
        print(*entry, f"{sum(turn.seconds):.1f} s", file=sys.stderr)
        return turn

    first = {entry: take(entry) for entry in entered}
    slowest_first = sorted(first, key=lambda entry: -sum(first[entry].seconds))
    kept = {entry[:2]: entry for entry in slowest_first}.values()
    turns = {entry: [turn] for entry, turn in first.items() if entry in kept}
    for _ in range(rounds - 1):
        for entry, taken in turns.items():
            taken.append(take(entry))
    return turns


def race(model: str, manifest: Path, options: argparse.Namespace, rates: dict[str, float]) -> str:
    checkpoint = find_checkpoint(MODELS.get(model, model), None)
    entered = contenders(checkpoint.config["model_type"] == "parakeet_ctc", options)
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    lengths = [soundfile.info(row["audio"]).frames for row in rows]
    work = in_new_process(cpu_ceiling.operations, checkpoint.folder, lengths)
    for int8 in (False, True):
        in_new_process(cpu_peers.stock_graph, checkpoint.folder, int8)
    turns = take_turns(entered, options.rounds, checkpoint.folder, manifest, options.threads)
    audio_s = sum(lengths) / cpu_peers.RATE
    times = {name: np.array([turn.seconds for turn in taken]) for name, taken in turns.items()}
    best = {name: by_round.min(0).sum() for name, by_round in times.items()}
    standing = {entry[:2]: entry for entry in best}
    table, baseline_s = [], best[standing[BASELINE, "fp32"]]
    for entry in sorted(best, key=best.get, reverse=True):
        seconds, hyps, totals = best[entry], turns[entry][0].hyps, times[entry].sum(1)
        pairs = [Transcript(row["id"], row["text"], hyps[row["id"]]) for row in rows]
        counts = total(count_errors(pairs, Normalizer("basic", basic))[0])
        table.append([
            *entry, f"{audio_s / seconds:.1f}", f"{baseline_s / seconds:.2f}",
            f"{totals.max() / totals.min() - 1:.0%}", f"{counts.wer:.2%}",
            f"{work / seconds / rates[entry[1]]:.0%}",
        ])  # fmt: skip
    headers = [model, "precision", "batch", "RTFx", "ratio", "spread", "WER", "of ceiling"]
    own = max(turns[standing["speecheval runtime=onnx", "fp32"]], key=lambda t: t.outside_infer)
    return (
        f"{tabulate(table, headers, 'github', disable_numparse=True)}\n\n"
        f"{len(rows)} utterances, {audio_s:.0f} s, {counts.ref_words} words; "
        f"{work / audio_s:.1f} GFLOP for each second of audio. Under onnx in fp32, stages other "
        f"than infer take {own.outside_infer:.2%}, and wall_s is {own.outside_stages:.2%} above "
        "the stages' sum.\n"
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
        "--settings", nargs="*", default=[], metavar="WORDS",
        help="more of ours, such as 'int8 runtime=onnx calibration=DIR shards=2 threads=1'",
    )  # fmt: skip
    parser.add_argument("--only", action="store_true", help="those, onnx and the stock export")
    options = parser.parse_args()
    spoken = [u for u in LibriSpeech(options.data).read() if isinstance(u, speecheval.Utterance)]
    chosen = spoken[:: max(1, len(spoken) // options.utterances)][: options.utterances]
    tries = [
        in_new_process(cpu_ceiling.product_rates, options.threads) for _ in range(options.rounds)
    ]
    rates = {precision: max(each[precision] for each in tries) for precision in tries[0]}
    versions = library_versions()
    print(f"{cpu_name()} ({' '.join(cpu_features())}), {options.threads} threads")
    print(", ".join(f"{k} {versions[k]}" for k in ("torch", "transformers", "onnxruntime")))
    print("Matmuls:", ", ".join(f"{k} {rate:.0f} GOP/s" for k, rate in rates.items()), "\n")
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder) / "manifest.jsonl"
        rows = ({"id": each.id, "audio": str(each.audio), "text": each.text} for each in chosen)
        manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
        for model in options.models:
            print(race(model, manifest, options, rates), flush=True)


if __name__ == "__main__":
    main()
