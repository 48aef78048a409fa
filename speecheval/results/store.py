"""An output folder: a folder for each run, which is the source of truth, and results.csv."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from shutil import rmtree
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.results.caveats import ran_elsewhere
from speecheval.results.failures import describe_failed, no_fallback, split_named, standing_failures
from speecheval.results.folders import FolderStore
from speecheval.results.identity import job_identity
from speecheval.results.journals import Journals
from speecheval.results.run import DamagedRunError, Run
from speecheval.results.schema import COLUMNS, SCHEMA_VERSION
from speecheval.results.selectors import select_runs


def new_id(prefix: str = "r") -> str:
    """Return an id that sorts by time, and begins with a letter so that it stays a string."""
    return f"{prefix}{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def complete(record: Mapping[str, Any]) -> dict[str, Any]:
    """Give a new record every column, and this release's schema."""
    row = dict.fromkeys(COLUMNS) | record["row"] | {"schema_version": SCHEMA_VERSION}
    return {**record, "row": row | {"ran_elsewhere": ran_elsewhere(row)}}


class Store(FolderStore):
    subfolder, record_name, columns = "runs", "run.json", COLUMNS

    @property
    def journals(self) -> Journals:
        return Journals(self.dir / "journals")

    def save(self, record: Mapping[str, Any], files: Mapping[str, str | bytes]) -> Run:
        record = complete(record)
        return Run(self.write(record, files), record)

    def listing(self) -> list[dict[str, Any]]:
        """Return the row of every run, with those that have only a journal, oldest first."""
        rows = {run.id: dict(run.row) for run in self.runs()}
        for each in self.journals.unfinished():
            status = "running" if each.running else "interrupted"
            row = dict.fromkeys(COLUMNS) | each.row | {"status": status}
            rows.setdefault(each.row["run_id"], row)["journalled_batches"] = each.batches
        for record in self.journals.abandoned():
            row = dict.fromkeys(COLUMNS) | record["row"] | {"status": "interrupted"}
            rows.setdefault(record["row"]["run_id"], row)
        return sorted(rows.values(), key=lambda row: row["started_at"] or "")

    def delete(self, run_ids: Sequence[str]) -> None:
        """Remove runs with their rows and journals, or none if any is unknown or still running."""
        unfinished = {each.row["run_id"]: each.running for each in self.journals.unfinished()}
        unfinished |= {record["row"]["run_id"]: False for record in self.journals.abandoned()}
        folders = {folder.name for folder in self.dir.glob("runs/[!.]*/")}
        known = {*folders, *unfinished, *self.results_csv.ids()}
        for name in run_ids:
            if name not in known:
                raise RequestError(
                    f"There is no run {name!r} under {self.dir}. Give an id that `runs` lists."
                )
            if unfinished.get(name):
                raise RequestError(f"{name} is still running. Stop it first.")
        # The rows go first: if this is cut short, `report` gives a folder its row back.
        self.results_csv.remove(run_ids)
        for name in run_ids:
            if name in folders:
                rmtree(self.folder(name).rename(self.folder(f".{name}.deleted")))
            if name in unfinished:
                self.journals.remove(name)

    def runs(self) -> list[Run]:
        """Return every run, oldest first. A damaged one is named and left out."""
        runs = []
        for folder in self.dir.glob("runs/[!.]*/"):
            try:
                runs.append(Run.open(folder))
            except DamagedRunError as error:
                if folder not in self._reported:
                    log.warning("%s is left out. %s", folder.name, error)
                self._reported.add(folder)
        distinct = {run.id: run for run in runs}.values()
        return sorted(distinct, key=lambda run: (run.row["started_at"], run.id))

    @cached_property
    def _reported(self) -> set[Path]:
        return set()

    def rows(self) -> list[dict[str, Any]]:
        return [run.row for run in self.runs()]

    def attempts(self) -> list[Run]:
        """As `runs`, with each job that was killed as a failure."""
        runs = {record["row"]["run_id"]: Run(None, record) for record in self.journals.abandoned()}
        runs |= {run.id: run for run in self.runs()}
        return sorted(runs.values(), key=lambda run: (run.row["started_at"], run.id))

    def forget_attempts(self, done: Run) -> None:
        """Forget the killed jobs that `done` has made up for, be it an earlier run."""
        for record in self.journals.abandoned():
            if not standing_failures([Run(None, record), done]):
                self.journals.forget(record["row"]["run_id"])

    def get(self, run_id: str) -> Run | None:
        folder = self.dir / "runs" / run_id
        return Run.open(folder) if (folder / "run.json").is_file() else None

    def find(self, name: str) -> Run:
        """Find a run by id, folder or label, or by a selector such as `runtime:onnx`.

        Where a selector fits several runs of the same settings, it takes the latest.
        """
        found = self.find_all(name)
        if len(found) > 1:
            listing = "".join(f"\n  {run.id}  {run.row['overrides'] or ''}" for run in found)
            raise RequestError(f"{name} fits several runs. Add to it, or give an id:{listing}")
        return found[0]

    def find_all(self, name: str) -> list[Run]:
        """As `find`, where a selector may fit runs of several settings."""
        found, failures = self.find_with_failures(name)
        if failures:
            raise no_fallback(name, failures[-1])
        return found

    def find_with_failures(self, name: str) -> tuple[list[Run], list[Run]]:
        """Return the results that a name stands for, and the failures that outdate others."""
        if run := self.get(name):
            return [run], []
        if ((folder := Path(os.path.expanduser(name))) / "run.json").is_file():
            return [Run.open(folder)], []
        runs = self.attempts()
        named = [run for run in runs if run.row["label"] == name] or select_runs(runs, name)
        current, failures = split_named(named, runs)
        if not (current or failures):
            if named:
                raise RequestError(f"No ok run fits {name}. {describe_failed(named[-1])}")
            if not re.search("[:=]", name):
                raise RequestError(
                    f"There is no run {name} under {self.dir / 'runs'}, and no such file. Give a "
                    f"run_id from {self.csv}, or a selector such as runtime:torch."
                )
            raise self._nothing_fits(name)
        return latest_of_each(current), failures

    def select(self, selector: str) -> list[Run]:
        """Return the runs that fit a selector, the failed ones too."""
        if not (runs := select_runs(self.attempts(), selector)):
            raise self._nothing_fits(selector)
        return runs

    def _nothing_fits(self, selector: str) -> RequestError:
        return RequestError(f"No ok run under {self.dir / 'runs'} fits {selector}.")

    def restore_csv(self) -> int:
        """Give every run folder its row, and return how many had none."""
        return self.results_csv.add(self.rows())


def latest_of_each(runs: Iterable[Run]) -> list[Run]:
    """Of runs that repeat the same job, keep the last."""
    return list({job_identity(run.record): run for run in runs}.values())
