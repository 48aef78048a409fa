"""Make sure that every evaluation ends as a stored run, however its process ended."""

from functools import partial
from typing import Any

from speecheval.config.spec import JobSpec
from speecheval.execution.processes import Failure, run_in_process
from speecheval.results.run import Run

# The columns of one evaluation or benchmark, as a sweep's table shows them.
JobRow = dict[str, Any]


def evaluate(job: JobSpec) -> Run:
    from speecheval.execution.run import run_job  # Only the child process should import torch.

    return run_job(job)


def evaluate_in_process(job: JobSpec, timeout_s: float | None = None) -> Run | Failure:
    """Run and store one evaluation in a new process."""
    return run_in_process(partial(evaluate, job), timeout_s=timeout_s)


def store_failure(job: JobSpec, failure: Failure) -> Run:
    """Store a job as a failed run. If the job's process already stored a run, return that run."""
    run = job.store.get(job.run_id)
    if run is None:
        return job.save_failure(failure.status, failure.error, failure.details)
    job.store.results_csv.add([run.row])
    return run


def evaluation_row(job: JobSpec, result: Run | Failure) -> JobRow:
    """Return a job's results.csv columns for printing. A Failure is first stored as a run.

    Two keys are added: `csv` is the path of results.csv, and `earlier` is true if `resume=true`
    reused an earlier run.
    """
    run = store_failure(job, result) if isinstance(result, Failure) else result
    return {**run.row, "csv": str(job.store.csv), "earlier": run.id != job.run_id}
