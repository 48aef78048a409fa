"""A data set of the Hugging Face hub, or local Parquet or audio-folder data."""

import glob
import hashlib
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from speecheval.console import quiet_libraries
from speecheval.corpus.readers.manifest import parse_utterance, with_ids
from speecheval.corpus.utterance import Entry, existing, locate
from speecheval.errors import RequestError, first_line, import_extra
from speecheval.io.cache import cache_directory, cached_folder
from speecheval.io.columns import Columns
from speecheval.io.files import write_atomically
from speecheval.io.tables import BadRowError, Problem, Row, column_key

_TIMES = ("offset", "duration", "end", "channel")


@dataclass
class HfDataset:
    """With no `split`, it takes the only one or else `test`, and then holds the one it took."""

    path: str
    split: str | None = None
    subset: str | None = None
    revision: str | None = None
    limit: int | None = None
    columns: Mapping[str, str | None] = field(default_factory=dict)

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
        return read_table(datasets, table, self.path, folder, self.columns, self.limit)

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

        key = ["hf", self.path, self.subset, self.split, self.revision]
        return cached_folder("corpora", key, fetch)

    def _build(self, datasets: Any, path: str) -> Any:
        where = {"path": path, "name": self.subset, "revision": self.revision}
        files = datasets.load_dataset_builder(**where).config.data_files
        split = self._choose([str(name) for name in files])
        # Naming the files keeps datasets from fetching the other splits.
        builder = datasets.load_dataset_builder(
            **where, data_files={split: [glob.escape(file) for file in files[split]]}
        )

        class Audio(datasets.Audio):  # type: ignore[misc]
            """datasets' own asks for torchcodec, and so for FFmpeg, merely to store a path."""

            def encode_example(self, value: str) -> dict[str, str | None]:
                return {"bytes": None, "path": value}

        if getattr(builder, "BASE_FEATURE", None) is datasets.Audio:
            builder.BASE_FEATURE = Audio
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


def read_table(
    datasets: Any,
    table: Any,
    name: str,
    folder: Path,
    chosen: Mapping[str, str | None],
    limit: int | None,
) -> Sequence[Entry]:
    """Read a table that messages call `name`. Relative paths in it start from `folder`."""
    chosen, features = dict(chosen), table.features or {}
    sounds = [key for key, kind in features.items() if isinstance(kind, datasets.Audio)]
    for key in sounds:
        # Our own decoder and resampler serve every corpus.
        table = table.cast_column(key, datasets.Audio(decode=False))
    if len(sounds) == 1 and not chosen.get("audio"):
        chosen["audio"] = sounds[0]
    columns = Columns(chosen, "data.columns")
    # A streamed table may not know its columns until it gives a row.
    keys = table.column_names or next(iter(table), ())
    header = [Row(name, dict.fromkeys(map(column_key, keys)))]
    columns.require(name, header, "audio")
    columns.warn_if_no_text(name, header)
    rows = list(islice(_rows(table, name, columns, folder), limit))
    return with_ids(list(_entries(rows, columns)), folder)


def _rows(table: Any, name: str, columns: Columns, folder: Path) -> Iterator["_Stored | Problem"]:
    for number, record in enumerate(table, 1):
        cells = {column_key(key): value for key, value in record.items()}
        row = Row(f"{name}, row {number}", cells)
        cell = cells.pop(next(key for key in columns.names("audio") if key in cells))
        cell = cell if isinstance(cell, dict) else {"path": cell}
        try:
            held = _held_audio(cell)
            yield _Stored(row, number, held or locate(cell.get("path"), folder), bool(held))
        except BadRowError as error:
            yield Problem(row.origin, str(error), columns.label(row, "id"))


@dataclass(frozen=True)
class _Stored:
    """A row without its audio cell. `held` says that the table held the audio itself."""

    row: Row
    number: int
    audio: Path
    held: bool


def _entries(rows: Sequence[_Stored | Problem], columns: Columns) -> Iterator[Entry]:
    """Audio that one row alone holds is already cut: its times are those of a lost original."""
    stored = [each for each in rows if isinstance(each, _Stored)]
    uses, stems = Counter(s.audio for s in stored), Counter(s.audio.stem for s in stored)
    untimed = {role: "" for role in _TIMES if not columns.chosen.get(role)}
    whole = Columns({**columns.chosen, **untimed}, columns.key)
    for each in rows:
        if isinstance(each, Problem):
            yield each
            continue
        is_cut = each.held and uses[each.audio] == 1
        try:
            utterance = parse_utterance(each.row, whole if is_cut else columns, each.audio)
        except BadRowError as error:
            yield Problem(each.row.origin, str(error), columns.label(each.row, "id"))
            continue
        # A path in the cache would make an id that differs from one machine to the next.
        clashes = each.held and not utterance.id and stems[each.audio.stem] > 1
        yield replace(utterance, id=f"{each.audio.stem}-{each.number}") if clashes else utterance


def _held_audio(cell: Mapping[str, Any]) -> Path | None:
    """Write the audio that a cell holds, encoded or as samples, into the cache."""
    name, content = cell.get("path"), cell.get("bytes")
    if isinstance(name, bytes):
        name, content = None, name
    if not content and np.size(samples := cell.get("array", ())) > 1 and cell.get("sampling_rate"):
        samples, file = np.asarray(samples, "float32").T, io.BytesIO()
        soundfile.write(file, samples, cell["sampling_rate"], "FLOAT", format="AU")
        content = file.getvalue()
    if not content:
        return None
    digest = hashlib.sha256(content).hexdigest()[:16]
    path = cache_directory("audio") / digest / (Path(name or "").name.lstrip(".") or digest)
    if not path.exists():
        write_atomically(path, content)
    return path
