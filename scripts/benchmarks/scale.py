"""How time and memory grow with the corpus, and what `score` takes beside jiwer alone.

python scripts/benchmarks/scale.py [SCALE]

SCALE shrinks every size, for a quick look. Each figure is of a whole process, start-up included.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import soundfile

from speecheval.io.files import packaged

SPEECHEVAL = ["-m", "speecheval"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"
# WER and CER of two `id text` files in the same order, with no normaliser and no interval.
JIWER = """
import sys, jiwer
refs, hyps = ([line.partition(" ")[2] for line in open(name)] for name in sys.argv[1:])
print(jiwer.wer(refs, hyps), jiwer.cer(refs, hyps))
"""
# A child's own peak: the one that the system reports includes its parent's at the fork.
PEAK = """
import atexit, runpy, sys
from speecheval.measure.memory import peak_rss_mb
atexit.register(lambda: print(peak_rss_mb()))
runpy.run_module("speecheval", run_name="__main__")
"""


def timed(*arguments: object) -> tuple[float, str]:
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - started, done.stdout


def sentences(count: int, words: int) -> list[list[str]]:
    draw = random.Random(0)
    lexicon = ["".join(draw.choices(LETTERS, k=draw.randint(2, 7))) for _ in range(5000)]
    return [draw.choices(lexicon, k=draw.randint(words // 2, words * 3 // 2)) for _ in range(count)]


def small_model(folder: Path) -> list[str]:
    """One convolution from log-mel features to letters, so that the harness is what is timed."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        small (float[batch, 80, frames] audio_signal) => (float[batch, steps, 28] logprobs) {
            letters = Conv <strides = [4]> (audio_signal, weight)
            logprobs = Transpose <perm = [0, 2, 1]> (letters)
        }""")
    weight = np.random.default_rng(0).normal(size=(28, 80, 1)).astype("float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, folder / "model.onnx")
    (folder / "vocab.txt").write_text("\n".join([*LETTERS, "|", "<blk>"]))
    return ["model=onnx", f"model.path={folder / 'model.onnx'}", "features=nemo", "batch_size=16"]


def corpus(folder: Path, count: int) -> Path:
    """A file for each utterance, of half a second to a second and a half."""
    sample = sorted((packaged("data") / "sample").glob("*.flac"))
    for index, file in enumerate(sample):
        audio, rate = soundfile.read(file, 8000 + 16000 * index // len(sample))
        soundfile.write(folder / f"0-{index}.wav", audio, rate)
    with (folder / "manifest.csv").open("w", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(["audio", "speaker", "text"])
        for index, words in enumerate(sentences(count, 20)):
            os.link(folder / f"0-{index % len(sample)}.wav", folder / f"u{index}.wav")
            rows.writerow([f"u{index}.wav", index % 40, " ".join(words)])
    return folder / "manifest.csv"


def evaluations(folder: Path, most: int) -> None:
    run = [*small_model(folder), "data=manifest", f"data.path={corpus(folder, most)}"]
    run += [f"output.dir={folder / 'outputs'}", "device=cpu"]
    timed(*SPEECHEVAL, *run, "data.limit=1")
    start_s = None
    print("utterances  seconds  ms for each, less start-up  peak MB")
    for count in (1, most // 10, most):
        seconds, said = timed("-c", PEAK, *run, f"data.limit={count}")
        start_s = start_s or seconds
        each_ms, peak_mb = 1000 * (seconds - start_s) / count, float(said.split()[-1])
        print(f"{count:10,}  {seconds:7.1f}  {each_ms:26.2f}  {peak_mb:7,.0f}")


def scoring(folder: Path, count: int, words: int) -> None:
    """One word in twenty is dropped, changed or doubled."""
    draw, said = random.Random(1), sentences(count, words)
    said = [(each * 2)[:words] for each in said] if count == 1 else said
    hyps = [
        [w for word in each for w in draw.choice([[], ["uh"], [word, word], *[[word]] * 57])]
        for each in said
    ]
    ref, hyp = folder / "ref.txt", folder / "hyp.txt"
    for file, texts in ((ref, said), (hyp, hyps)):
        file.write_text("".join(f"u{i} {' '.join(text)}\n" for i, text in enumerate(texts)))
    ours_s, output = timed(*SPEECHEVAL, "score", f"ref={ref}", f"hyp={hyp}", "format=json")
    theirs_s, rates = timed("-c", JIWER, ref, hyp)
    found = json.loads(output)
    assert np.allclose([found["wer"], found["cer"]], [float(rate) for rate in rates.split()])
    print(f"{count:10,}  {found['ref_words']:9,}  {ours_s:7.1f}  {theirs_s:7.1f}")


def main() -> None:
    scale = float(sys.argv[1]) if sys.argv[1:] else 1.0
    with tempfile.TemporaryDirectory() as folder:
        evaluations(Path(folder), round(26_000 * scale))
        print("\nutterances      words  score s  jiwer s")
        scoring(Path(folder), round(100_000 * scale), 20)
        for words in (10_000, 100_000):
            scoring(Path(folder), 1, round(words * scale))


if __name__ == "__main__":
    main()
