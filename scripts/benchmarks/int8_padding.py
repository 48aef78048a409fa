"""How far batch-mates and padding move a setting's output, beside what rounding alone does.

    python scripts/benchmarks/int8_padding.py model=wav2vec2 precision=int8 calibration=DIR data=...

Everything is held against batch size 1. The control is batch size 1 again, with each sample of the
audio moved to a neighbouring float. `divergence` is a frame's mean KL divergence.
"""

import sys

import numpy as np
from tabulate import tabulate

from speecheval.batching.padding import Padding
from speecheval.config.arguments import parse_arguments
from speecheval.config.components import load_corpus
from speecheval.config.job import build_job
from speecheval.evaluation.session import Session

SETTINGS = {
    "batch 1": (1, Padding(), False),
    "the audio's last bit": (1, Padding(), True),
    "batch 8": (8, Padding(), False),
    "padded to 36 s": (1, Padding("fixed", 36), False),
}


def nudge(waveform: np.ndarray) -> np.ndarray:
    directions = np.random.default_rng(0).choice([-np.inf, np.inf], waveform.shape)
    return np.nextafter(waveform, directions.astype(waveform.dtype))


def main() -> None:
    job, table, first = build_job("evaluate", parse_arguments(sys.argv[1:])), [], {}
    session = Session(job)
    with session.evaluator.active() as loaded, load_corpus(job.config["data"]) as (corpus, _):
        recognizer, rate = loaded.recognizer, session.model.sample_rate
        for name, (size, padding, is_nudged) in SETTINGS.items():
            found = {}
            for batch in recognizer.plan(corpus.lengths(rate), padding, size).batches:
                waveforms = list(map(corpus.loader(rate), batch.chunks))
                waveforms = list(map(nudge, waveforms)) if is_nudged else waveforms
                encoded, ids = (
                    recognizer.encode_waveforms(batch, waveforms),
                    [c.id for c in batch.chunks],
                )
                own = recognizer.hypotheses(batch, encoded)
                rows = recognizer.rows(batch, encoded, [first[k][0] for k in ids] if first else own)
                found |= zip(ids, zip(own, map(np.copy, rows), strict=True), strict=True)
            first = first or found
            old, new = (np.concatenate([side[k][1] for k in first]) for side in (first, found))
            changed = sum(found[k][0].text != first[k][0].text for k in first)
            table.append([name, changed, f"{(np.exp(old) * (old - new)).sum(1).mean():.5f}"])
    print(tabulate(table[1:], ["", f"changed, of {len(first)}", "divergence"], "github"))


if __name__ == "__main__":
    main()
