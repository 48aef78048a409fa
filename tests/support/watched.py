"""ONNX Runtime, slowed down and watched, for tests that kill a run part of the way through."""

import json
import os
import signal
import time
from pathlib import Path

from speecheval.runtimes.ort import OrtBackend

WATCHED = ["runtime=onnx", f"runtime._target_={__name__}.Watched"]


class Watched(OrtBackend):
    """Notes each inference in calls.jsonl. The process that takes the file `kill` dies.

    That file holds the number of inferences to make first.
    """

    def open(self, network, target):
        runtime = super().open(network, target)
        infer, made = runtime.prepare, []

        def prepare(inputs):
            if Path("kill").exists() and len(made) == int(Path("kill").read_text()):
                try:
                    Path("kill").rename(f"killed-{os.getpid()}")
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileNotFoundError:
                    pass
            made.append(None)
            call = {"pid": os.getpid(), "cores": sorted(os.sched_getaffinity(0))}
            with open("calls.jsonl", "a") as stream:
                stream.write(json.dumps(call | {"threads": target.threads}) + "\n")
            time.sleep(0.02)
            return infer(inputs)

        runtime.prepare = prepare
        return runtime


def calls():
    path = Path("calls.jsonl")
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
