import os
import subprocess
import sys
from functools import partial

import pytest

from speecheval.errors import SpeechevalError
from speecheval.execution.processes import run_in_process, start_worker
from tests.support.corpora import write_text
from tests.support.jobs import obey


def test_a_worker_answers_until_it_fails():
    with start_worker(obey, context="Timing: ", env={"MARK": "set"}) as worker:
        worker.send("fine")
        assert worker.receive()[0] == "set"
        with pytest.raises(TimeoutError):
            worker.receive(timeout_s=0.01)
        worker.send("segfaults")
        with pytest.raises(SpeechevalError, match=r"Timing: The job crashed .*Segmentation fault"):
            worker.receive()


def test_an_exception_in_the_parent_stops_a_busy_worker():
    with pytest.raises(ZeroDivisionError), start_worker(obey) as worker:
        worker.send("fine")
        _, pid = worker.receive()
        worker.send("hangs")
        raise ZeroDivisionError
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_large_task_and_result_and_the_chosen_core():
    assert run_in_process(partial(bytes, bytes(5_000_000))) == bytes(5_000_000)
    core = min(os.sched_getaffinity(0))
    assert run_in_process(partial(os.sched_getaffinity, 0), cores=[core]) == {core}


def test_a_script_needs_no_main_guard():
    write_text(
        "script.py",
        "import os",
        "from speecheval.execution.processes import run_in_process",
        "print('started', run_in_process(os.getppid) == os.getpid())",
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started True\n", "")
