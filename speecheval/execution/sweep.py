"""`-m`: run every cell of a grid in a process of its own, and lose none of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from speecheval.config.arguments import Arguments, for_hydra
from speecheval.config.compose import load_config
from speecheval.config.grid import Cell, expand_grid
from speecheval.config.job import Job, Limit, is_sharded
from speecheval.config.objects import checked
from speecheval.config.suite import expand_suite
from speecheval.console import log
from speecheval.execution.child import Failure, Row, run_in_child
from speecheval.execution.launchers import launch
from speecheval.execution.suite import supervise_suite
from speecheval.results.run import Run
from speecheval.results.secrets import mask_overrides
from speecheval.results.store import new_id, timestamp


@dataclass(frozen=True)
class Work:
    """What a command does with a job. All three are pickled, so they are module-level functions.

    `check` refuses a job before any has run. `run` stores a row and returns it, in a fresh process.
    `fail` does so for a job whose `run` did not return, given its status, error and traceback.
    """

    run: Callable[[Job], Row]
    fail: Callable[[Job, str, str, str], Row]
    check: Callable[[Job], None]


@dataclass(frozen=True)
class Outcome:
    """`row` has at least `status` and `error`, and `earlier` if an earlier run stood in."""

    swept: Mapping[str, str]
    row: Row
    fails_sweep: bool


def sweep(command: str, arguments: Arguments, work: Work) -> list[Outcome]:
    cells = expand_grid(command, arguments)
    folders = [str(folder) for folder in arguments.config_dirs]
    jobs = [
        Job(load_config(command, cell.arguments), cell.arguments.typed, folders) for cell in cells
    ]
    for job in jobs:
        checked(Limit, job.config)
        work.check(job)
    launcher = [word for word in arguments.typed if for_hydra(word)]
    if launcher and any(is_sharded(job.config) for job in jobs):
        # The jobs take turns here, and each sends its own shards out.
        jobs = [replace(job, launcher=launcher) for job in jobs]
        arguments = replace(arguments, typed=[w for w in arguments.typed if w not in launcher])
    suites = [
        expand_suite(command, cell.arguments, job) if job.config.get("suite") else []
        for cell, job in zip(cells, jobs, strict=True)
    ]
    tasks = [
        partial(_supervise, work, job, suite, f"[{number}/{len(jobs)}] {_name(cell)}")
        for number, (cell, job, suite) in enumerate(zip(cells, jobs, suites, strict=True), 1)
    ]
    outcomes = []
    results = launch(command, arguments, cells, tasks)
    for cell, job, suite, result in zip(cells, jobs, suites, results, strict=True):
        if isinstance(result, Failure):
            rows = [_stored(work, each, result) for each in suite or [job]]
        else:
            rows = result["rows"]
        for row in rows:
            named = {"test_set": row["test_set"]} if any(suites) else {}
            outcomes.append(
                Outcome({**_masked_values(cell), **named}, row, _fails_sweep(job, row["status"]))
            )
    if not any(outcome.row["status"] == "ok" for outcome in outcomes):
        log.warning("Nothing was measured: no job of this sweep ran to its end.")
    return outcomes


def _fails_sweep(job: Job, status: str) -> bool:
    is_strict = checked(Limit, job.config).on_unsupported == "fail"
    return status == "failed" or (status == "unsupported" and is_strict)


def _supervise(work: Work, job: Job, suite: Sequence[Job], title: str) -> Row:
    log.info("%s", title.rstrip())
    if suite:
        rows = supervise_suite(suite, evaluation_row)
    else:
        job = replace(job, run_id=new_id(), started_at=timestamp())
        timeout_s = checked(Limit, job.config).timeout_s
        rows = [_stored(work, job, run_in_child(work.run, job, timeout_s))]
        if rows[0]["status"] != "ok":
            log.info("%s: %s", rows[0]["status"], rows[0]["error"])
    return {"rows": rows}


def _stored(work: Work, job: Job, result: Row | Failure) -> Row:
    if isinstance(result, Failure):
        return work.fail(job, result.status, result.error, result.details)
    return result


def _name(cell: Cell) -> str:
    return " ".join(f"{key}={value}" for key, value in _masked_values(cell).items())


def _masked_values(cell: Cell) -> dict[str, str]:
    overrides = mask_overrides(f"{key}={value}" for key, value in cell.swept.items())
    return {key: value for key, _, value in (each.partition("=") for each in overrides)}


def exit_status(outcomes: Sequence[Outcome]) -> int:
    return int(any(outcome.fails_sweep for outcome in outcomes))


def _evaluate(job: Job) -> Row:
    from speecheval.execution.run import run_job

    return evaluation_row(job, run_job(job))


def evaluation_row(job: Job, result: Run | Failure) -> Row:
    """Return what an `Outcome` shows of an evaluation. A failure is stored, if it is not yet."""
    if isinstance(result, Failure):
        return _store_failure(job, result.status, result.error, result.details)
    return result.row | {"csv": str(job.store.csv), "earlier": result.id != job.run_id}


def _store_failure(job: Job, status: str, error: str, details: str) -> Row:
    # The job may have stored its run, or its own failure, before its process ended.
    if run := job.store.get(job.run_id):
        job.store.results_csv.add([run.row])
    else:
        run = job.save_failure(status, error, details)
    return run.row | {"csv": str(job.store.csv)}


def _check_store(job: Job) -> None:
    job.store.check()


EVALUATION = Work(_evaluate, _store_failure, _check_store)
