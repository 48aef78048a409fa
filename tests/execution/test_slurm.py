"""Sweeps and shards on a real Slurm. `scripts/slurm` starts one and runs these tests on it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.cli import ROOT, read_rows
from tests.support.engines import last_run

SLURM = ["hydra/launcher=submitit_slurm"]
# A sweep with no model, in which `normalizer.name` says how each job behaves.
TOY_SWEEP = ["-c", "import sys, tests.support.jobs as jobs; jobs.run_sweep(*sys.argv[1:])"]
PATIENCE_S = 400

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        "SPEECHEVAL_TEST_SLURM" not in os.environ, reason="needs the cluster of scripts/slurm"
    ),
]


def queued(state="PENDING,RUNNING,COMPLETING"):
    """Return the ids of the jobs in these states, in order."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--states={state}"]
    return sorted(subprocess.check_output(command, text=True).split())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def jobs_that_hang():
    return sum(log.read_text().count("hanging as") for log in Path().rglob("*_log.err"))


@contextmanager
def launched(*arguments):
    """Start Python with these arguments and the Slurm launcher. Its log is `launcher.txt`."""
    with open("launcher.txt", "w") as log:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments), *SLURM],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stderr=log,
            # A shell starts its background commands with Ctrl-C switched off.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print(Path("launcher.txt").read_text())
        subprocess.run(["scancel", "--partition=main"], check=True)
        wait_until(lambda: not queued())


def test_a_sweep(tiny):
    overrides = [*tiny, "runtime=torch", "batch_size=1,3", "output.dir=my (runs)"]
    with launched("-m", "speecheval", "-m", *overrides) as launcher:
        assert launcher.wait(PATIENCE_S) == 0
    rows = read_rows("my (runs)/results.csv")
    assert sorted((row["batch_size"], row["status"]) for row in rows) == [("1", "ok"), ("3", "ok")]
    assert rows[0]["wer"] == rows[1]["wer"]
    assert "sacct" not in Path("launcher.txt").read_text()


def test_a_sharded_run_outlives_a_cancelled_shard(cli, tiny):
    overrides = [*tiny, "runtime=torch", "batch_size=2"]
    with launched("-m", "speecheval", *overrides, "shards=2") as launcher:
        wait_until(lambda: len(queued("RUNNING")) == 2)
        subprocess.run(["scancel", queued()[0]], check=True)
        assert launcher.wait(PATIENCE_S) == 0
    assert "Shard 0 was lost, and will be run again" in Path("launcher.txt").read_text()
    (row,) = read_rows()
    whole, _ = last_run(cli(*overrides))
    assert (row["shards"], row["utterances"], row["wer"]) == ("2", "7", whole["wer"])


def test_cancelled_jobs_are_failed_rows_and_the_others_finish():
    """The node has two CPUs, so the last two jobs wait."""
    with launched(*TOY_SWEEP, "normalizer.name=hangs,hangs,never,fine") as launcher:
        wait_until(lambda: jobs_that_hang() == 2)
        first, second, waiting, _ = queued()
        subprocess.run(["scancel", waiting], check=True)
        subprocess.run(["scancel", first, second], check=True)
        assert launcher.wait(PATIENCE_S) == 0
    rows = read_rows()
    assert sorted(row["status"] for row in rows) == ["failed", "failed", "failed", "ok"]
    assert {row["error"] for row in rows if row["status"] == "failed"} == {
        f"Slurm's job {first} ended with no result (CANCELLED).",
        f"Slurm's job {second} ended with no result (CANCELLED).",
        f"Slurm's job {waiting} ended with no result (no longer in the queue).",
    }


def test_a_job_that_slurm_requeues_runs_again():
    with launched(*TOY_SWEEP, "normalizer.name=hangs_once") as launcher:
        wait_until(jobs_that_hang)
        (job,) = queued()
        subprocess.run(["scontrol", "requeue", job], check=True)
        wait_until(lambda: queued("PENDING"))
        subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)
        assert launcher.wait(PATIENCE_S) == 0
    assert [row["status"] for row in read_rows()] == ["ok"]


def test_an_interrupt_cancels_the_jobs():
    with launched(*TOY_SWEEP, "normalizer.name=hangs,hangs,hangs") as launcher:
        wait_until(jobs_that_hang)
        launcher.send_signal(signal.SIGINT)
        launcher.wait(PATIENCE_S)
        assert not queued("PENDING,RUNNING")


def test_a_request_that_slurm_rejects_is_refused_with_its_reason(cli):
    outcome = cli("-m", "batch_size=1,2", *SLURM, "hydra.launcher.partition=nowhere")
    outcome.refused("cannot run jobs", "invalid partition")
    assert not Path("outputs/results.csv").exists()
