"""Read SegLST, the JSON list of segments that MeetEval and the CHiME challenges use."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from speecheval.errors import RequestError
from speecheval.io.columns import seconds, time_span
from speecheval.io.nist import NistSegment
from speecheval.io.tables import BadRowError, Problem, TableRow, convert_rows, read_records
from speecheval.scoring.formats.texts import Line


def seglst_lines(path: Path) -> list[Line | Problem]:
    """Read one utterance per segment, or one per session if the file has no timestamps.

    Segments with the same speaker and the same times are joined in file order.
    """
    records = read_records(path, ["session_id"])
    if records is None:
        raise RequestError(f"{path} is not SegLST, which is a JSON list of segments.")
    rows = list(records)
    is_timed = any(
        isinstance(row, TableRow) and row.cells.get("start_time") is not None for row in rows
    )
    problems = []
    by_id: dict[str, list[Line]] = defaultdict(list)
    for line in convert_rows(rows, _timed_line if is_timed else _untimed_line):
        if isinstance(line, Problem):
            problems.append(line)
        else:
            by_id[line.id].append(line)
    return [*problems, *map(_joined, by_id.values())]


def _joined(parts: list[Line]) -> Line:
    first, text = parts[0], " ".join(part.text for part in parts)
    return replace(first, text=text, segment=first.segment and replace(first.segment, text=text))


def _untimed_line(row: TableRow) -> Line:
    session, words = row.cells.get("session_id"), row.cells.get("words")
    if session in (None, ""):
        raise BadRowError("it has no session_id")
    if not isinstance(words, str):
        raise BadRowError("it has no text under words")
    return Line(row.origin, str(session).strip(), words)


def _timed_line(row: TableRow) -> Line:
    line = _untimed_line(row)
    start_s, end_s = (seconds(row.cells.get(key), key) for key in ("start_time", "end_time"))
    if start_s is None:
        raise BadRowError("it has no start_time, though other segments do")
    start_s, end_s = time_span(start_s, start_s if end_s is None else end_s)
    speaker = None if row.cells.get("speaker") is None else str(row.cells["speaker"])
    segment = NistSegment(line.id, "A", speaker, start_s=start_s, end_s=end_s, text=line.text)
    return replace(line, id=segment.id, speaker=speaker, segment=segment)
