"""`bench`: time one network, once or in a sweep."""

from typing import Any

from speecheval.bench.job import check, fail, open_bench_store, run
from speecheval.bench.summary import figure, summary
from speecheval.cli.summary import outcome_table
from speecheval.config.arguments import Arguments
from speecheval.config.job import build_job, storing_failure
from speecheval.io.files import to_json
from speecheval.results.caveats import speed_mark


def main(arguments: Arguments) -> int:
    if arguments.multirun:
        return _sweep(arguments)
    job = build_job("bench", arguments)
    check(job)
    with storing_failure(lambda *failure: fail(job, *failure)["folder"]):
        result = run(job)
    as_json = result.pop("format") == "json"
    print(to_json(result).rstrip() if as_json else summary(result, open_bench_store(job).csv))
    return int(result["within_tolerance"] is False)


def _sweep(arguments: Arguments) -> int:
    from speecheval.execution.sweep import Work, exit_status, sweep

    outcomes = sweep("bench", arguments, Work(run=run, fail=fail, check=check))
    rows = [outcome.row for outcome in outcomes]
    if "json" in {row.pop("format") for row in rows}:
        print(to_json({"runs": rows}), end="")
    else:
        shown = {"first ms": "first_ms", "p50 ms": "p50_ms", "p99 ms": "p99_ms", "RTF": "rtf"}
        shown |= {"peak MB": "peak_rss_mb", "drift": "drift_verdict", "memory": "memory_verdict"}
        shown |= {"speed-up": "speedup", "agrees": "within_tolerance"}
        cells = {
            heading: lambda row, column=column: (
                _cell(row[column]) + speed_mark(row) * (column == "p50_ms")
            )
            for heading, column in shown.items()
            if any(row[column] not in (None, "too short") for row in rows)
        }
        print(outcome_table(outcomes, cells))
    return exit_status(outcomes) or int(any(row["within_tolerance"] is False for row in rows))


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return figure(value) if isinstance(value, float) else value or ""
