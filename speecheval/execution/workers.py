# TRANSITION: this whole file. Use execution.processes.
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

from speecheval.config.job import Job
from speecheval.execution.child import Failure, Row, run_in_child


@dataclass(frozen=True)
class Worker:
    """`context` goes before the message of its failure."""

    context: str
    connection: Connection
    ended: Future[Row | Failure]

    def send(self, request: object) -> None:
        with suppress(OSError):  # If it has ended, `receive` says how.
            self.connection.send(request)

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            failure = self.ended.result()
            assert isinstance(failure, Failure)
            raise failure.exception(self.context) from None


@contextmanager
def start_worker(
    serve: Callable[[int, Job], Row],
    job: Job,
    context: str,
    env: Mapping[str, str],
    cores: Sequence[int] = (),
) -> Iterator[Worker]:
    """`serve` gets the descriptor of its connection, and ends when that is closed."""
    ours, theirs = Pipe()
    stop = threading.Event()

    def supervise() -> Row | Failure:
        with theirs:
            run, fds = partial(serve, theirs.fileno()), [theirs.fileno()]
            return run_in_child(run, job, stop=stop, cores=cores, env=env, fds=fds)

    with ours, ThreadPoolExecutor(1) as pool:
        try:
            yield Worker(context, ours, pool.submit(supervise))
        finally:
            ours.close()
            if sys.exception():
                stop.set()
