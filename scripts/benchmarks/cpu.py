"""speecheval beside its peers on a CPU: the same utterances and threads, and WER by every speed.

    python scripts/benchmarks/cpu.py --data path/to/LibriSpeech

The contenders take turns for several rounds, each turn in a new process, so that one copy of a
model is in memory at a time. A shared machine slows down in spells shorter than a turn, so a
contender's time is the sum, over its batches, of each batch's best round.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Sequence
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
from speecheval.corpus.readers.librispeech import LibriSpeech
from speecheval.measure.machine import cpu_features, cpu_name, library_versions, usable_cores
from speecheval.models.hub import find_checkpoint
from speecheval.report.speedup import batch_seconds
from speecheval.results.run import Run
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


def peer_turn(open_peer: Any, folder: Path, manifest: Path, threads: int) -> Turn:
    """Time from the waveform in memory to the text, which is the boundary of our RTF."""
    rows = map(json.loads, manifest.read_text().splitlines())
    audio = {row["id"]: soundfile.read(row["audio"], dtype="float32")[0] for row in rows}
    transcribe = open_peer(folder, threads)
    transcribe(max(audio.values(), key=len))
    seconds, hyps = [], {}
    for name, waveform in audio.items():
        started = time.perf_counter()
        hyps[name] = transcribe(waveform)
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


def contenders(is_parakeet: bool, options: argparse.Namespace) -> dict[tuple[str, str], Contender]:
    batch_sizes = options.batch_sizes

    def peer(function: Any, **options: Any) -> Contender:
        return partial(peer_turn, partial(function, **options))

    def ours(runtime: str, precision: str, sizes: Sequence[int] = ()) -> dict[Any, Contender]:
        return {
            (
                f"speecheval, {runtime}" + (f", batch {size}" if size > 1 else ""),
                precision,
            ): partial(our_turn, f"runtime={runtime} precision={precision} batch_size={size}")
            for size in (1, *sizes)
        }

    def further(words: str) -> dict[Any, Contender]:
        precision = dict(word.split("=", 1) for word in words.split()).get("precision", "fp32")
        return {(f"speecheval, {words}", precision): partial(our_turn, words)}

    # onnx-asr has no wav2vec2.
    onnx_asr = {("onnx-asr on our export", "fp32"): peer(cpu_peers.onnx_asr_on_our_export)}
    entered = {
        ("transformers", "fp32"): peer(cpu_peers.transformers_loop, dtype="float32"),
        **(onnx_asr if is_parakeet else {}),
        **ours("torch", "fp32"),
        (BASELINE, "fp32"): peer(cpu_peers.stock_onnx, int8=False),
        **ours("onnx", "fp32", batch_sizes),
        **ours("onnx", "int8", batch_sizes),
        (BASELINE, "int8"): peer(cpu_peers.stock_onnx, int8=True),
        ("transformers", "bf16"): peer(cpu_peers.transformers_loop, dtype="bfloat16"),
        **ours("torch", "bf16"),
        **ours("openvino", "fp32", batch_sizes),
        **ours("openvino", "int8", batch_sizes),
    }
    if options.only:
        needed = (BASELINE, "speecheval, onnx")
        entered = {key: each for key, each in entered.items() if key[0] in needed}
    return entered | {key: each for w in options.settings for key, each in further(w).items()}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def race(model: str, manifest: Path, options: argparse.Namespace, rates: dict[str, float]) -> str:
    checkpoint = find_checkpoint(MODELS.get(model, model), None)
    entered = contenders(checkpoint.config["model_type"] == "parakeet_ctc", options)
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    lengths = [soundfile.info(row["audio"]).frames for row in rows]
    work = in_new_process(cpu_ceiling.operations, checkpoint.folder, lengths)
    for int8 in (False, True):
        in_new_process(cpu_peers.stock_graph, checkpoint.folder, int8)
    turns: dict[tuple[str, str], list[Turn]] = {name: [] for name in entered}
    for _ in range(options.rounds):
        for name, contender in entered.items():
            turns[name].append(
                in_new_process(contender, checkpoint.folder, manifest, options.threads)
            )
    audio_s = sum(lengths) / cpu_peers.RATE
    times = {name: np.array([turn.seconds for turn in taken]) for name, taken in turns.items()}
    best = {name: by_round.min(0).sum() for name, by_round in times.items()}
    table = []
    for (name, precision), seconds in best.items():
        hyps, totals = turns[name, precision][0].hyps, times[name, precision].sum(1)
        pairs = [Transcript(row["id"], row["text"], hyps[row["id"]]) for row in rows]
        counts = total(count_errors(pairs, Normalizer("basic", basic))[0])
        table.append([
            name, precision, f"{audio_s / seconds:.1f}", f"{best[BASELINE, 'fp32'] / seconds:.2f}",
            f"{totals.max() / totals.min() - 1:.0%}", f"{counts.wer:.2%}",
            f"{work / seconds / rates[precision]:.0%}",
        ])  # fmt: skip
    headers = [model, "precision", "RTFx", "ratio", "spread", "WER", "of ceiling"]
    own = max(turns["speecheval, onnx", "fp32"], key=lambda turn: turn.outside_infer)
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
        help="more of ours, such as 'precision=int8 calibration=DIR shards=2 threads=1'",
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
