"""A data set of the Hugging Face hub, or local Parquet or audio-folder data."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speecheval.console import quiet_libraries
from speecheval.corpus.readers.hf_table import read_table
from speecheval.corpus.utterance import Entry, existing
from speecheval.errors import RequestError, first_line, import_extra
from speecheval.io.cache import cached_folder
from speecheval.io.columns import Columns

# Raise this whenever a change here changes the table that is kept of a hub's split.
_FETCH_VERSION = 2


@dataclass
class HfDataset:
    """With no `split`, it takes the only one or else `test`, and then holds the one it took."""

    path: str
    split: str | None = None
    subset: str | None = None
    revision: str | None = None
    limit: int | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)
    group_by: str | None = None

    def read(self) -> Sequence[Entry]:
        datasets = import_extra("datasets", "datasets", "data=hf")
        try:
            with quiet_libraries():
                table = self._load(datasets)
        except RequestError:
            raise
        except Exception as error:  # datasets passes on the errors of every format and transport.
            raise RequestError(
                f"datasets cannot load {self.path}: {first_line(error.__cause__ or error)}"
            ) from error
        local = Path(self.path).expanduser()
        folder = local if local.is_dir() else local.parent
        columns = Columns(self.columns, "data.columns", kept=self.group_by)
        return read_table(
            datasets, table, name=self.path, folder=folder, columns=columns, limit=self.limit
        )

    def _load(self, datasets: Any) -> Any:
        local = Path(self.path).expanduser()
        if not local.exists():
            local = self._downloaded(datasets)
        if any((local / name).is_file() for name in ("state.json", "dataset_dict.json")):
            saved = datasets.load_from_disk(str(local))
            return saved[self._choose(list(saved))] if isinstance(saved, dict) else saved
        if local.is_file():
            return datasets.Dataset.from_parquet(str(local))
        return self._build(datasets, str(local))

    def _downloaded(self, datasets: Any) -> Path:
        """Keep a hub's split in the cache, so that a later run does not ask the hub."""
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.path) or self.path.endswith(".parquet"):
            existing(self.path)

        def fetch(draft: Path) -> None:
            table = self._build(datasets, self.path)
            datasets.DatasetDict({self.split: table}).save_to_disk(str(draft))

        key = ["hf", self.path, self.subset, self.split, self.revision, _FETCH_VERSION]
        return cached_folder("corpora", key, fetch)

    def _build(self, datasets: Any, path: str) -> Any:
        where = {"path": path, "name": self.subset, "revision": self.revision}
        files = datasets.load_dataset_builder(**where).config.data_files
        split = self._choose([str(name) for name in files])
        has_csv = any(str(file).endswith("/metadata.csv") for file in files[split])
        # Naming the files keeps datasets from fetching the other splits. The option changes nothing
        # but the key of datasets' own cache, where 007 may already have become 7.
        builder = datasets.load_dataset_builder(
            **where,
            **({"drop_metadata": False} if has_csv else {}),
            data_files={split: [glob.escape(file) for file in files[split]]},
        )

        class Audio(datasets.Audio):  # type: ignore[misc]
            """datasets' own asks for torchcodec, and so for FFmpeg, merely to store a path."""

            def encode_example(self, value: str) -> dict[str, str | None]:
                return {"bytes": None, "path": value}

        if getattr(builder, "BASE_FEATURE", None) is datasets.Audio:
            builder.BASE_FEATURE = Audio
        if has_csv:
            builder._read_metadata = _read_as_text
        builder.download_and_prepare(verification_mode="no_checks")
        return builder.as_dataset(split)

    def _choose(self, splits: list[str]) -> str:
        split = self.split or (splits[0] if len(splits) == 1 else "test")
        if split not in splits:
            raise RequestError(
                f"{self.path} has no split {split}. Set data.split to one of: {', '.join(splits)}."
            )
        self.split = split
        return split


def _read_as_text(file: str, metadata_ext: str = "") -> Iterator[Any]:
    """Read an audio folder's metadata.csv as text, where pandas makes NA of the word null."""
    import pandas
    import pyarrow

    frame = pandas.read_csv(file, dtype=str, keep_default_na=False)
    yield pyarrow.table({name: frame[name].tolist() for name in frame})
