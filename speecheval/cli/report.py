"""`report`: tables, plots and a page, from the run folders."""

from collections.abc import Sequence
from dataclasses import dataclass

from speecheval.cli.compare import Margin
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import checked, open_store
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.report.files import without_result, write_report
from speecheval.report.study import build_study
from speecheval.results.store import Run, Store, latest_of_each


@dataclass(frozen=True)
class _Request:
    baseline: str | None = None
    select: str | None = None
    margin: Margin = 0.002


def main(arguments: Arguments) -> int:
    from speecheval.bench.table import bench_table

    config = load_config("report", arguments)
    request, store = checked(_Request, config), open_store(config)
    stored, bench = store.runs(), bench_table(store.dir)
    if stored and (restored := store.restore_csv()):
        log.info("Rows added to %s from run folders: %d", store.csv, restored)
    chosen = store.select(request.select) if request.select else [run for run in stored if run.ok]
    if not (chosen or bench):
        raise RequestError(
            f"There is no ok run under {store.dir / 'runs'}. Run an evaluation, or set output.dir."
        )
    runs = latest_of_each(chosen)
    if repeated := len(chosen) - len(runs):
        log.info("Runs left out for a later one of the same job: %d", repeated)
    baseline = _baseline(store, request.baseline, runs) if request.baseline else None
    study = build_study(runs, baseline, request.margin) if runs else None
    not_run = [] if request.select else without_result(stored)
    if not_run:
        log.info("Jobs without a result, which the page lists: %d", len(not_run))
    folder = store.dir / "report"
    try:
        files = write_report(folder, study, bench, not_run)
    except OSError as error:
        raise RequestError(f"Cannot write {folder}: {error.strerror}.") from error
    tables = [str(files[name]) for name in ("table.md", "bench.md") if name in files]
    print("\n".join([*tables, f"Open {folder / 'index.html'}"]))
    return 0


def _baseline(store: Store, name: str, shown: Sequence[Run]) -> Run:
    """A selector that fits several runs is enough where only one of them is in the report."""
    ids = {run.id for run in shown}
    found = [run for run in store.find_all(name) if run.id in ids]
    baseline = found[0] if len(found) == 1 else store.find(name)
    baseline.require_ok()
    return baseline
