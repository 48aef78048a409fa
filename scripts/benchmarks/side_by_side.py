"""Compare the speed of two settings, or of two checkouts, on the same batches.

    python scripts/benchmarks/side_by_side.py --checkout OLD_CLONE runtime=onnx data=librispeech
    python scripts/benchmarks/side_by_side.py --first threads=2 --second shards=2 runtime=onnx

Each round evaluates both in new processes, and the order alternates. The ratio of RTFx is computed
batch by batch, so a slow period that hits only some batches hardly moves it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from candidates import format_ratio

from speecheval import load_results
from speecheval.compare.interleaving import Timing, speed_ratio, time_round
from speecheval.results.run import Run

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class TimedRun(Timing):
    """One evaluation. `seconds` is the wall time of its timed pass."""

    batch_timings: Sequence[Timing]
    batch_audio_s: Sequence[float]
    transcripts: dict[str, str]


def evaluate(checkout: Path, own_overrides: Sequence[str], overrides: Sequence[str]) -> TimedRun:
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*overrides, *own_overrides, f"output.dir={folder}"]
        command = [sys.executable, "-P", "-m", "speecheval", *arguments]
        env = os.environ | {"PYTHONPATH": str(checkout)}
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
        result = load_results(folder)[-1]
        run, contention = Run.open(result.folder), result.row["contention"] or 0.0
        return TimedRun(
            seconds=result.row["wall_s"],
            contention=contention,
            batch_timings=[Timing(seconds, contention) for seconds in run.batch_latencies_s()],
            batch_audio_s=[batch["audio_s"] for batch in run.batches()],
            transcripts=dict(result.transcripts),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("overrides", nargs="*", help="overrides for both evaluations")
    parser.add_argument("--checkout", type=lambda text: Path(text).expanduser(), default=ROOT)
    parser.add_argument("--first", default="", help="overrides for the first, run from --checkout")
    parser.add_argument("--second", default="", help="overrides for the second, run from here")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    candidates = [
        partial(evaluate, options.checkout, options.first.split()),
        partial(evaluate, ROOT, options.second.split()),
    ]
    rounds = [
        time_round(candidates, [options.overrides], round_number=number, attempts=1)
        for number in range(options.rounds)
    ]
    pairs = [pair for (pair,) in rounds]
    first, second = pairs[0]
    if len(first.batch_audio_s) != len(second.batch_audio_s) or any(
        abs(a - b) > 1e-6 for a, b in zip(first.batch_audio_s, second.batch_audio_s, strict=True)
    ):
        raise SystemExit("The two evaluations did not run the same batches.")
    same = all(run.transcripts == first.transcripts for pair in pairs for run in pair)
    by_batch = [list(zip(a.batch_timings, b.batch_timings, strict=True)) for a, b in pairs]
    audio_s = sum(first.batch_audio_s)
    print(f"{len(first.batch_audio_s)} batches, {audio_s:.0f} s of audio; same transcripts: {same}")
    print("RTFx, second over first:", format_ratio(speed_ratio(by_batch), ".3f"))
    print("wall_rtfx, second over first:", format_ratio(speed_ratio(rounds), ".3f"))
    for name, runs in zip(("first", "second"), zip(*pairs, strict=True), strict=True):
        print(f"wall_s of the {name}, by round:", ", ".join(f"{run.seconds:.2f}" for run in runs))


if __name__ == "__main__":
    main()
