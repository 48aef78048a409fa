"""The default command: evaluate once, run a suite, or sweep."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from speecheval.cli.summary import error_cells, outcome_table, speed_cell, summary
from speecheval.config.arguments import Arguments
from speecheval.config.job import Job, build_job

if TYPE_CHECKING:
    from speecheval.execution.sweep import Outcome


def main(arguments: Arguments) -> int:
    if arguments.multirun:
        from speecheval.execution.sweep import EVALUATION, sweep

        return _show(sweep("evaluate", arguments, EVALUATION))
    job = build_job("evaluate", arguments)
    if job.config["suite"]:
        return _show(_suite(arguments, job))
    from speecheval.execution.run import run_job

    print(summary(run_job(job), job.store))
    return 0


def _suite(arguments: Arguments, job: Job) -> list["Outcome"]:
    from speecheval.config.suite import expand_suite
    from speecheval.execution.child import Failure
    from speecheval.execution.suite import run_suite
    from speecheval.execution.sweep import Outcome, evaluation_row

    results = list(run_suite(expand_suite("evaluate", arguments, job)))
    refusals = [each for _, each in results if isinstance(each, Failure) and each.kind == "request"]
    if len(refusals) == len(results) and len({each.error for each in refusals}) == 1:
        raise refusals[0].exception("")
    rows = [evaluation_row(*each) for each in results]
    return [Outcome({"test_set": row["test_set"]}, row, row["status"] != "ok") for row in rows]


def _show(outcomes: Sequence["Outcome"]) -> int:
    from speecheval.execution.sweep import exit_status

    rows = [outcome.row for outcome in outcomes if outcome.row["status"] == "ok"]
    heading, error_cell = error_cells(rows)
    figures = {
        heading: error_cell,
        "RTFx": speed_cell,
        "wall RTFx": lambda row: speed_cell(row, "wall_rtfx"),
        "run": lambda row: row["run_id"],
    }
    if not any(row["overlap"] or row["shards"] > 1 for row in rows):
        del figures["wall RTFx"]
    csv_files = dict.fromkeys(outcome.row["csv"] for outcome in outcomes)
    print(outcome_table(outcomes, figures), f"Rows are in {', '.join(csv_files)}")
    return exit_status(outcomes)
