"""Read a transcript file, or a folder of them, in any supported format."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from speecheval.errors import RequestError
from speecheval.io.columns import Columns
from speecheval.io.ids import plain_id
from speecheval.io.tables import (
    Problem,
    column_key,
    convert_rows,
    id_and_rest,
    is_unicode,
    list_problems,
    read_records,
    stream_lines,
)
from speecheval.scoring.error_counts import MAX_CHARACTERS
from speecheval.scoring.formats import text_lines
from speecheval.scoring.formats.detection import Format, detect_format
from speecheval.scoring.formats.recogs import recogs_lines
from speecheval.scoring.formats.recordings import READERS, read_recording, recording_files
from speecheval.scoring.formats.seglst import seglst_lines
from speecheval.scoring.formats.tables import table_lines
from speecheval.scoring.formats.texts import Line, Texts
from speecheval.scoring.sclite_notation import require_well_formed

_Entries = Iterable[Line | Problem]


class TranscriptFile:
    """Reads the references (`role="text"`) or hypotheses (`role="hypothesis"`) at one path."""

    def __init__(self, path: Path, columns: Columns, role: str) -> None:
        self._path, self._columns, self._role = path, columns, role
        self._format_key = "ref_format" if role == "text" else "hyp_format"
        self._id_columns = [*columns.names("id"), *columns.names("audio")]

    def read(self, given: Format | None) -> Texts:
        """Read the transcripts in the format `given`, or detect the format if `given` is None."""
        path, key = self._path, self._format_key
        if os.path.isdir(path):
            name, files = recording_files(path, given, key)
            lines = self._index_by_id([read_recording(file, name) for file in files], name)
            return Texts(str(path), lines, format=name, files=files, is_folder=True)
        file_format, entries = self._parse(given or detect_format(path, self._id_columns, key))
        if self._role == "text" and file_format in ("trn", "stm"):
            entries = convert_rows(entries, _allow_notation)
        entries = list(entries)
        parsed = [each for each in entries if isinstance(each, Line)]
        doubts_ids = file_format == "text" and not given and not text_lines.look_like_ids(parsed)
        if doubts_ids and len({line.id for line in parsed}) < len(parsed):
            raise text_lines.ambiguous_ids(str(path), parsed[0].id, [key])
        needs_confirming = doubts_ids and not text_lines.layout_confirms_ids(path, len(parsed))
        return Texts(
            name=str(path),
            lines=self._index_by_id(entries, file_format),
            format=file_format,
            files=[path, *(file for line in parsed for file in line.files)],
            key_to_confirm_ids=key if needs_confirming else None,
        )

    def _parse(self, known: Format | None) -> tuple[Format, _Entries]:
        path = self._path
        if known and known in READERS:
            return known, [read_recording(path, known)]
        if known == "recogs":
            return known, recogs_lines(path, "ref" if self._role == "text" else "hyp")
        if known == "lines":
            numbered = enumerate(stream_lines(path), 1)
            return known, [Line(f"{path}:{n}", str(n), line.strip()) for n, line in numbered]
        if known == "seglst":
            return known, seglst_lines(path)
        return self._parse_table_or_text(known)

    def _parse_table_or_text(self, known: Format | None) -> tuple[Format, _Entries]:
        path, role, key, id_columns = self._path, self._role, self._format_key, self._id_columns
        text_columns = [*self._columns.names(role), *self._columns.names("text")]
        if known in (None, "table", "json"):
            rows = read_records(path, id_columns, also=text_columns)
            if rows is not None:
                return known or "table", table_lines(
                    path, list(rows), columns=self._columns, role=role
                )
        if known == "json":
            raise RequestError(
                f"{path} holds no JSON objects. If it has another format, set {key}."
            )
        by_origin = text_lines.content_lines(path)
        lines = list(by_origin.values())
        first = [column_key(cell) for cell in re.split(r"[\s,;|]+", lines[0])] if lines else []
        has_id_text_header = len(first) == 2 and first[0] in id_columns and first[1] in text_columns
        may_be_table = not known and not has_id_text_header
        if known == "table" or (may_be_table and text_lines.starts_with_header(lines, id_columns)):
            raise RequestError(
                f"{path} has no header with a column for the id and one for the {role} "
                f"({', '.join(text_columns[:3])}, ...). Name your columns with columns.id and "
                f"columns.{role}, or set {key} if the file is not a table."
            )
        file_format = known or text_lines.guess_line_format(path, lines, key)
        if file_format in ("stm", "ctm"):
            return file_format, text_lines.timed_lines(path, file_format)
        if file_format == "trn":
            return file_format, map(text_lines.parse_trn, by_origin, lines)
        entries = [Line(origin, *id_and_rest(line)) for origin, line in by_origin.items()]
        return file_format, entries[1:] if has_id_text_header else entries

    def _index_by_id(self, entries: _Entries, file_format: str) -> dict[str, Line]:
        """Index the transcripts by id, or raise one error that lists all invalid entries."""
        lines: dict[str, Line] = {}
        problems = []
        for line in entries:
            if isinstance(line, Problem):
                problems.append(line)
            elif len(line.text) > MAX_CHARACTERS:
                reason = f"beyond the limit of {MAX_CHARACTERS:,} characters"
                problems.append(Problem(line.origin, reason))
            elif not is_unicode(f"{line.id}{line.text}{line.speaker}"):
                problems.append(Problem(line.origin, "its text is not valid Unicode"))
            elif first := lines.get(plain_id(line.id)):
                reason = f"the id {line.id} is used twice, first at {first.origin}"
                problems.append(Problem(line.origin, reason))
            else:
                lines[plain_id(line.id)] = line
        if problems:
            heading = f"{self._path} has lines that cannot be used as {file_format}:"
            raise list_problems(heading, problems)
        return lines


def _allow_notation(line: Line) -> Line:
    require_well_formed(line.text)
    return replace(line, sclite=True)
