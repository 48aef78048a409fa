"""Read data that is passed through the Python API: utterances, or a `datasets.Dataset`."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speecheval.corpus.audio.arrays import copy_samples
from speecheval.corpus.tables.hf_rows import read_dataset
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.errors import RequestError
from speecheval.io.cache import cache_in
from speecheval.io.columns import Columns
from speecheval.io.tables import Problem


@dataclass(frozen=True)
class InMemory:
    """Reads `data`, which is an iterable of Utterance objects or a `datasets.Dataset`.

    Audio that is embedded in a Dataset is written as files to `cache_folder`, which defaults to the
    user's cache.
    """

    data: Any
    columns: Mapping[str, str | None]
    limit: int | None = None
    cache_folder: Path | None = None
    group_by: str | None = None

    def read(self) -> Iterable[Entry]:
        data, datasets = self.data, sys.modules.get("datasets")
        if datasets and isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
            raise RequestError(f"data has the splits {', '.join(data)}. Give one, as data[SPLIT].")
        if datasets and isinstance(data, datasets.Dataset | datasets.IterableDataset):
            return self._read_dataset()
        if isinstance(data, str | Path | Mapping) or not isinstance(data, Iterable):
            raise RequestError(
                f"data takes an iterable of Utterance or a datasets.Dataset, not a "
                f"{type(data).__name__}. Name files in the overrides: data=manifest data.path=FILE."
            )
        if any(self.columns.values()):
            raise RequestError(
                "data.columns names the columns of a datasets.Dataset. Leave it out."
            )
        return self._read_utterances()

    def _read_dataset(self) -> Iterable[Entry]:
        if getattr(self.data, "format", {}).get("type") == "custom":
            raise RequestError(
                "The Dataset has a transform, which speecheval would bypass by reading the stored "
                "columns. Apply the transform with map, or give Utterance objects."
            )
        with cache_in(self.cache_folder):
            table = self.data.with_format(None)
            columns = Columns(self.columns, "data.columns", kept=self.group_by)
            return read_dataset(
                table, name="The Dataset", folder=Path(), columns=columns, limit=self.limit
            )

    def _read_utterances(self) -> Iterator[Entry]:
        is_lazy = not isinstance(self.data, Sequence)
        for number, entry in enumerate(self.data):
            if not isinstance(entry, Utterance | Problem):
                raise RequestError(
                    f"Item {number} of data is a {type(entry).__name__}. Give Utterance(id, audio, "
                    "text), with sample_rate= if the audio is an array."
                )
            # A generator may fill the same buffer again for its next utterance.
            if isinstance(entry, Utterance) and entry.has_array and is_lazy:
                entry = replace(entry, audio=copy_samples(entry.audio))
            yield entry
