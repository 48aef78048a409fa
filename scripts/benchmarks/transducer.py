"""Parakeet-TDT in fp32 on a CPU, beside onnx-asr and transformers' `generate`.

    python scripts/benchmarks/transducer.py --data path/to/LibriSpeech

Utterances of like length are taken in groups of eight, as a sorted corpus would give them.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import cpu_peers
import numpy as np
from tabulate import tabulate
from turns import (
    GROUP,
    RATE,
    Transcribe,
    in_batches,
    race_one_at_a_time,
    read_groups,
    speecheval_contender,
)

from speecheval.loaders.hub import find_checkpoint
from speecheval.measure.machine import cpu_features, cpu_name, usable_cores


def onnx_asr_contender(export: Path, threads: int, size: int) -> Transcribe:
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnx_asr.load_model(
        "nemo-conformer-tdt", export, sess_options=options, providers=["CPUExecutionProvider"]
    )
    return in_batches(model.recognize, size)


def transformers_contender(folder: Path, threads: int, size: int) -> Transcribe:
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "Using the model-agnostic default")
    model = transformers.AutoModelForTDT.from_pretrained(folder, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def recognize(waveforms: list[np.ndarray]) -> list[str]:
        inputs = processor(waveforms, sampling_rate=RATE, return_tensors="pt")
        return processor.decode(model.generate(**inputs).sequences, skip_special_tokens=True)

    return in_batches(recognize, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a LibriSpeech folder; by default test-clean is downloaded")
    parser.add_argument("--model", default="nvidia/parakeet-tdt-0.6b-v3")
    parser.add_argument("--export", type=Path, help="our export of it, if you have one already")
    parser.add_argument("--groups", type=int, default=3, help="spread over the lengths")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, GROUP])
    options = parser.parse_args()
    groups, _ = read_groups(options.data, options.groups)
    folder, threads = find_checkpoint(options.model, None).folder, options.threads
    export = options.export or cpu_peers.our_export(folder)
    words = ["model=hf", f"model.path={folder}", "runtime=onnx", "device=cpu", f"threads={threads}"]
    contenders = {}
    for size in options.batch_sizes:
        contenders |= {
            f"speecheval, batch {size}": partial(
                speecheval_contender, [*words, f"batch_size={size}"]
            ),
            f"onnx-asr, batch {size}": partial(onnx_asr_contender, export, threads, size),
            f"transformers, batch {size}": partial(transformers_contender, folder, threads, size),
        }
    found, table = race_one_at_a_time(contenders, groups, options.rounds), []
    audio_s = sum(len(each) for group in groups for each in group) / RATE
    ours = min(
        (found[name] for name in found if "speecheval" in name), key=lambda each: each.best_s
    )
    for name, own in found.items():
        totals, stages = own.seconds.sum(1), own.stages
        table.append([
            name, f"{audio_s / own.best_s:.1f}", f"{own.best_s / ours.best_s:.2f}",
            f"{totals.max() / totals.min() - 1:.0%}", sum(map(str.__ne__, own.texts, ours.texts)),
            f"{stages['decode'] / stages['infer']:.1%}" if stages else "",
        ])  # fmt: skip
    print(f"{cpu_name()} ({' '.join(cpu_features())}), {threads} threads, {audio_s:.0f} s of audio")
    headers = ["", "RTFx", "our best over it", "spread", "other texts", "search over encoder"]
    print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
