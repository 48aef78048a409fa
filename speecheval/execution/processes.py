"""Run a function in a new process, and report how it ended, even if it crashed or hung.

The process is started with `subprocess`. `multiprocessing` would import the user's main script
again, which breaks a script that calls `speecheval.evaluate` with no `__main__` guard.
"""

import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, Generic, Literal, TypeVar

from speecheval.config.failure import describe_error
from speecheval.console import show_notes
from speecheval.errors import INTERRUPTED, RequestError, SpeechevalError, UnsupportedError
from speecheval.masking import mask_message
from speecheval.measure.spinning import short_spins

T = TypeVar("T")

_GRACE_S = 5
_POLL_S = 0.05
_STDERR = 2


@dataclass(frozen=True)
class Failure:
    """Why a job gave no result. `status` is `failed` or `unsupported`. `details` is a traceback.

    `kind` is `request` for a RequestError, `error` for any other exception, and `lost` if the
    process crashed or was killed.
    """

    status: str
    error: str
    details: str = ""
    kind: Literal["error", "request", "lost"] = "lost"

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(
            status="unsupported" if isinstance(error, UnsupportedError) else "failed",
            error=describe_error(error),
            details=mask_message("".join(traceback.format_exception(error))),
            kind="request" if isinstance(error, RequestError) else "error",
        )

    def exception(self, context: str = "") -> SpeechevalError:
        """Convert this failure to an exception that the parent process can raise.

        `context` is a prefix for the message. A RequestError or an UnsupportedError gets no prefix.
        """
        if self.status == "unsupported":
            return UnsupportedError(self.error)
        if self.kind == "request":
            return RequestError(self.error)
        error = SpeechevalError(context + self.error)
        error.add_note(self.details)
        return error


@dataclass
class Worker(Generic[T]):
    """A child process that runs one function, which may exchange messages with the parent.

    `_control` carries the function to the child and its result back. The child kills itself when
    the parent's end of `_control` closes, so no child outlives its parent.
    """

    _process: subprocess.Popen[bytes]
    _messages: Connection
    _control: Connection
    _crash_log: IO[bytes]
    _context: str
    _timeout_s: float | None
    _deadline: float
    _result: list[T | Failure]  # Empty until the process has ended.

    def send(self, message: object) -> None:
        with suppress(OSError):  # If the worker has ended, `receive` reports why.
            self._messages.send(message)

    def receive(self, timeout_s: float | None = None) -> Any:
        """Wait for the worker's next message, and return it.

        Raise TimeoutError after `timeout_s`, or the worker's own error if the worker has ended.
        """
        give_up_at = inf if timeout_s is None else time.monotonic() + timeout_s
        while not self._messages.poll(_POLL_S) and self._is_at_work():
            if time.monotonic() > give_up_at:
                raise TimeoutError
        with suppress(EOFError, OSError):
            if self._messages.poll():
                return self._messages.recv()
        result = self.wait()
        if isinstance(result, Failure):
            raise result.exception(self._context)
        raise SpeechevalError(f"{self._context}The worker ended without sending an answer.")

    def hang_up(self) -> None:
        """Tell the worker to finish by closing the connection: its `recv` then raises EOFError."""
        self._messages.close()

    def wait(self, stop: threading.Event | None = None) -> T | Failure:
        """Wait for the process to end, and return the function's result or a Failure.

        Setting the event `stop` terminates the process.
        """
        if self._result:
            return self._result[0]
        while self._is_at_work() and not (stop and stop.is_set()):
            if not self._control.poll(_POLL_S):
                continue
            try:
                self._result.append(self._control.recv())
            except (EOFError, OSError):  # The process is ending.
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_POLL_S)
        status = self._process.poll()
        self.stop()
        with suppress(EOFError, OSError):
            if not self._result and self._control.poll():
                self._result.append(self._control.recv())
        if not self._result:
            self._crash_log.seek(0)
            stack = self._crash_log.read().decode(errors="replace")
            self._result.append(Failure("failed", self._explain(status), stack))
        return self._result[0]

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _is_at_work(self) -> bool:
        return self._process.poll() is None and time.monotonic() < self._deadline

    def _explain(self, status: int | None) -> str:
        if status is None and self._timeout_s:
            return f"The job passed its time limit of {self._timeout_s:g} s."
        if status is None:
            return "The job was stopped."
        if status == -signal.SIGKILL:
            return (
                "The job was killed (SIGKILL), which usually means that memory ran out. "
                "Lower batch_size or padding.max_seconds."
            )
        if status < 0:
            return f"The job crashed with signal {-status} ({signal.strsignal(-status)})."
        return f"The job's process ended with status {status} before it had a result."


@contextmanager
def start_worker(
    serve: Callable[[Connection], T],
    *,
    context: str = "",
    timeout_s: float | None = None,
    cores: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
) -> Iterator[Worker[T]]:
    """Run `serve(connection)` in a new process, whose output goes to standard error.

    `context` is a prefix for error messages, `cores` are the CPU cores to pin the process to, and
    `env` adds environment variables. Leaving the `with` block closes the connection and waits for
    the process. If the block raises, the process is terminated.
    """
    import_path = os.pathsep.join(map(os.path.abspath, sys.path))
    with ExitStack() as stack:
        crash_log = stack.enter_context(tempfile.TemporaryFile())
        messages, childs_messages = map(stack.enter_context, Pipe())
        control, childs_control = map(stack.enter_context, Pipe())
        descriptors = [childs_control.fileno(), childs_messages.fileno(), crash_log.fileno()]
        code = f"from {__name__} import _run_child; _run_child(*{descriptors}, cores={[*cores]})"
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            env={**os.environ, **(env or {}), "PYTHONPATH": import_path},
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,
            pass_fds=descriptors,
        )
        worker = Worker[T](
            _process=process,
            _messages=messages,
            _control=control,
            _crash_log=crash_log,
            _context=context,
            _timeout_s=timeout_s,
            _deadline=time.monotonic() + (timeout_s or inf),
            _result=[],
        )
        stack.callback(worker.stop)
        childs_messages.close()
        childs_control.close()
        with suppress(OSError):  # If the child has died already, `wait` reports how.
            control.send(serve)
        yield worker
        worker.hang_up()
        if sys.exception() is None:
            worker.wait()


def run_in_process(
    task: Callable[[], T],
    *,
    timeout_s: float | None = None,
    cores: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
    stop: threading.Event | None = None,
) -> T | Failure:
    """Run `task` in a new process and return its result. Setting `stop` terminates the process."""
    serve = partial(_ignore_connection, task)
    with start_worker(serve, timeout_s=timeout_s, cores=cores, env=env) as worker:
        return worker.wait(stop)


def _ignore_connection(task: Callable[[], T], connection: Connection) -> T:
    return task()


def _run_child(control_fd: int, messages_fd: int, crash_log_fd: int, *, cores: list[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)  # The runtimes' threads start later, and inherit this.
    faulthandler.enable(crash_log_fd)
    faulthandler.register(signal.SIGTERM, crash_log_fd, chain=True)
    show_notes()
    control = Connection(control_fd)
    pickled = control.recv_bytes()
    threading.Thread(target=_die_with_parent, args=[control], daemon=True).start()
    try:
        # Unpickling may import torch, so it belongs inside `short_spins`.
        with short_spins(), Connection(messages_fd) as messages:
            control.send(pickle.loads(pickled)(messages))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (Exception, SystemExit) as error:
        control.send(Failure.of(error))
    gc.freeze()  # Collecting torch's modules at exit would take a second.


def _die_with_parent(control: Connection) -> None:
    """Kill this process when its parent exits, so that it cannot disturb later timings."""
    control.poll(None)
    os.kill(os.getpid(), signal.SIGKILL)
