"""Data that the calling program holds: utterances, or a table of the `datasets` library."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speecheval.corpus.arrays import copy_samples
from speecheval.corpus.readers.hf_table import read_table
from speecheval.corpus.utterance import Entry, Utterance, is_array
from speecheval.errors import RequestError
from speecheval.io.cache import cache_in
from speecheval.io.columns import Columns
from speecheval.io.tables import Problem


@dataclass(frozen=True)
class InMemory:
    """Audio that a table holds is written under `cache_folder`, or else into the cache."""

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
            return self._read_table(datasets)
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

    def _read_table(self, datasets: Any) -> Iterable[Entry]:
        if getattr(self.data, "format", {}).get("type") == "custom":
            raise RequestError(
                "The Dataset has a transform, which reading its stored columns would leave out. "
                "Apply it with map, or give Utterance objects."
            )
        with cache_in(self.cache_folder):
            table = self.data.with_format(None)
            columns = Columns(self.columns, "data.columns", kept=self.group_by)
            return read_table(
                datasets,
                table,
                name="The Dataset",
                folder=Path(),
                columns=columns,
                limit=self.limit,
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
            if isinstance(entry, Utterance) and is_array(entry.audio) and is_lazy:
                entry = replace(entry, audio=copy_samples(entry.audio))
            yield entry
