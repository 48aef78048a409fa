"""A Common Voice download: a TSV for each split beside a `clips` folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from speecheval.corpus.utterance import Entry, Utterance, existing
from speecheval.errors import RequestError
from speecheval.io.columns import Columns
from speecheval.io.tables import Problem, read_records


@dataclass
class CommonVoice:
    """With no `split`, it takes the only TSV or else `test`, and then holds the one it took."""

    path: str
    split: str | None = None

    def read(self) -> Iterator[Entry]:
        file = self._table(existing(self.path))
        self.split = file.stem
        # Its sentences hold quotation marks that are no CSV quoting.
        rows = read_records(file, ["path"], quoted=False)
        if rows is None:
            raise RequestError(f"{file} has no header with the columns path and sentence.")
        columns = Columns({}, "data=manifest and data.columns")
        columns.require(file, rows, "text")
        for row in rows:
            if isinstance(row, Problem):
                yield row
                continue
            audio = file.parent.absolute() / "clips" / str(row.cells.get("path"))
            audio = audio if audio.suffix else audio.with_suffix(".mp3")
            text, speaker = columns.value(row, "text"), columns.label(row, "speaker")
            yield Utterance(audio.stem, audio, text, speaker=speaker, origin=row.origin)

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
