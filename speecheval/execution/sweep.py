"""`-m`: run each job of a sweep in a process of its own, and store a row for every job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

from speecheval.config.arguments import Arguments, for_hydra
from speecheval.config.grid import Cell, expand_grid
from speecheval.config.spec import BaseSpec, JobSpec
from speecheval.config.suite import expand_suite
from speecheval.console import log
from speecheval.execution.launchers import launch
from speecheval.execution.processes import Failure, run_in_process
from speecheval.execution.stored import JobRow, evaluate, evaluation_row
from speecheval.execution.suite import supervise_suite
from speecheval.results.secrets import mask_overrides

Spec = TypeVar("Spec", bound=BaseSpec)


@dataclass(frozen=True)
class Work(Generic[Spec]):
    """The three functions that a sweep calls for each job. They must be picklable.

    `check` raises for an invalid job, before any job has run. `run` evaluates the job, and is
    called in a new process. `fail(job, status, error, traceback)` is called if `run` raises or its
    process dies. Both `run` and `fail` store the job's row of results and return that row.
    """

    run: Callable[[Spec], JobRow]
    fail: Callable[[Spec, str, str, str], JobRow]
    check: Callable[[Spec], None]


@dataclass(frozen=True)
class SweepResult:
    """The outcome of one job of a sweep. `swept` holds the job's value for each varied key."""

    swept: Mapping[str, str]
    row: JobRow
    fails_sweep: bool


def sweep(spec_type: type[Spec], arguments: Arguments, work: Work[Spec]) -> list[SweepResult]:
    cells = expand_grid(spec_type.command, arguments)
    jobs = [spec_type.compose(cell.arguments, in_sweep=True) for cell in cells]
    for job in jobs:
        work.check(job)
    launcher = [each for each in arguments.typed if for_hydra(each)]
    if launcher and any(job.is_sharded for job in jobs):
        # The jobs run here one after another, and each sends its own shards to the launcher.
        jobs = [replace(job, launcher=launcher) for job in jobs]
        arguments = replace(arguments, typed=[])
    suites = [expand_suite(job) if isinstance(job, JobSpec) and job.suite else [] for job in jobs]
    calls = []
    for number, (cell, job, suite) in enumerate(zip(cells, jobs, suites, strict=True), 1):
        settings = [f"{key}={value}" for key, value in _masked_values(cell).items()]
        title = " ".join([f"[{number}/{len(jobs)}]", *settings])
        calls.append((job.overrides, partial(_supervise, work, job, suite=suite, title=title)))
    results = launch(spec_type.command, arguments, calls)
    outcomes = []
    for cell, job, suite, rows in zip(cells, jobs, suites, results, strict=True):
        if isinstance(rows, Failure) and suite:
            rows = [evaluation_row(test_set, rows) for test_set in suite]
        elif isinstance(rows, Failure):
            rows = [work.fail(job, rows.status, rows.error, rows.details)]
        for row in rows:
            swept = _masked_values(cell)
            if any(suites):
                swept["test_set"] = row["test_set"]
            outcomes.append(SweepResult(swept, row, _fails_sweep(job, row["status"])))
    if not any(outcome.row["status"] == "ok" for outcome in outcomes):
        log.warning("Nothing was measured: no job of this sweep ran to its end.")
    return outcomes


def exit_status(outcomes: Sequence[SweepResult]) -> int:
    return int(any(outcome.fails_sweep for outcome in outcomes))


def _fails_sweep(job: BaseSpec, status: str) -> bool:
    return status == "failed" or (status == "unsupported" and job.on_unsupported == "fail")


def _supervise(
    work: Work[Spec], job: Spec, *, suite: Sequence[JobSpec], title: str
) -> list[JobRow]:
    """Run one job in a new process, and return one row of results for each of its test sets."""
    log.info("%s", title)
    if suite:
        return supervise_suite(suite)
    job = job.renewed()
    row = run_in_process(partial(work.run, job), timeout_s=job.timeout_s)
    if isinstance(row, Failure):
        row = work.fail(job, row.status, row.error, row.details)
    if row["status"] != "ok":
        log.info("%s: %s", row["status"], row["error"])
    return [row]


def _masked_values(cell: Cell) -> dict[str, str]:
    overrides = mask_overrides(f"{key}={value}" for key, value in cell.swept.items())
    return {key: value for key, _, value in (each.partition("=") for each in overrides)}


def _evaluate(job: JobSpec) -> JobRow:
    return evaluation_row(job, evaluate(job))


def _fail(job: JobSpec, status: str, error: str, details: str) -> JobRow:
    return evaluation_row(job, Failure(status, error, details))


def _check_store(job: JobSpec) -> None:
    job.store.check()


EVALUATION = Work(run=_evaluate, fail=_fail, check=_check_store)
