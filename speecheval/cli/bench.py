"""The `bench` command: time one neural network, with one config or in a sweep."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from speecheval.bench.job import check, fail, run
from speecheval.bench.spec import BenchSpec
from speecheval.bench.summary import summary
from speecheval.cli.summary import outcome_table
from speecheval.config.arguments import Arguments
from speecheval.config.failure import storing_failure
from speecheval.io.files import to_json
from speecheval.results.caveats import speed_mark
from speecheval.results.formatting import three_digits

# The columns of a sweep's table, by heading. One that is empty in every row is left out.
_SWEEP_COLUMNS = {
    "first ms": "first_ms",
    "p50 ms": "p50_ms",
    "p99 ms": "p99_ms",
    "RTF": "rtf",
    "peak MB": "peak_rss_mb",
    "drift": "drift_verdict",
    "memory": "memory_verdict",
    "speed-up": "speedup",
    "agrees": "within_tolerance",
}


def main(arguments: Arguments) -> int:
    if arguments.multirun:
        return _sweep(arguments)
    job = BenchSpec.compose(arguments)
    check(job)
    with storing_failure(lambda *failure: fail(job, *failure)["folder"]):
        result = run(job)
    _, csv = job.output.paths()
    del result["format"]
    print(to_json(result).rstrip() if job.format == "json" else summary(result, csv))
    return int(result["within_tolerance"] is False)


def _sweep(arguments: Arguments) -> int:
    from speecheval.execution.sweep import Work, exit_status, sweep

    outcomes = sweep(BenchSpec, arguments, Work(run=run, fail=fail, check=check))
    rows = [dict(outcome.row) for outcome in outcomes]
    formats = {row.pop("format") for row in rows}
    if "json" in formats:
        print(to_json({"runs": rows}), end="")
    else:
        cells = {
            heading: partial(_cell, column)
            for heading, column in _SWEEP_COLUMNS.items()
            if any(row[column] not in (None, "too short") for row in rows)
        }
        print(outcome_table(outcomes, cells))
    return exit_status(outcomes) or int(any(row["within_tolerance"] is False for row in rows))


def _cell(column: str, row: Mapping[str, Any]) -> str:
    value = row[column]
    if isinstance(value, bool):
        return "yes" if value else "NO"
    if column == "p50_ms":
        return three_digits(value) + speed_mark(row)
    if column == "speedup" and row["speedup_contended"]:
        return f"{three_digits(value)} (busy)"
    return three_digits(value) if isinstance(value, float) else value or ""
