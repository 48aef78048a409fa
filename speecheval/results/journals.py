"""Find, list and remove journals: the files in which unfinished runs save each batch's result."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Any

from filelock import FileLock, Timeout

from speecheval.io.files import naming_full_disk, write_atomically
from speecheval.results.migrations import migrate
from speecheval.results.schema import RunRecord
from speecheval.results.secrets import mask_record


@dataclass(frozen=True)
class Unfinished:
    """A run that is in progress or was interrupted. `row` has the columns known at its start."""

    row: dict[str, Any]
    batches: int
    running: bool


@dataclass(frozen=True)
class Journals:
    """The `journals` folder, with a journal file for each shard of each unfinished run.

    Each job in progress also has a marker file here. A leftover marker shows that a job was killed.
    """

    dir: Path

    def path(self, run_id: str, shard: int) -> Path:
        return self.dir / f"{run_id}.{shard}.jsonl"

    @contextmanager
    def started(self, record: Mapping[str, Any]) -> Iterator[None]:
        """Write `record` to a marker file, and delete the file when the block ends.

        If the process is killed, the file remains, so that the job can be reported as failed.
        """
        marker = self.dir / f"{record['row']['run_id']}.started"
        with naming_full_disk(self.dir):
            self.dir.mkdir(parents=True, exist_ok=True)
        with journal_lock(marker):
            write_atomically(marker, json.dumps(record, default=str))
            try:
                yield
            finally:
                self.forget(marker.stem)

    def abandoned(self) -> list[RunRecord]:
        """Return the run records from the marker files that killed jobs left behind."""
        records = (read_header(each) for each in self.dir.glob("*.started") if not _in_use(each))
        return [migrate(record) for record in records if record]

    def forget(self, run_id: str) -> None:
        for suffix in ("started", "lock"):
            (self.dir / f"{run_id}.{suffix}").unlink(missing_ok=True)

    def unfinished(self) -> list[Unfinished]:
        files = defaultdict(list)
        for file in sorted(self.dir.glob("*.jsonl")):
            files[file.name.partition(".")[0]].append(file)
        return [
            Unfinished(
                row=_masked_row(read_header(shards[0])) | {"run_id": run_id},
                batches=sum(file.read_bytes().count(b"\n") - 1 for file in shards),
                running=any(map(_in_use, shards)),
            )
            for run_id, shards in files.items()
        ]

    def remove(self, run_id: str) -> None:
        for entry in self.dir.glob(f"{run_id}.*"):
            if entry.is_dir():
                rmtree(entry)
            else:
                entry.unlink(missing_ok=True)


def journal_lock(journal: Path) -> FileLock:
    return FileLock(journal.with_suffix(".lock"))


def read_header(journal: Path) -> dict[str, Any]:
    """Parse a journal's first line as JSON. Return an empty dict if the file is gone or damaged."""
    try:
        with journal.open("rb") as stream:
            return dict(json.loads(stream.readline()))
    except (OSError, ValueError, TypeError):
        return {}


def _masked_row(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return the run's columns from a journal's header, with secrets masked.

    Earlier releases wrote the overrides to the header unmasked.
    """
    return mask_record({"row": header.get("row", {}), "config": {}})["row"]


def _in_use(journal: Path) -> bool:
    try:
        with journal_lock(journal).acquire(timeout=0):
            return False
    except Timeout:
        return True
