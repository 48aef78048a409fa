"""A Common Voice download: a TSV for each split beside a `clips` folder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from speecheval.corpus.utterance import Entry, Utterance, existing, require_few_enough
from speecheval.errors import RequestError
from speecheval.io.columns import Columns
from speecheval.io.tables import Problem, Row, read_records

_COLUMNS = Columns({}, "data=manifest and data.columns")


@dataclass
class CommonVoice:
    """With no `split`, it takes the only TSV or else `test`, and then holds the one it took."""

    path: str
    split: str | None = None
    limit: int | None = None

    def read(self) -> Iterator[Entry]:
        path = existing(self.path)
        spontaneous = sorted(path.glob("ss-corpus-*.tsv")) if path.is_dir() else [path]
        if spontaneous and spontaneous[0].name.startswith("ss-corpus-"):
            if len(spontaneous) > 1:
                names = ", ".join(file.name for file in spontaneous)
                raise RequestError(f"{path} has several tables: {names}. Name the file itself.")
            return self._read_spontaneous(spontaneous[0])
        file = self._table(path)
        self.split = file.stem
        return _entries(self._rows(file, "path"), file.parent / "clips", "path")

    def _read_spontaneous(self, file: Path) -> Iterator[Entry]:
        """One table holds every split, and answers that nobody has transcribed yet."""
        rows = list(self._rows(file, "audio_file"))
        splits = sorted(
            {str(r.cells["split"]) for r in rows if isinstance(r, Row) and r.cells.get("split")}
        )
        if splits or self.split:
            self.split = self.split or (splits[0] if len(splits) == 1 else "test")
            if self.split not in splits:
                raise RequestError(
                    f"{file} has no split {self.split}. It has: {', '.join(splits) or 'none'}."
                )
            rows = [r for r in rows if isinstance(r, Problem) or r.cells.get("split") == self.split]
        for entry in _entries(rows, file.parent / "audios", "audio_file"):
            yield replace(entry, text=entry.text or None) if isinstance(entry, Utterance) else entry

    def _rows(self, file: Path, key: str) -> Iterator[Row | Problem]:
        require_few_enough(file, self.limit)
        # Its sentences hold quotation marks that are no CSV quoting.
        if (rows := read_records(file, [key], quoted=False)) is None:
            raise RequestError(f"{file} has no header with the columns {key} and sentence.")
        first = list(islice(rows, 100))
        _COLUMNS.require(file, first, "text")
        return chain(first, rows)

    def _table(self, path: Path) -> Path:
        if path.is_file():
            if self.split not in (None, path.stem):
                raise RequestError(f"data.path names {path.name}, but data.split={self.split}.")
            return path
        tables = {file.stem: file for file in sorted(path.glob("[!.]*.tsv"))}
        split = self.split or (next(iter(tables)) if len(tables) == 1 else "test")
        if split not in tables:
            raise RequestError(
                f"{path} has no {split}.tsv. "
                + (f"Set data.split to one of: {', '.join(tables)}." if tables
                   else "Give one language's folder as data.path.")
            )  # fmt: skip
        return tables[split]


def _entries(rows: Iterable[Row | Problem], folder: Path, key: str) -> Iterator[Entry]:
    for row in rows:
        if isinstance(row, Problem):
            yield row
            continue
        audio = folder.absolute() / str(row.cells.get(key))
        audio = audio if audio.suffix else audio.with_suffix(".mp3")
        text, speaker = _COLUMNS.value(row, "text"), _COLUMNS.label(row, "speaker")
        meta = _COLUMNS.further(row)
        yield Utterance(audio.stem, audio, text, speaker=speaker, origin=row.origin, meta=meta)
