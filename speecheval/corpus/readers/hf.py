"""Read a Hugging Face data set: from the hub, from Parquet files, or from an audio folder."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speecheval.console import quiet_libraries
from speecheval.corpus.paths import choose_split, existing_path
from speecheval.corpus.tables.hf_rows import read_dataset
from speecheval.corpus.utterance import Entry
from speecheval.errors import RequestError, first_line, import_extra
from speecheval.io.cache import cached_folder
from speecheval.io.columns import Columns

# Increase this when a change to this module alters what is cached for a split from the hub.
_FETCH_VERSION = 2


@dataclass
class HfDataset:
    """Reads one split of a Hugging Face data set.

    If `split` is None, `read` chooses a split and stores it in `split`, to be saved in the results.
    """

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
        return read_dataset(table, name=self.path, folder=folder, columns=columns, limit=self.limit)

    def _load(self, datasets: Any) -> Any:
        local = Path(self.path).expanduser()
        if not local.exists():
            local = self._downloaded(datasets)
        if any((local / name).is_file() for name in ("state.json", "dataset_dict.json")):
            saved = datasets.load_from_disk(str(local))
            if not isinstance(saved, dict):
                return saved
            self.split = choose_split(self.path, self.split, list(saved))
            return saved[self.split]
        if local.is_file():
            return datasets.Dataset.from_parquet(str(local))
        return self._build(datasets, str(local))

    def _downloaded(self, datasets: Any) -> Path:
        """Return the split's folder in the cache, after downloading it from the hub if needed."""
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.path) or self.path.endswith(".parquet"):
            existing_path(self.path)  # This is a missing file, and not a hub id.

        def fetch(draft: Path) -> None:
            table = self._build(datasets, self.path)
            datasets.DatasetDict({self.split: table}).save_to_disk(str(draft))

        key = ["hf", self.path, self.subset, self.split, self.revision, _FETCH_VERSION]
        return cached_folder("corpora", key, fetch)

    def _build(self, datasets: Any, path: str) -> Any:
        where = {"path": path, "name": self.subset, "revision": self.revision}
        files = datasets.load_dataset_builder(**where).config.data_files
        split = self.split = choose_split(self.path, self.split, [str(name) for name in files])
        has_csv = any(str(file).endswith("/metadata.csv") for file in files[split])
        # `data_files` keeps datasets from fetching the other splits. `drop_metadata` only changes
        # the key in datasets' own cache, which may hold a copy in which the text 007 became 7.
        builder = datasets.load_dataset_builder(
            **where,
            **({"drop_metadata": False} if has_csv else {}),
            data_files={split: [glob.escape(file) for file in files[split]]},
        )

        class Audio(datasets.Audio):  # type: ignore[misc]
            """An audio feature that stores only the file's path, and so needs no torchcodec."""

            def encode_example(self, value: str) -> dict[str, str | None]:
                return {"bytes": None, "path": value}

        if getattr(builder, "BASE_FEATURE", None) is datasets.Audio:
            builder.BASE_FEATURE = Audio
        if has_csv:
            builder._read_metadata = _read_as_text
        builder.download_and_prepare(verification_mode="no_checks")
        return builder.as_dataset(split)


def _read_as_text(file: str, metadata_ext: str = "") -> Iterator[Any]:
    """Read an audio folder's metadata.csv as text, so that `007` and `null` stay as written."""
    import pandas
    import pyarrow

    frame = pandas.read_csv(file, dtype=str, keep_default_na=False)
    yield pyarrow.table({name: frame[name].tolist() for name in frame})
