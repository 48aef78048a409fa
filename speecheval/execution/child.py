# TRANSITION: this whole file. Use execution.processes.
import faulthandler
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Literal

from speecheval.config.compose import allow_imports_from
from speecheval.config.job import Job, describe_error
from speecheval.console import show_notes
from speecheval.errors import INTERRUPTED, RequestError, SpeechevalError, UnsupportedError
from speecheval.io.files import to_json, write_atomically
from speecheval.masking import mask_message
from speecheval.measure.spinning import short_spins

Row = dict[str, Any]

_GRACE_S, _POLL_S = 5, 0.05
_STDERR = 2


@dataclass(frozen=True)
class Failure:
    """`status` is `failed` or `unsupported`. `details` is a traceback, where there is one.

    `kind` tells an error that was raised, and a wrong request, from a process that was lost.
    """

    status: str
    error: str
    details: str = ""
    kind: Literal["error", "request", "lost"] = "lost"

    def exception(self, context: str) -> SpeechevalError:
        """Return what the job would have raised here. `context` goes before a failure's message."""
        if self.kind == "request":
            return (UnsupportedError if self.status == "unsupported" else RequestError)(self.error)
        error = SpeechevalError(context + self.error)
        error.add_note(self.details)
        return error


def run_in_child(
    run: Callable[[Job], Row],
    job: Job,
    timeout_s: float | None = None,
    *,
    stop: threading.Event | None = None,
    cores: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
    fds: Sequence[int] = (),
) -> Row | Failure:
    """Return what `run(job)` returns. Whatever the child prints goes to standard error.

    Setting `stop` ends the child. It runs on `cores`, if any are given. `env` adds variables,
    and `fds` stay open in it.
    """
    # A job may hold secrets, so it is passed in a file with no name, which a kill cannot leave.
    with (
        tempfile.TemporaryDirectory(prefix="speecheval-job-") as name,
        tempfile.TemporaryFile() as pickled,
    ):
        folder = Path(name)
        pickle.dump((run, job), pickled)
        pickled.seek(0)
        status = _wait_for_child(
            folder,
            pickled,
            timeout_s=timeout_s,
            stop=stop or threading.Event(),
            cores=cores,
            env=env or {},
            fds=fds,
        )
        if (folder / "row.json").exists():
            return dict(json.loads((folder / "row.json").read_bytes()))
        if (folder / "failure.json").exists():
            return Failure(**json.loads((folder / "failure.json").read_bytes()))
        stack = folder / "stack.txt"
        details = stack.read_text(errors="replace") if stack.exists() else ""
    if status is None:
        cause = f"passed its time limit of {timeout_s:g} s" if timeout_s else "was stopped"
        return Failure("failed", f"The job {cause}.", details)
    return Failure("failed", _explain(status), details)


def _wait_for_child(
    folder: Path,
    stdin: IO[bytes],
    *,
    timeout_s: float | None,
    stop: threading.Event,
    cores: Sequence[int],
    env: Mapping[str, str],
    fds: Sequence[int],
) -> int | None:
    """Return the child's exit status, or None if it ran out of time or was stopped."""
    deadline = time.monotonic() + (timeout_s or float("inf"))
    env = {**env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    theirs, ours = os.pipe()
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(folder), str(theirs), *map(str, cores)],
            env=os.environ | env,
            stdin=stdin,
            stdout=_STDERR,
            pass_fds=[theirs, *fds],
        )
        try:
            while child.poll() is None and time.monotonic() < deadline and not stop.wait(_POLL_S):
                pass
            return child.returncode
        finally:
            _stop(child)
    finally:
        os.close(theirs)
        os.close(ours)


def _stop(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    try:
        child.wait(_GRACE_S)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def _explain(status: int) -> str:
    if status == -signal.SIGKILL:
        return (
            "The job was killed (SIGKILL), which usually means that memory ran out. "
            "Lower batch_size or padding.max_seconds."
        )
    if status < 0:
        return f"The job crashed with signal {-status} ({signal.strsignal(-status)})."
    return f"The job's process ended with status {status} before it had a result."


def _die_with_parent(lifeline: int) -> None:
    """An orphan would go on using the cores that the next sweep is timed on."""
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGKILL)


def _serve(folder: Path, lifeline: int) -> None:
    threading.Thread(target=_die_with_parent, args=[lifeline], daemon=True).start()
    stack = os.open(folder / "stack.txt", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack)
    faulthandler.register(signal.SIGTERM, stack, chain=True)
    show_notes()
    try:
        run, job = pickle.loads(sys.stdin.buffer.read())
        allow_imports_from(job.config_dirs)
        write_atomically(folder / "row.json", to_json(run(job)))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (Exception, SystemExit) as error:
        status = "unsupported" if isinstance(error, UnsupportedError) else "failed"
        kind: Any = "request" if isinstance(error, RequestError) else "error"
        failure = Failure(status, describe_error(error), mask_message(traceback.format_exc()), kind)
        write_atomically(folder / "failure.json", to_json(asdict(failure)))


if __name__ == "__main__":
    if own_cores := [*map(int, sys.argv[3:])]:
        os.sched_setaffinity(0, own_cores)  # The runtimes' threads start later, and inherit it.
    with short_spins():
        _serve(Path(sys.argv[1]), int(sys.argv[2]))
