"""The default command: evaluate once, or sweep."""

from typing import Any

from speecheval.cli.summary import summary
from speecheval.config.arguments import Arguments, override_key
from speecheval.config.compose import load_config
from speecheval.config.job import Job
from speecheval.errors import RequestError
from speecheval.evaluation.evaluator import run_job


def build_job(arguments: Arguments) -> Job:
    """Return the one job of a request without -m."""
    folders = [str(folder) for folder in arguments.config_dirs]
    config = load_config("evaluate", arguments)
    for word in arguments.typed:
        if override_key(word) in ("experiment", "hydra/launcher"):
            raise RequestError(f"{word} is for a sweep. Add -m.")
    if config["timeout_s"] is not None:
        raise RequestError("timeout_s limits each job of a sweep. Add -m, even for one job.")
    return Job(config, arguments.typed, folders)


def main(arguments: Arguments) -> int:
    if arguments.multirun:
        return _sweep(arguments)
    job = build_job(arguments)
    print(summary(run_job(job), job.store))
    return 0


def _sweep(arguments: Arguments) -> int:
    from speecheval.execution.sweep import Work, exit_status, outcome_table, sweep

    outcomes = sweep("evaluate", arguments, Work(_run, _fail, _check))
    figures = {
        "WER": lambda row: "" if row["wer"] is None else f"{row['wer']:.2%}",
        "RTFx": lambda row: "" if row["rtfx"] is None else f"{row['rtfx']:,.1f}",
        "run": lambda row: row["run_id"],
    }
    csv_files = dict.fromkeys(outcome.row["csv"] for outcome in outcomes)
    print(outcome_table(outcomes, figures), f"Rows are in {', '.join(csv_files)}")
    return exit_status(outcomes)


def _check(job: Job) -> None:
    job.store.check()


def _run(job: Job) -> dict[str, Any]:
    run = run_job(job)
    return run.row | {"csv": str(job.store.csv), "resumed": run.id != job.run_id}


def _fail(job: Job, status: str, error: str, details: str) -> dict[str, Any]:
    # The job may have stored its run, or its own failure, before its process ended.
    if run := job.store.get(job.run_id):
        job.store.results_csv.add([run.row])
    else:
        run = job.save_failure(status, error, details)
    return run.row | {"csv": str(job.store.csv)}
