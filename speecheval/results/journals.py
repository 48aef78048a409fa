"""The journals of runs that have not finished: where they lie, and whose they are."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Any

from filelock import FileLock, Timeout


@dataclass(frozen=True)
class Unfinished:
    """`row` has the columns that were known when the run began."""

    row: dict[str, Any]
    batches: int
    running: bool


@dataclass(frozen=True)
class Journals:
    dir: Path

    def path(self, run_id: str, shard: int) -> Path:
        return self.dir / f"{run_id}.{shard}.jsonl"

    def unfinished(self) -> list[Unfinished]:
        files = defaultdict(list)
        for file in sorted(self.dir.glob("*.jsonl")):
            files[file.name.partition(".")[0]].append(file)
        return [
            Unfinished(
                read_header(own[0]).get("row", {}) | {"run_id": run_id},
                sum(file.read_bytes().count(b"\n") - 1 for file in own),
                any(map(_in_use, own)),
            )
            for run_id, own in files.items()
        ]

    def remove(self, run_id: str) -> None:
        for entry in self.dir.glob(f"{run_id}.*"):
            rmtree(entry) if entry.is_dir() else entry.unlink(missing_ok=True)


def journal_lock(journal: Path) -> FileLock:
    return FileLock(journal.with_suffix(".lock"))


def read_header(journal: Path) -> dict[str, Any]:
    """Return nothing for a journal that is gone, or whose header is damaged."""
    try:
        with journal.open("rb") as stream:
            return dict(json.loads(stream.readline()))
    except (OSError, ValueError, TypeError):
        return {}


def _in_use(journal: Path) -> bool:
    try:
        with journal_lock(journal).acquire(timeout=0):
            return False
    except Timeout:
        return True
