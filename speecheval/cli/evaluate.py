"""The default command: evaluate once, or sweep."""

from speecheval.cli.summary import outcome_table, summary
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
    figures = {
        "WER": lambda row: "" if row["wer"] is None else f"{row['wer']:.2%}",
        "RTFx": lambda row: "" if row["rtfx"] is None else f"{row['rtfx']:,.1f}",
        "wall RTFx": lambda row: "" if row["rtfx"] is None else f"{row['wall_rtfx']:,.1f}",
        "run": lambda row: row["run_id"],
    }
    rows = [outcome.row for outcome in outcomes if outcome.row["status"] == "ok"]
    if not any(row["overlap"] or row["shards"] > 1 for row in rows):
        del figures["wall RTFx"]
    csv_files = dict.fromkeys(outcome.row["csv"] for outcome in outcomes)
    print(outcome_table(outcomes, figures), f"Rows are in {', '.join(csv_files)}")
    return exit_status(outcomes)
