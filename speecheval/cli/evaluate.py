"""The default command: evaluate once, or sweep."""

from speecheval.cli.summary import error_cells, outcome_table, speed_cell, summary
from speecheval.config.arguments import Arguments
from speecheval.config.job import build_job


def main(arguments: Arguments) -> int:
    if arguments.multirun:
        return _sweep(arguments)
    job = build_job("evaluate", arguments)
    from speecheval.execution.run import run_job

    print(summary(run_job(job), job.store))
    return 0


def _sweep(arguments: Arguments) -> int:
    from speecheval.execution.sweep import EVALUATION, exit_status, sweep

    outcomes = sweep("evaluate", arguments, EVALUATION)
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
