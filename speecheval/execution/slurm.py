"""Follow the jobs that submitit has sent to Slurm, and stop them on Ctrl-C."""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from speecheval.console import log

# Slurm forgets a job a few minutes after its end, or at once if it was cancelled while waiting.
_FORGOTTEN = "no longer in the queue"
_FINAL_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
    _FORGOTTEN,
}
# The interval between reads of the queue is a tenth of the time so far, within these limits.
_SHORTEST_POLL_S, _LONGEST_POLL_S = 2, 60


class SlurmQueue:
    """A replacement for submitit's `InfoWatcher` that reads the states of jobs with `squeue`.

    submitit's own watcher calls `sacct`, at intervals of up to ten minutes. `sacct` always fails on
    a cluster without accounting, and submitit then waits for ever for a cancelled or killed job.
    """

    def __init__(self) -> None:
        self._registered: list[str] = []
        self._states: dict[str, str] = {}
        self._started_at, self._read_at = time.monotonic(), -math.inf

    @property
    def job_ids(self) -> list[str]:
        """The Slurm ids of the jobs, in order of submission.

        For a job array these are the tasks, such as `12_0`, without the array's own id `12`.
        """
        return [each for each in self._registered if "_" in each] or self._registered

    def register_job(self, job_id: str) -> None:
        if job_id not in self._registered:
            self._registered.append(job_id)
            self._read_at = -math.inf

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        now = time.monotonic()
        interval_s = min(_LONGEST_POLL_S, max(_SHORTEST_POLL_S, (now - self._started_at) / 10))
        if mode == "force" or now - self._read_at > interval_s:
            self._read_queue()
        return self._states.get(job_id, "UNKNOWN")

    def get_info(self, job_id: str, mode: str = "standard") -> dict[str, str]:
        return {"State": self.get_state(job_id, mode)}

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode) in _FINAL_STATES

    def _read_queue(self) -> None:
        """Update the jobs' states from `squeue`. If `squeue` fails, keep the previous states."""
        command = ["squeue", f"--user={os.getuid()}", "--all", "--array", "--states=all"]
        # Variables such as SQUEUE_PARTITION would hide jobs.
        env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        answer = subprocess.run(
            [*command, "--noheader", "--format=%i %T"], env=env, capture_output=True, text=True
        )
        self._read_at = time.monotonic()
        if answer.returncode:
            log.info("squeue failed, and will be asked again: %s", answer.stderr.strip())
            return
        listed = dict(line.split(maxsplit=1) for line in answer.stdout.splitlines())
        if not self._states and listed.keys().isdisjoint(self._registered):
            return  # The jobs may be on another cluster, whose queue cannot be read from here.
        for job_id in self._registered:
            if job_id in listed:
                self._states[job_id] = listed[job_id]
            elif self._states.get(job_id) not in _FINAL_STATES:
                self._states[job_id] = _FORGOTTEN


@contextmanager
def following_slurm() -> Iterator[SlurmQueue]:
    """Make submitit follow its jobs through a `SlurmQueue`, and cancel them on Ctrl-C."""
    from submitit import SlurmJob

    queue, own_watcher = SlurmQueue(), SlurmJob.watcher
    SlurmJob.watcher = queue  # type: ignore[assignment]
    try:
        yield queue
    except KeyboardInterrupt:
        if queue.job_ids:
            log.info("Cancelling the jobs on Slurm")
            subprocess.run(["scancel", "--quiet", *queue.job_ids], check=False)
        raise
    finally:
        SlurmJob.watcher = own_watcher


def exit_when_slurm_stops_the_job() -> None:
    """Make this process, which runs inside a Slurm job, exit on SIGTERM. submitit ignores SIGTERM.

    Slurm sends SIGTERM to every process of a job that it cancels or requeues. If this process
    survived, it would see its evaluation subprocess die and record a crash. The requeued job would
    then skip that evaluation.
    """
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
