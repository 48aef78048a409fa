"""The test sets of a suite, one after another, with the model loaded once."""

import json
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from speecheval.config.job import Job, Limit
from speecheval.config.objects import checked
from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError, UnsupportedError, first_line
from speecheval.execution.child import Failure, Row, run_in_child
from speecheval.io.files import to_json, write_atomically
from speecheval.results.run import Run
from speecheval.results.store import new_id, timestamp


def run_suite(jobs: Sequence[Job]) -> Iterator[tuple[Job, Run | Failure]]:
    """Yield each job with its result. A test set that fails does not stop the others."""
    from speecheval.evaluation.session import Session
    from speecheval.execution.run import run_job

    sessions: list[Session] = []

    def close() -> None:
        while sessions:
            sessions.pop().close()

    def open_session(job: Job) -> Session:
        if not (sessions and sessions[0].adopt(job)):
            close()
            sessions.append(Session(job))
        return sessions[0]

    try:
        for job in jobs:
            log.info("Test set %s", job.config["data"]["test_set"])
            job = replace(job, started_at=timestamp())
            try:
                yield job, run_job(job, open_session)
            except SpeechevalError as error:
                if not (is_request := isinstance(error, RequestError)):
                    close()  # The device may be in any state.
                status = "unsupported" if isinstance(error, UnsupportedError) else "failed"
                log.info("%s: %s", status, first_line(error))
                details = traceback.format_exc()
                yield (
                    job,
                    Failure(status, str(error), details, "request" if is_request else "error"),
                )
    finally:
        close()


def supervise_suite(jobs: Sequence[Job], to_row: Callable[[Job, Run | Failure], Row]) -> list[Row]:
    """Run a suite in a fresh process. If that is lost, another goes on after the set it was at."""
    # Whoever launched this knows the runs by their ids, unless it has started it again.
    jobs = [replace(job, run_id=new_id()) if job.store.get(job.run_id) else job for job in jobs]
    rows: list[Row] = []
    timeout_s = checked(Limit, jobs[0].config).timeout_s
    while pending := jobs[len(rows) :]:
        with tempfile.TemporaryDirectory(prefix="speecheval-suite-") as folder:
            file, started_at = Path(folder, "rows.json"), timestamp()
            end = run_in_child(partial(_serve, pending, to_row, file), pending[0], timeout_s)
            rows += json.loads(file.read_bytes()) if file.exists() else []
        if isinstance(end, Failure) and jobs[len(rows) :]:
            log.info("%s: %s", end.status, end.error)
            rows.append(to_row(replace(jobs[len(rows)], started_at=started_at), end))
    return rows


def _serve(
    jobs: Sequence[Job], to_row: Callable[[Job, Run | Failure], Row], file: Path, _: Job
) -> Row:
    rows = []
    for job, result in run_suite(jobs):
        rows.append(to_row(job, result))
        write_atomically(file, to_json(rows))
    return {}
