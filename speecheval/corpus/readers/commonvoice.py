"""Read a Common Voice download, of scripted or of spontaneous speech."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from speecheval.corpus.paths import choose_split, existing_path, require_few_enough
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.errors import RequestError
from speecheval.io.columns import Columns
from speecheval.io.tables import Problem, TableRow, convert_rows, read_records

_COLUMNS = Columns({}, "data=manifest and data.columns")


@dataclass
class CommonVoice:
    """Reads one split of Common Voice.

    If `split` is None, `read` chooses a split and stores it in `split`, to be saved in the results.
    """

    path: str
    split: str | None = None
    limit: int | None = None

    def read(self) -> Iterator[Entry]:
        path = existing_path(self.path)
        tables = sorted(path.glob("[!.]*.tsv")) if path.is_dir() else [path]
        if not tables:
            raise RequestError(f"{path} has no TSV file. Give one language's folder as data.path.")
        spontaneous = [file for file in tables if file.name.startswith("ss-corpus-")]
        if len(spontaneous) > 1:
            names = ", ".join(file.name for file in spontaneous)
            raise RequestError(f"{path} has several tables: {names}. Name the file itself.")
        if spontaneous:
            return self._read_spontaneous(spontaneous[0])
        if path.is_file() and self.split not in (None, path.stem):
            raise RequestError(f"data.path names {path.name}, but data.split={self.split}.")
        by_split = {file.stem: file for file in tables}
        self.split = choose_split(path, self.split, list(by_split))
        file = by_split[self.split]
        return _entries(self._rows(file, "path"), file.parent / "clips", "path")

    def _read_spontaneous(self, file: Path) -> Iterator[Entry]:
        """Read one split from a spontaneous-speech release, which has all splits in one TSV file.

        A row with an empty transcript is treated as having no reference.
        """
        rows = list(self._rows(file, "audio_file"))
        cells = (row.cells.get("split") for row in rows if isinstance(row, TableRow))
        splits = sorted({str(cell) for cell in cells if cell})
        if splits or self.split:
            self.split = choose_split(file, self.split, splits)
            rows = [r for r in rows if isinstance(r, Problem) or r.cells.get("split") == self.split]
        for entry in _entries(rows, file.parent / "audios", "audio_file"):
            yield replace(entry, text=entry.text or None) if isinstance(entry, Utterance) else entry

    def _rows(self, file: Path, key: str) -> Iterator[TableRow | Problem]:
        require_few_enough(file, self.limit)
        # Quotation marks in Common Voice are part of the sentence, and are not CSV quoting.
        rows = read_records(file, [key], quoted=False)
        if rows is None:
            raise RequestError(f"{file} has no header with the columns {key} and sentence.")
        first = list(islice(rows, 100))
        _COLUMNS.require(file, first, "text")
        return chain(first, rows)


def _entries(rows: Iterable[TableRow | Problem], folder: Path, key: str) -> Iterator[Entry]:
    def utterance(row: TableRow) -> Utterance:
        audio = folder.absolute() / str(row.cells.get(key))
        audio = audio if audio.suffix else audio.with_suffix(".mp3")
        text, speaker = _COLUMNS.value(row, "text"), _COLUMNS.label(row, "speaker")
        meta = _COLUMNS.further(row)
        return Utterance(audio.stem, audio, text, speaker=speaker, origin=row.origin, meta=meta)

    return convert_rows(rows, utterance)
