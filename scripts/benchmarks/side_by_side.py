"""Two settings, or two checkouts, in turns on the same batches.

    python scripts/benchmarks/side_by_side.py --checkout OLD_CLONE runtime=onnx data=librispeech
    python scripts/benchmarks/side_by_side.py --first threads=2 --second shards=2 runtime=onnx

Each turn is a new process, and the order alternates. A shared machine slows down in spells, so
the ratio of RTFx is taken batch by batch, from each batch's best round.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from speecheval import Result, load_results
from speecheval.compare.speedup import batch_seconds

ROOT = Path(__file__).parents[2]


def take_turn(checkout: Path, words: list[str], folder: Path) -> Result:
    command = [sys.executable, "-P", "-m", "speecheval", *words, f"output.dir={folder}"]
    env = os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return load_results(folder)[-1]


def read_batches(result: Result) -> tuple[list[float], list[float]]:
    """Return each batch's seconds of audio, and of time."""
    with (result.folder / "batches.csv").open() as stream:
        rows = [{key: float(value) for key, value in row.items()} for row in csv.DictReader(stream)]
    return [row["audio_s"] for row in rows], [batch_seconds(row) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="overrides for both sides")
    parser.add_argument("--checkout", type=lambda text: Path(text).expanduser(), default=ROOT)
    parser.add_argument("--first", default="", help="overrides for the first side, in --checkout")
    parser.add_argument("--second", default="", help="overrides for the second side, in this one")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    sides = [(options.checkout, options.first.split()), (ROOT, options.second.split())]
    turns: tuple[list[Result], list[Result]] = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(options.rounds):
            for side in (0, 1) if number % 2 else (1, 0):
                checkout, own = sides[side]
                turns[side].append(
                    take_turn(checkout, [*options.words, *own], Path(scratch, str(side)))
                )
        first, second = (np.array([read_batches(result) for result in each]) for each in turns)
        same = all(each.transcripts == turns[0][0].transcripts for each in (*turns[0], *turns[1]))
    if not np.array_equal(first[0, 0], second[0, 0]):
        raise SystemExit("The two sides did not run the same batches.")
    ratios = first[:, 1].min(0) / second[:, 1].min(0)
    print(f"{len(ratios)} batches, {first[0, 0].sum():.0f} s of audio; same transcripts: {same}")
    print(
        f"RTFx, second over first: {first[:, 1].min(0).sum() / second[:, 1].min(0).sum():.3f}; the "
        "batches' quartiles are {:.3f}, {:.3f}, {:.3f}".format(*np.percentile(ratios, [25, 50, 75]))
    )
    walls = np.array([[result.row["wall_rtfx"] for result in each] for each in turns])
    for name, values in zip(
        ("first", "second", "ratio"), (*walls, walls[1] / walls[0]), strict=True
    ):
        print(f"wall_rtfx, {name}: median {np.median(values):.2f} of {values.round(2).tolist()}")


if __name__ == "__main__":
    main()
