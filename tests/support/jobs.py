"""Jobs that end in every way that a job can. `normalizer.name` says which way."""

import ctypes
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from speecheval.config.arguments import parse_arguments
from speecheval.config.spec import JobSpec
from speecheval.errors import RequestError, UnsupportedError
from speecheval.execution.sweep import EVALUATION, sweep

SUBMITIT = ["hydra/launcher=submitit_local"]
RAY = [
    "hydra/launcher=ray",
    "hydra.launcher.ray.init.address=local",
    "+hydra.launcher.ray.init.include_dashboard=false",
    "+hydra.launcher.ray.init.num_cpus=2",
]
# The columns that every `ok` run must have.
NOTHING_MEASURED = {
    "data_hash": "none",
    **dict.fromkeys(["utterances", "skipped", "chunked", "cut", "audio_s"], 0),
}


def job_of(*overrides):
    """Compose the job of a command line."""
    return JobSpec.compose(parse_arguments([str(each) for each in overrides]))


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
            # Kill the job's supervisor, as a scheduler would. The job then dies with it.
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)


def obey(parent):
    """As a worker, meet each fate that the parent sends, and answer with $MARK and the pid."""
    while True:
        misbehave(parent.recv())
        parent.send((os.environ.get("MARK"), os.getpid()))


def run(job):
    """Store a row without running a model. Add when, where and in which process the job ran."""
    fate, began = job.normalizer.name, time.time()
    print("noise from a library")
    misbehave(fate)
    stored = job.store.save(job.record("ok", NOTHING_MEASURED), {})
    if fate == "segfaults_late":
        misbehave("segfaults")
    return stored.row | {
        "pid": os.getpid(),
        "span": [began, time.time()],
        "cwd": str(Path.cwd()),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def run_sweep(*overrides):
    """Sweep these jobs, storing their failures as evaluations do."""
    arguments = parse_arguments(["-m", *map(str, overrides)])
    return sweep(JobSpec, arguments, replace(EVALUATION, run=run))


def model(path, fate):
    """A `model._target_` whose loading misbehaves, or else gives the checkpoint at `path`."""
    from speecheval.loaders.hf.loader import HfModel

    class Source:
        def load(self, features):
            misbehave(fate)
            return HfModel(path).load(features)

    return Source()
