"""What evaluations and benchmarks share: a folder for each, and a CSV with a row for each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from speecheval.errors import RequestError
from speecheval.io.files import new_folder, to_json, write_atomically
from speecheval.results.csv_file import ResultsCsv


@dataclass(frozen=True)
class FolderStore:
    """The folders are the source of truth. The second of `columns` is a folder's name."""

    dir: Path
    csv: Path

    subfolder: ClassVar[str]
    record_name: ClassVar[str]
    columns: ClassVar[Sequence[str]]

    @property
    def results_csv(self) -> ResultsCsv:
        return ResultsCsv(self.csv, self.columns, self.rows)

    def rows(self) -> Iterable[Mapping[str, Any]]:
        """Return the row of every folder, oldest first."""
        raise NotImplementedError

    def folder(self, name: str) -> Path:
        return self.dir / self.subfolder / name

    def check(self) -> None:
        """Refuse, before any work is done, a place that could not take the result."""
        self.results_csv.check()
        try:
            (self.dir / self.subfolder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise RequestError(
                f"Cannot write to output.dir={self.dir}: {error.strerror}."
            ) from error

    def write(self, record: Mapping[str, Any], files: Mapping[str, str | bytes]) -> Path:
        """Write a folder in one step, and then its row."""
        folder = self.folder(record["row"][self.columns[1]])
        with new_folder(folder) as draft:
            for name, content in {**files, self.record_name: to_json(record)}.items():
                write_atomically(draft / name, content)
        self.results_csv.add([record["row"]])
        return folder
