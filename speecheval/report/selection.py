"""From an output folder to its report: which runs go in, and beside which baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from speecheval.compare.criteria import Criteria
from speecheval.compare.speedup import Retimer
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.report.files import Contents, write_report
from speecheval.report.grid import build_grid, latest_in_each_cell
from speecheval.report.study import build_study
from speecheval.results.failures import describe_failed, split_current, standing_failures
from speecheval.results.names import model_names
from speecheval.results.run import Run
from speecheval.results.selectors import setting
from speecheval.results.store import Store


@dataclass(frozen=True)
class ReportRequest:
    baseline: str | None = None
    select: str | None = None


def make_report(
    store: Store,
    request: ReportRequest,
    criteria: Criteria,
    retimer: Retimer | None,
    bench: Sequence[Mapping[str, Any]],
    contents: Contents,
) -> dict[str, str | bytes]:
    """Write the folder `report`, and return its files. `bench` is the benchmarks' table."""
    stored = store.attempts()
    try:
        if stored and (restored := store.restore_csv()):
            log.info("Rows added to %s from run folders: %d", store.csv, restored)
    except RequestError as error:
        log.warning("%s", error)  # The report needs only the run folders.
    selected = store.select(request.select) if request.select else stored
    chosen, superseding = split_current(selected, stored)
    chosen = [run for run in chosen if run.is_whole()]
    ids = {run.id for run in (*selected, *superseding)}
    not_run = [run for run in standing_failures(stored) if run.id in ids]
    failures = [run for run in not_run if run.row["status"] == "failed" or run in superseding]
    if not (chosen or bench):
        raise RequestError(
            f"There is no ok run under {store.dir / 'runs'}. Run an evaluation, or set output.dir."
            + "".join(f"\n{describe_failed(run)}" for run in failures)
        )
    runs = latest_in_each_cell(chosen)
    if repeated := len(chosen) - len(runs):
        log.info("Runs left out for a later one of the same job: %d", repeated)
    baseline = _baseline(store, request.baseline, runs) if request.baseline else None
    study = None
    if runs:
        study = build_study(runs, baseline, criteria, retimer)
        study = replace(study, failures=failures, **_gaps(runs, not_run))
    if not_run:
        log.info("Jobs without a result, which the page lists: %d", len(not_run))
    folder = store.dir / "report"
    try:
        return write_report(folder, study, bench, not_run, contents)
    except OSError as error:
        raise RequestError(f"Cannot write {folder}: {error.strerror}.") from error


def _baseline(store: Store, name: str, shown: Sequence[Run]) -> Run:
    """A selector that fits several runs is enough where those in the report are of one system."""
    systems = build_grid(shown).systems
    if named := [run for run in shown if systems[run.id] == name and name.endswith(")")]:
        return named[0]  # No selector knows the number that tells namesakes apart.
    found = [run for run in store.find_all(name) if run.id in systems]
    is_one = len({systems.get(run.id) for run in found}) == 1
    baseline = found[0] if is_one else store.find(name)
    baseline.require_ok()
    return baseline


def _gaps(runs: Sequence[Run], not_run: Sequence[Run]) -> dict[str, Any]:
    """Find the named test sets, and the models on such sets, that have no result at all."""
    failed = [run for run in not_run if setting(run, "data.test_set")]
    sets, models = ({run.row[key] for run in runs} for key in ("test_set", "model_path"))
    models |= {setting(run, "model.path") for run in runs}
    names = model_names([*runs, *failed])
    unrun = (str(run.row["test_set"]) for run in failed if run.row["test_set"] not in sets)
    absent = (names[run.id] for run in failed if run.row["model_path"] not in models)
    return {"unrun": list(dict.fromkeys(unrun)), "absent": list(dict.fromkeys(absent))}
