"""How the answers of `squeue` are read. test_slurm.py has the tests on a real Slurm."""

import os
from pathlib import Path

import pytest

from speecheval.execution.slurm import SlurmQueue


@pytest.fixture
def is_done_after(tmp_path, monkeypatch):
    """`is_done_after(answer)` tells whether job 7_1 is done. None is a failure of squeue."""
    program = tmp_path / "squeue"
    program.write_text("#!/bin/sh\ncat answer\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    queue = SlurmQueue()
    queue.register_job("7_0")
    queue.register_job("7_1")

    def ask(answer):
        Path("answer").unlink(missing_ok=True)
        if answer is not None:
            Path("answer").write_text(answer)
        return queue.is_done("7_1", "force")

    return ask


@pytest.mark.parametrize("state", ["PENDING", "CONFIGURING", "SUSPENDED", "COMPLETING", "REQUEUED"])
def test_a_job_that_may_still_run_is_waited_for(is_done_after, state):
    assert not is_done_after(f"7_0 CANCELLED\n7_1 {state}\n")


@pytest.mark.parametrize("answer", ["7_1 CANCELLED\n", "7_1 OUT_OF_MEMORY\n", "7_10 RUNNING\n", ""])
def test_a_job_that_has_ended_or_left_the_queue_is_done(is_done_after, answer):
    assert not is_done_after("7_1 RUNNING\n")
    assert is_done_after(answer)


def test_a_job_that_was_cancelled_before_the_first_look_is_done(is_done_after):
    assert is_done_after("7_0 RUNNING\n")


def test_a_controller_that_does_not_answer_ends_no_job(is_done_after):
    is_done_after("7_1 RUNNING\n")
    assert not is_done_after(None)


def test_a_job_that_was_never_listed_is_waited_for(is_done_after):
    """It may have been sent to another cluster."""
    assert not is_done_after("")
