"""Timing on a busy machine: what a run records there, and whether `retime=true` still holds.

    python scripts/benchmarks/contention.py beside [key=value ...]
    python scripts/benchmarks/contention.py retime [--trials 20]

`beside` runs one setting on a quiet machine and beside three busy processes, with speecheval's
choice of spin and with OpenMP's own. `retime` compares a setting with itself, and with one that
does a tenth more work, beside a load that comes and goes.
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tabulate import tabulate

import speecheval
from speecheval.compare.comparison import Comparison

SPINS = {"speecheval's choice": {}, "OpenMP's default": {"GOMP_SPINCOUNT": "300000"}}
WIDTH, SAMPLES_PER_FRAME = 1024, 160


class Layers:
    """A model whose work is in exact proportion to its depth."""

    def __init__(self, depth: int) -> None:
        import torch

        self.depth, self.weight = depth, torch.randn(WIDTH, WIDTH) / WIDTH**0.5

    def __call__(self, waveforms: list[np.ndarray]) -> list[str]:
        for waveform in waveforms:
            hidden = self.weight[: len(waveform) // SAMPLES_PER_FRAME]
            for _ in range(self.depth):
                hidden = (hidden @ self.weight).tanh()
        return [""] * len(waveforms)


@contextmanager
def busy_processes(count: int) -> Iterator[list[subprocess.Popen[bytes]]]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@contextmanager
def coming_and_going() -> Iterator[None]:
    """One to three processes are busy for 0.2 to 2 s, and then none for 0.2 to 4 s."""
    done, draw = threading.Event(), random.Random(0)

    def switch() -> None:
        while not done.is_set():
            for busy, longest_s in ((0, 4), (draw.randint(1, 3), 2)):
                for number, process in enumerate(processes):
                    process.send_signal(signal.SIGCONT if number < busy else signal.SIGSTOP)
                done.wait(draw.uniform(0.2, longest_s))

    with busy_processes(3) as processes:
        (thread := threading.Thread(target=switch)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def beside(words: list[str], rounds: int, folder: Path) -> None:
    found: dict[tuple[int, str], list[tuple[float, float, bool]]] = {}
    for number in range(rounds):
        for count in (0, 3):
            for name, env in [*SPINS.items()][:: 1 if number % 2 else -1]:
                command = [sys.executable, "-m", "speecheval", *words, f"output.dir={folder}"]
                with busy_processes(count):
                    done = subprocess.run(
                        command, env=os.environ | env, capture_output=True, check=True
                    )
                row = speecheval.load_results(folder)[-1].row
                warned = b"The machine is busy" in done.stderr
                found.setdefault((count, name), []).append((row["rtfx"], row["contention"], warned))
    quiet = statistics.median(rtfx for rtfx, _, _ in found[0, "OpenMP's default"])
    rows = []
    for key, runs in sorted(found.items()):
        speeds, shares, warnings = zip(*runs, strict=True)
        ratios, lost = (f"{min(v):.3f} to {max(v):.3f}" for v in (np.divide(speeds, quiet), shares))
        rows.append([*key, ratios, lost, f"{sum(warnings)} of {rounds}"])
    print(tabulate(rows, ["busy", "threads", "RTFx over quiet", "contention", "warned"], "github"))


def retime(trials: int, folder: Path) -> None:
    words = [
        "--config-dir", str(Path(__file__).parent), "model=function",
        "model._target_=contention.Layers", "warmup=1", f"output.dir={folder}",
    ]  # fmt: skip
    base, deeper = (speecheval.evaluate([*words, f"+model.depth={n}"]) for n in (10, 11))
    found: dict[str, list[Comparison]] = {"itself": [], "slower": []}
    with coming_and_going():
        for _ in range(trials):
            for name, candidate in (("itself", base), ("slower", deeper)):
                found[name].append(last := speecheval.compare(base, candidate, retime=True))
                bounds = f"[{last.speedup_low:.3f}, {last.speedup_high:.3f}]"
                print(name, f"{last.speedup:.3f}", bounds, last.speedup_reliable, flush=True)
    covers = sum(each.speedup_low <= 1 <= each.speedup_high for each in found["itself"])
    finds = sum(each.speedup_high < 1 for each in found["slower"])
    print(f"Of {trials} trials, {covers} cover 1.0 against itself, and {finds} find the slowdown.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["beside", "retime"])
    parser.add_argument("words", nargs="*", help="overrides, for `beside`")
    parser.add_argument("--rounds", type=int, default=3, help="of `beside`")
    parser.add_argument("--trials", type=int, default=20, help="of `retime`")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.part == "beside":
            beside(options.words, options.rounds, Path(folder))
        else:
            retime(options.trials, Path(folder))


if __name__ == "__main__":
    main()
