"""The evaluations in an output folder: save, list, find and delete them."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from shutil import rmtree
from typing import Any, cast

from speecheval.errors import RequestError
from speecheval.io.csv_text import without_noise
from speecheval.results.caveats import ran_elsewhere
from speecheval.results.failures import describe_failed, no_fallback, split_named, standing_failures
from speecheval.results.folders import FolderStore
from speecheval.results.journals import Journals
from speecheval.results.run import Run
from speecheval.results.schema import COLUMNS, SCHEMA_VERSION, Row, RunRecord
from speecheval.results.selectors import select_runs


def new_id(prefix: str = "r") -> str:
    """Return an id that sorts by time. It starts with a letter, so YAML reads it as a string."""
    return f"{prefix}{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def complete(record: Mapping[str, Any]) -> RunRecord:
    """Return a new run's record as it is stored, with every column and the schema version."""
    completed = Store.complete(record)
    row = completed["row"]
    row["ran_elsewhere"] = ran_elsewhere(row)
    if row["status"] == "ok" and row["decoder"] is None:
        row["decoding"] = None  # The model was a function, so no configured decoding ran.
    if "passes_s" in completed:
        completed["passes_s"] = [without_noise(seconds) for seconds in completed["passes_s"]]
    return cast(RunRecord, completed)


class Store(FolderStore):
    """The `runs` folder, results.csv and the resume journals in an output folder."""

    subfolder = "runs"
    record_name = "run.json"
    columns = COLUMNS
    id_column = "run_id"
    schema_version = SCHEMA_VERSION

    @property
    def journals(self) -> Journals:
        return Journals(self.dir / "journals")

    def save(self, record: Mapping[str, Any], files: Mapping[str, str | bytes]) -> Run:
        completed = complete(record)
        return Run(self.write(completed, files), completed)

    def runs(self) -> list[Run]:
        """Return every run, oldest first. A damaged run is left out, with a warning."""
        return _oldest_first(self._read_each(Run.open))

    def rows(self) -> list[Row]:
        return [run.row for run in self.runs()]

    def attempts(self) -> list[Run]:
        """Return every stored run and killed job, oldest first. A killed job is a failed `Run`."""
        return _oldest_first([*self._killed_jobs(), *self.runs()])

    def listing(self) -> list[dict[str, Any]]:
        """Return the rows for `speecheval runs`, oldest first. Unfinished runs are included."""
        rows: dict[str, dict[str, Any]] = {run.id: dict(run.row) for run in self.runs()}
        for journal in self.journals.unfinished():
            status = "running" if journal.running else "interrupted"
            row = {**dict.fromkeys(COLUMNS), **journal.row, "status": status}
            rows.setdefault(journal.row["run_id"], row)["journalled_batches"] = journal.batches
        for killed in self._killed_jobs():
            rows.setdefault(killed.id, {**killed.row, "status": "interrupted"})
        return sorted(rows.values(), key=lambda row: row["started_at"] or "")

    def delete(self, run_ids: Sequence[str]) -> None:
        """Delete the runs' folders, CSV rows and resume journals.

        If any id is unknown or still running, raise an error and delete nothing.
        """
        journals = self.journals.unfinished()
        killed = {run.id for run in self._killed_jobs()}
        unfinished = killed | {journal.row["run_id"] for journal in journals}
        running = {journal.row["run_id"] for journal in journals if journal.running} - killed
        stored = {folder.name for folder in self.folders()}
        known = stored | unfinished | self.results_csv.ids()
        for run_id in run_ids:
            if run_id not in known:
                raise RequestError(
                    f"There is no run {run_id!r} under {self.dir}. Give an id that `runs` lists."
                )
            if run_id in running:
                raise RequestError(f"{run_id} is still running. Stop it first.")
        # Rows are removed first. If the deletion is interrupted, `report` restores the row of any
        # folder that remains.
        self.results_csv.remove(run_ids)
        for run_id in run_ids:
            if run_id in stored:
                rmtree(self.folder(run_id).rename(self.folder(f".{run_id}.deleted")))
            if run_id in unfinished:
                self.journals.remove(run_id)

    def forget_attempts(self, done: Run) -> None:
        """Forget the killed jobs that had the same settings as `done`, a run that has finished."""
        for killed in self._killed_jobs():
            if not standing_failures([killed, done]):
                self.journals.forget(killed.id)

    def get(self, run_id: str) -> Run | None:
        folder = self.folder(run_id)
        return Run.open(folder) if (folder / self.record_name).is_file() else None

    def find(self, name: str) -> Run:
        """Find one run by its id, folder or label, or by a selector such as `runtime:onnx`.

        If the matching runs are all repeats of one evaluation, return the latest.
        """
        runs = self.find_all(name)
        if len(runs) > 1:
            listing = "".join(f"\n  {run.id}  {run.row['overrides'] or ''}" for run in runs)
            raise RequestError(
                f"{name} fits several runs. Narrow the selector, or give a run id:{listing}"
            )
        return runs[0]

    def find_all(self, name: str) -> list[Run]:
        """Return the latest run of each job that matches `name`: an id, folder, label or selector.

        Raise an error if any of those latest runs failed.
        """
        runs, failures = self.find_with_failures(name)
        if failures:
            raise no_fallback(name, failures[-1])
        return runs

    def find_with_failures(self, name: str) -> tuple[list[Run], list[Run]]:
        """Return the latest run of each job that `name` matches, as (successful, failed) runs."""
        if run := self.get(name):
            return [run], []
        folder = Path(os.path.expanduser(name))
        if (folder / self.record_name).is_file():
            return [Run.open(folder)], []
        runs = self.attempts()
        named = [run for run in runs if run.row["label"] == name] or select_runs(runs, name)
        current, failures = split_named(named, runs)
        if current or failures:
            latest_by_job = {run.identity.job: run for run in current}
            return list(latest_by_job.values()), failures
        if named:
            raise RequestError(f"No ok run fits {name}. {describe_failed(named[-1])}")
        if re.search("[:=]", name):
            raise self._nothing_fits(name)
        raise RequestError(
            f"There is no run {name} under {self.dir / 'runs'}, and no such file. Give a "
            f"run_id from {self.csv}, or a selector such as runtime:torch."
        )

    def select(self, selector: str) -> list[Run]:
        """Return all the runs that fit a selector, including those that failed."""
        runs = select_runs(self.attempts(), selector)
        if not runs:
            raise self._nothing_fits(selector)
        return runs

    def restore_csv(self) -> int:
        """Add to results.csv the stored runs that it lacks, and return how many were added."""
        return self.results_csv.add(self.rows())

    def _killed_jobs(self) -> list[Run]:
        return [Run(None, record) for record in self.journals.abandoned()]

    def _nothing_fits(self, selector: str) -> RequestError:
        return RequestError(f"No ok run under {self.dir / 'runs'} fits {selector}.")


def _oldest_first(runs: Iterable[Run]) -> list[Run]:
    """Sort runs by start time. Of several runs with one id, only the last in `runs` is kept."""
    by_id = {run.id: run for run in runs}
    return sorted(by_id.values(), key=lambda run: (run.row["started_at"], run.id))
