"""Write the report for an output folder, after choosing its runs and its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from speecheval.compare.criteria import Criteria
from speecheval.compare.grid import build_grid, given_name, latest_in_each_cell
from speecheval.compare.rescoring import Rescorer, Rescoring
from speecheval.compare.speedup import Retimer
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.report.building import build_study
from speecheval.report.files import Contents, write_report
from speecheval.report.study import Study
from speecheval.results.failures import describe_failed, unusable
from speecheval.results.formatting import joined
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
    *,
    criteria: Criteria,
    rescoring: Rescoring,
    retimer: Retimer | None,
    bench: Sequence[Mapping[str, Any]],
    contents: Contents,
) -> dict[str, str | bytes]:
    """Write the `report` folder and return its files. `bench` is the table of benchmarks."""
    history = store.history(request.select)
    if history.attempts:
        _restore_csv(store)
    newest = [
        run if run.is_whole() else unusable(run, "damaged", "Its files cannot be read.")
        for run in history.newest()
    ]
    current = [run for run in newest if run.ok]
    not_run = [run for run in newest if not run.ok]
    failures = [
        run for run in not_run if run.row["status"] != "unsupported" or history.hides_result(run)
    ]
    if not (current or bench):
        raise RequestError(
            f"There is no ok run under {store.dir / 'runs'}. Run an evaluation, or set output.dir."
            + "".join(f"\n{describe_failed(run)}" for run in failures)
        )
    if not current and (keys := contents.given_keys()):
        raise RequestError(
            f"There is no ok run under {store.dir / 'runs'}, and benchmarks cannot use "
            f"{' or '.join(keys)}. Run an evaluation, or report on the benchmarks without that."
        )
    store.refuse_unknown_attempts(after=current)
    runs = latest_in_each_cell(current)
    rescorer = Rescorer(rescoring, runs)
    # Runs that differed only in their normaliser are repeats of one job once they are rescored.
    runs = latest_in_each_cell([rescorer.rescore(run) for run in runs])
    listed = {run.id for run in (*runs, *not_run)}
    if repeated := [run.id for run in history.attempts if run.ok and run.id not in listed]:
        log.info("Runs left out because the same job ran again: %s", joined(repeated))
    baseline = _find_baseline(store, request.baseline, runs) if request.baseline else None
    study = None
    if runs:
        study = build_study(
            runs, baseline and rescorer.rescore(baseline), criteria, retimer=retimer
        )
        study = _with_gaps(replace(study, failures=failures), runs, not_run)
    if not_run:
        log.info("Jobs without a result, which the page lists: %d", len(not_run))
    folder = store.dir / "report"
    try:
        return write_report(folder, study, bench=bench, not_run=not_run, contents=contents)
    except OSError as error:
        raise RequestError(f"Cannot write {folder}: {error.strerror}.") from error


def _restore_csv(store: Store) -> None:
    try:
        if restored := store.restore_csv():
            log.info("Rows added to %s from run folders: %d", store.csv, restored)
    except RequestError as error:
        log.warning("%s", error)  # The report itself needs only the run folders.


def _find_baseline(store: Store, name: str, shown: Sequence[Run]) -> Run:
    """Return the run that the user's `baseline=` argument names.

    If `name` matches runs of the same model and settings on several test sets, return the first.
    """
    systems = build_grid(shown).systems
    if name.endswith(")"):  # A numbered name, such as `tiny (2)`, is not a selector.
        for run in shown:
            if systems[run.id] == name:
                return run
    selected = [run for run in store.find_all(name) if run.id in systems]
    is_one_system = len({systems[run.id] for run in selected}) == 1
    baseline = selected[0] if is_one_system else store.find(name)
    baseline.require_ok()
    return baseline


def _with_gaps(study: Study, runs: Sequence[Run], not_run: Sequence[Run]) -> Study:
    """Add any test set or model with only failed runs to the study, so that tables show the gap.

    `not_run` holds the failed runs. Those without a `data.test_set` name are ignored.
    """
    failed = [run for run in not_run if given_name(run)]
    sets = {run.row["test_set"] for run in runs}
    paths = {setting(run, key) for run in runs for key in ("model_path", "model.path")}
    names = model_names([*runs, *failed])
    failed_sets = [str(run.row["test_set"]) for run in failed if run.row["test_set"] not in sets]
    failed_models = [names[run.id] for run in failed if run.row["model_path"] not in paths]
    return replace(
        study,
        failed_sets=list(dict.fromkeys(failed_sets)),
        failed_models=list(dict.fromkeys(failed_models)),
    )
