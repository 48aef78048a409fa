"""A stand-in for the timing workers that needs no new process, as each takes seconds to start."""

import pickle
from collections import deque
from contextlib import contextmanager

from speecheval.compare.worker import LoadedJob


def pickled(value):
    """Return the copy of a value that another process would receive."""
    return pickle.loads(pickle.dumps(value))


class WorkerInThisProcess:
    def __init__(self, job):
        self._job, self._results = job, deque()

    def send(self, task):
        self._results.append(pickled(task)(self._job))

    def receive(self, timeout_s=None):
        return pickled(self._results.popleft())

    def hang_up(self):
        self._job = None


@contextmanager
def start_job_in_this_process(open_job, env, **options):
    """Take the place of `compare.worker.start_job`."""
    with pickled(open_job)() as (evaluator, corpus):
        yield WorkerInThisProcess(LoadedJob(evaluator, corpus))
