"""`-m`: run every cell of a grid in a process of its own, and lose none of them."""

import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from speecheval.cli.summary import text_table
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.grid import Cell, expand_grid
from speecheval.config.job import Job, Limit
from speecheval.config.objects import checked
from speecheval.console import log
from speecheval.execution.child import Failure, Row, run_in_child
from speecheval.execution.launchers import launch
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
    """`row` has at least `status` and `error`, and `resumed` if an earlier run stood in."""

    swept: Mapping[str, str]
    row: Row


def sweep(command: str, arguments: Arguments, work: Work) -> list[Outcome]:
    cells = expand_grid(command, arguments)
    folders = [str(folder) for folder in arguments.config_dirs]
    jobs = [
        Job(load_config(command, cell.arguments), cell.arguments.typed, folders) for cell in cells
    ]
    for job in jobs:
        checked(Limit, job.config)
        work.check(job)
    tasks = [
        partial(_supervise, work, job, f"[{number}/{len(jobs)}] {_name(cell)}")
        for number, (cell, job) in enumerate(zip(cells, jobs, strict=True), 1)
    ]
    results = launch(command, arguments, cells, tasks)
    rows = [_stored(work, job, result) for job, result in zip(jobs, results, strict=True)]
    return [Outcome(cell.swept, row) for cell, row in zip(cells, rows, strict=True)]


def _supervise(work: Work, job: Job, title: str) -> Row:
    log.info("%s", title.rstrip())
    job = replace(job, run_id=new_id(), started_at=timestamp())
    row = _stored(work, job, run_in_child(work.run, job, checked(Limit, job.config).timeout_s))
    if row["status"] != "ok":
        log.info("%s: %s", row["status"], row["error"])
    return row


def _stored(work: Work, job: Job, result: Row | Failure) -> Row:
    if isinstance(result, Failure):
        return work.fail(job, result.status, result.error, result.details)
    return result


def _name(cell: Cell) -> str:
    return " ".join(f"{key}={value}" for key, value in cell.swept.items())


def outcome_table(outcomes: Sequence[Outcome], figures: Mapping[str, Callable[[Row], str]]) -> str:
    """List every job, with `figures` of those that ran, and the reasons of those that did not."""
    keys = list(outcomes[0].swept)
    table: list[list[object]] = [["job", *keys, "status", *figures]]
    reasons: dict[str, list[str]] = {}
    for number, outcome in enumerate(outcomes, 1):
        row = outcome.row
        ok = row["status"] == "ok"
        status = "ok, earlier" if row.get("resumed") else row["status"]
        shown = [figure(row) if ok else "" for figure in figures.values()]
        table.append([number, *outcome.swept.values(), status, *shown])
        if not ok:
            reasons.setdefault(row["error"], []).append(str(number))
    notes = [
        textwrap.fill(
            f"{'Jobs' if numbers[1:] else 'Job'} {', '.join(numbers)}: {reason}",
            100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False,
        )
        for reason, numbers in reasons.items()
    ]  # fmt: skip
    counts = Counter(outcome.row["status"] for outcome in outcomes)
    tally = ", ".join(f"{counts[s]} {s}" for s in ("ok", "unsupported", "failed") if counts[s])
    return "\n".join([text_table(table, right_from=len(keys) + 2), "", *notes, f"{tally}."])


def exit_status(outcomes: Sequence[Outcome]) -> int:
    return int(any(outcome.row["status"] == "failed" for outcome in outcomes))
