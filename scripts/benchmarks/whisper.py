"""Whisper on a CPU, greedily, beside transformers' `generate` and CTranslate2.

    pip install ctranslate2
    python scripts/benchmarks/whisper.py --data path/to/LibriSpeech

Each side is told that the speech is English. Every contender stays loaded.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from tabulate import tabulate
from turns import RATE, Transcribe, in_batches, race, read_groups, speecheval_contender

import speecheval
from speecheval.loaders.hub import find_checkpoint
from speecheval.measure.machine import cpu_features, cpu_name, usable_cores

PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def transformers_contender(folder: Path, threads: int, size: int) -> Transcribe:
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32
    )
    processor = transformers.WhisperProcessor.from_pretrained(folder)

    def recognize(waveforms: list[np.ndarray]) -> list[str]:
        inputs = processor(waveforms, sampling_rate=RATE, return_tensors="pt")
        return processor.decode(model.generate(**inputs, language="en"), skip_special_tokens=True)

    return in_batches(recognize, size)


def ctranslate2_contender(folder: Path, converted: str, threads: int, size: int) -> Transcribe:
    import ctranslate2
    import transformers

    model = ctranslate2.models.Whisper(converted, compute_type="int8", intra_threads=threads)
    processor = transformers.WhisperProcessor.from_pretrained(folder)

    def recognize(waveforms: list[np.ndarray]) -> list[str]:
        features = processor(waveforms, sampling_rate=RATE, return_tensors="np").input_features
        view = ctranslate2.StorageView.from_array(features)
        found = model.generate(view, [PROMPT] * len(waveforms), beam_size=1)
        return processor.decode([each.sequences_ids[0] for each in found], skip_special_tokens=True)

    return in_batches(recognize, size)


def main() -> None:
    from ctranslate2.converters import TransformersConverter

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a LibriSpeech folder; by default test-clean is downloaded")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--groups", type=int, default=3, help="of eight, spread over the lengths")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--runtimes", nargs="+", default=["onnx", "openvino"])
    options = parser.parse_args()
    groups, references = read_groups(options.data, options.groups)
    folder, threads = find_checkpoint(options.model, None).folder, options.threads
    words = [
        "model=whisper", f"model.path={folder}", "model.language=en",
        "device=cpu", f"threads={threads}",
    ]  # fmt: skip
    with tempfile.TemporaryDirectory() as converted:
        TransformersConverter(str(folder)).convert(converted, force=True)
        contenders = {}
        for size in options.batch_sizes:
            for own in ((r, p) for p in ("fp32", "int8") for r in options.runtimes):
                keys = [f"runtime={own[0]}", f"precision={own[1]}", f"batch_size={size}"]
                contenders[f"speecheval {' '.join(own)}, batch {size}"] = partial(
                    speecheval_contender, words + keys
                )
            contenders |= {
                f"transformers fp32, batch {size}": partial(
                    transformers_contender, folder, threads, size
                ),
                f"CTranslate2 int8, batch {size}": partial(
                    ctranslate2_contender, folder, converted, threads, size
                ),
            }
        found, table = race(contenders, groups, options.rounds), []
    audio_s = sum(len(each) for group in groups for each in group) / RATE
    for name, own in found.items():
        peer = "CTranslate2" if "int8" in name else "transformers"
        peer_s, totals = min(found[k].best_s for k in found if peer in k), own.seconds.sum(1)
        texts = ({str(i): text for i, text in enumerate(each)} for each in (references, own.texts))
        table.append([
            name, f"{audio_s / own.best_s:.1f}", f"{peer_s / own.best_s:.2f}",
            f"{totals.max() / totals.min() - 1:.0%}",
            f"{speecheval.score(*texts, normalizer='whisper').wer:.2%}",
        ])  # fmt: skip
    print(f"{cpu_name()} ({' '.join(cpu_features())}), {threads} threads, {audio_s:.0f} s of audio")
    headers = ["", "RTFx", "over the peer's best", "spread", "WER"]
    print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
