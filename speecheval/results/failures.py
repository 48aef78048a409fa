"""Find failed runs, and the earlier successful runs that those failures make outdated.

If settings that used to work now fail, the old result must not be taken for the current one. Every
function takes `runs` oldest first.
"""

from collections.abc import Iterator, Sequence

from speecheval.console import log
from speecheval.errors import SpeechevalError
from speecheval.results.run import Run


def superseded_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """Find the successful runs that are outdated because the latest rerun failed.

    A rerun is a later run with the same settings. Map each outdated run's id to the failed rerun.
    """
    return {run.id: last for run, last in _with_latest(runs) if run.ok and _supersedes(last, run)}


def split_current(chosen: Sequence[Run], runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """Return two lists: the valid runs in `chosen`, and the failed reruns of runs in `chosen`.

    A run is valid if it succeeded, unless the latest rerun with the same settings failed. `runs` is
    the full history of runs.
    """
    superseded = superseded_runs(runs)
    failures = {superseded[run.id].id: superseded[run.id] for run in chosen if run.id in superseded}
    current = [run for run in chosen if run.ok and run.id not in superseded]
    return current, list(failures.values())


def split_named(named: Sequence[Run], runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """Return the valid results among the runs that the user named, and the failures to report.

    `named` are the runs that match the user's label or selector, and `runs` is the full history. A
    failed run is reported if any of these is true:

    - It repeated the settings of a successful run in `named`.
    - It is in `named`, and no run in `named` is valid.
    - It is the newest run in `named` on its test set, and an older one on that set is valid.
    """
    current, failures = split_current(named, runs)
    newest = {
        run.identity.requested_data: run for run in named if run.row["status"] != "unsupported"
    }
    for run in standing_failures(runs):
        if run.row["status"] != "failed" or run not in named or run in failures:
            continue
        data = run.identity.requested_data
        has_result = any(each.identity.requested_data == data for each in current)
        if not current or (has_result and newest[data] is run):
            failures.append(run)
        elif has_result:
            log.warning("%s", describe_failed(run))
    return current, failures


def would_supersede(failure: Run, runs: Sequence[Run]) -> bool:
    """Tell whether a new failed run would make an earlier run in `runs` outdated.

    A failure makes a run outdated if the two have the same settings or the same label.
    """
    label = failure.row["label"]
    is_label_taken = bool(label) and any(run.row["label"] == label for run in runs)
    if is_label_taken and failure.row["status"] == "failed":
        return True
    return any(last is failure for last in superseded_runs([*runs, failure]).values())


def standing_failures(runs: Sequence[Run]) -> list[Run]:
    """Return the failed and unsupported runs whose settings have not been tried again since."""
    return [run for run, last in _with_latest(runs) if last is run and not run.ok]


def describe_failed(run: Run) -> str:
    row = run.row
    overrides = f" ({row['overrides']})" if row["overrides"] else ""
    outcome = "failed" if row["status"] == "failed" else "cannot run here"
    return f"{run.id}{overrides} {outcome}: {row['error']}"


def no_fallback(name: str, failure: Run) -> SpeechevalError:
    return SpeechevalError(
        f"The newest run of {name} has no result, and an older run is never used in its place. "
        f"{describe_failed(failure)}\nRun it again, "
        "remove it with runs delete=, or name an older run by its id."
    )


def _supersedes(later: Run, result: Run) -> bool:
    if later.row["status"] == "unsupported":
        # That one machine cannot run a request says nothing about a result from another machine.
        return later.record["machine"]["host"] == result.record["machine"]["host"]
    return not later.ok


def _with_latest(runs: Sequence[Run]) -> Iterator[tuple[Run, Run]]:
    """Pair each run with the latest run of the same settings. Yield nothing if no run failed."""
    if all(run.ok for run in runs):
        return
    latest = {key: index for index, run in enumerate(runs) for key in run.identity.requests}
    for run in runs:
        yield run, runs[max(latest[key] for key in run.identity.requests)]
