"""How long a warm run takes to reach its first batch, beside `python -c "import torch"`.

python scripts/benchmarks/startup.py [key=value ...]
"""

import subprocess
import sys
import tempfile
import time

ROUNDS = 5
# The real command line, left at the moment when the first batch is due.
UNTIL_FIRST_BATCH = """
import os, runpy
from speecheval.evaluation.evaluator import Evaluator
Evaluator.transcribe = lambda *arguments, **options: os._exit(0)
runpy.run_module("speecheval", run_name="__main__")
"""


def measure_seconds(arguments: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    overrides = sys.argv[1:] or ["model=wav2vec2", "runtime=onnx"]
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "import torch": ["-c", "import torch"],
            "--help": ["-m", "speecheval", "--help"],
            " ".join(overrides): ["-c", UNTIL_FIRST_BATCH, *overrides, f"output.dir={folder}"],
        }
        rounds = [{name: measure_seconds(c) for name, c in commands.items()} for _ in range(ROUNDS)]
    best = {name: min(each[name] for each in rounds) for name in commands}
    for name, seconds in best.items():
        print(f"{seconds:6.2f} s  {seconds / best['import torch']:5.2f} x  {name}")


if __name__ == "__main__":
    main()
