"""Jobs that end in every way that a job can. `normalizer.name` says which way."""

import ctypes
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from speecheval.config.arguments import parse_arguments
from speecheval.errors import RequestError, UnsupportedError
from speecheval.execution.sweep import EVALUATION, sweep

SUBMITIT = ["hydra/launcher=submitit_local"]
RAY = [
    "hydra/launcher=ray", "hydra.launcher.ray.init.address=local",
    "+hydra.launcher.ray.init.include_dashboard=false", "+hydra.launcher.ray.init.num_cpus=2",
]  # fmt: skip


def misbehave(fate):
    match fate:
        case "raises":
            raise ValueError("no good")
        case "wrong":
            raise RequestError("There is no such corpus.")
        case "unsupported":
            raise UnsupportedError("This machine has no GPU.")
        case "exits":
            sys.exit(0)
        case "vanishes":
            os._exit(0)
        case "segfaults":
            ctypes.string_at(0)
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hangs":
            print(f"hanging as {os.getpid()}", flush=True)
            time.sleep(600)
        case "hangs_once" if not Path("has hung").exists():
            Path("has hung").touch()
            misbehave("hangs")
        case "lost":
            # As a scheduler does: the job and what watches it go together.
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)


def run(job):
    """Store a row with no model behind it, and say when and in which process."""
    fate, began = job.config["normalizer"]["name"], time.time()
    print("noise from a library")
    misbehave(fate)
    stored = job.store.save(job.record("ok", {}), {})
    if fate == "segfaults_late":
        misbehave("segfaults")
    return stored.row | {
        "pid": os.getpid(),
        "span": [began, time.time()],
        "cwd": str(Path.cwd()),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def run_sweep(*words):
    """Sweep these jobs, storing their failures as evaluations do."""
    arguments = parse_arguments(["-m", *map(str, words)])
    return sweep("evaluate", arguments, replace(EVALUATION, run=run))


def model(path, fate):
    """A `model._target_` whose loading misbehaves, or else gives the checkpoint at `path`."""
    from speecheval.loaders.hf.loader import HfModel

    class Source:
        def load(self, features):
            misbehave(fate)
            return HfModel(path).load(features)

    return Source()
