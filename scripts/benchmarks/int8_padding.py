"""How far batch-mates and padding move a setting's output, beside what rounding alone does.

    python scripts/benchmarks/int8_padding.py model=wav2vec2 precision=int8 calibration=DIR data=...

Each setting is held against batch size 1, and so are two controls, which change the audio by one
rounding of fp32 or of bf16. The last row keeps the shapes of batch size 8, and turns every other
utterance into loud noise. It is held against batch size 8, from which only a leak can move it.
"""

import sys

import numpy as np
import torch
from tabulate import tabulate

from outputs import divergence, recognize, texts
from speecheval.batching.padding import Padding
from speecheval.batching.plan import Chunk
from speecheval.config.arguments import parse_arguments
from speecheval.config.components import load_corpus
from speecheval.config.job import build_job
from speecheval.evaluation.probe import nudged
from speecheval.evaluation.session import Session


def in_bf16(waveform: np.ndarray) -> np.ndarray:
    return torch.from_numpy(waveform).bfloat16().float().numpy()


def main() -> None:
    job = build_job("evaluate", parse_arguments(sys.argv[1:]))
    session = Session(job)
    with session.evaluator.active() as loaded, load_corpus(job.config["data"]) as (corpus, _):
        recognizer, rate = loaded.recognizer, session.model.sample_rate
        lengths, load = corpus.lengths(rate), corpus.loader(rate)
        single, eight = (recognizer.plan(lengths, Padding(), size) for size in (1, 8))
        kept = {chunk.id for batch in eight.batches for chunk in batch.chunks[1::2]}

        def among_noise(chunk: Chunk) -> np.ndarray:
            noise = np.random.default_rng(0).uniform(-1, 1, chunk.samples).astype(np.float32)
            return load(chunk) if chunk.id in kept else noise

        settings = {
            "the audio's last bit in fp32": (single, lambda chunk: nudged(load(chunk), 1)[0]),
            "the audio rounded to bf16": (single, lambda chunk: in_bf16(load(chunk))),
            "batch size 8": (eight, load),
            "padded to 36 s": (recognizer.plan(lengths, Padding("fixed", 36), 1), load),
        }
        first = recognize(recognizer, single, load, {})
        pairs = {k: (first, recognize(recognizer, *own, first)) for k, own in settings.items()}
        noisy = recognize(recognizer, eight, among_noise, first)
    pairs["other batch-mates"] = pairs["batch size 8"][1], {name: noisy[name] for name in kept}
    table = [
        [
            name,
            f"{len(texts(new).items() - texts(old).items())} of {len(new)}",
            f"{divergence(old, new):.5f}",
            f"{max(np.abs(new[k].log_probs - old[k].log_probs).max() for k in new):.3g}",
        ]
        for name, (old, new) in pairs.items()
    ]
    print(tabulate(table, ["", "transcripts changed", "divergence", "largest move"], "github"))


if __name__ == "__main__":
    main()
