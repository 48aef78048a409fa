"""Time a new process up to its first batch, with a warm cache, against `python -c "import torch"`.

python scripts/benchmarks/startup.py [key=value ...]

It does not detect a busy machine, so run it on an idle one.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

from candidates import format_ratio

from speecheval.compare.interleaving import Timing, speed_ratio, time_round

ROUNDS = 5
# This runs the real command line, and exits just before the first batch.
UNTIL_FIRST_BATCH = """
import os, runpy
from speecheval.evaluation.evaluator import ModelEvaluator
ModelEvaluator.warm_up = lambda *arguments, **options: os._exit(0)
runpy.run_module("speecheval", run_name="__main__")
"""


def time_python(arguments: list[str], _: None) -> Timing:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return Timing(time.perf_counter() - started, contention=0.0)


def main() -> None:
    overrides = sys.argv[1:] or ["model=wav2vec2", "runtime=onnx"]
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "import torch": ["-c", "import torch"],
            "--help": ["-m", "speecheval", "--help"],
            " ".join(overrides): ["-c", UNTIL_FIRST_BATCH, *overrides, f"output.dir={folder}"],
        }
        candidates = [partial(time_python, arguments) for arguments in commands.values()]
        time_round(candidates, [None])  # This fills the caches.
        rounds = [time_round(candidates, [None], round_number=number) for number in range(ROUNDS)]
    for index, name in enumerate(commands):
        median_s = statistics.median(step[index].seconds for (step,) in rounds)
        relative = format_ratio(speed_ratio(rounds, baseline=index, candidate=0))
        print(f"{median_s:6.2f} s  {relative} times as long as importing torch  {name}")


if __name__ == "__main__":
    main()
