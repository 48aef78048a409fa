"""Read another system's transcripts, in any of the formats that `score` and `compare` take."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.columns import SYNONYMS, Columns
from speecheval.io.ids import plain_id
from speecheval.io.nist import LabelColumns, label_columns, parse_ctm, parse_stm
from speecheval.io.tables import (
    BadRowError,
    Problem,
    column_key,
    filled_lines,
    id_and_rest,
    is_unicode,
    list_problems,
    read_records,
    stream_lines,
)
from speecheval.scoring.formats.detection import Format, detect_format
from speecheval.scoring.formats.recogs import has_recogs_field, recogs_lines
from speecheval.scoring.formats.recordings import READERS, read_recording, recording_files
from speecheval.scoring.formats.rows import row_lines
from speecheval.scoring.formats.seglst import seglst_lines
from speecheval.scoring.matching import Line, Matched, OnMismatch, Texts, match
from speecheval.scoring.notation import require_well_formed
from speecheval.scoring.pairing import ambiguous_ids, look_like_ids, share_ids
from speecheval.scoring.wer import MAX_CHARACTERS

_TIME = r"\d+\.\d+\s+\d+(\.\d*)?|\d+\s+\d+\.\d+"
_LOOKS = {
    "stm": re.compile(rf"(\S+\s+){{3}}({_TIME})(\s|$)|\S+\s+[AB]\s+\S+\s+\d+\s+\d+\s"),
    "ctm": re.compile(rf"(\S+\s+){{2}}({_TIME})\s"),
    "table": re.compile(rf"\S+\s+({_TIME})\s|[^\t]+\t+[^\t]+\t+\S|[^\s,;|]+[,;|]"),
}


@dataclass(frozen=True)
class Reading:
    """The keys that say how transcript files are read."""

    columns: dict[str, str | None] = field(default_factory=dict)
    ref_format: Format | None = None
    hyp_format: Format | None = None

    def references(self, path: Path) -> Texts:
        return read_lines(path, Columns(self.columns, "columns"), "text", self.ref_format)

    def hypotheses(self, path: Path) -> Texts:
        return read_lines(path, Columns(self.columns, "columns"), "hypothesis", self.hyp_format)

    def own_references(self, hypotheses: Texts) -> Texts | None:
        """Return the references that stand beside the hypotheses in icefall's recogs, if any."""
        if hypotheses.format == "recogs" and has_recogs_field(hypotheses.files[0], "ref"):
            return replace(self, ref_format="recogs").references(hypotheses.files[0])
        return None

    def warn_if_unused(self, references: Sequence[Texts], hypotheses: Sequence[Texts]) -> None:
        """Name each key that none of the files that were read had a use for."""
        Columns(self.columns, "columns")
        has_table = [
            any(t.format in ("table", "json") for t in side) for side in (references, hypotheses)
        ]
        used = {"ref_format": references, "hyp_format": hypotheses}
        unused = [key for key, files in used.items() if getattr(self, key) and not files]
        unused += [
            f"columns.{role}"
            for role, name in self.columns.items()
            if name and not (has_table[1] if role == "hypothesis" else any(has_table))
        ]
        for key in unused:
            log.warning("%s does nothing, as no file of its kind is read.", key)


def match_files(ref: Path | None, hyp: Path, reading: Reading, on_mismatch: OnMismatch) -> Matched:
    """Read and pair two files. `ref` may be None if `hyp` holds the references too."""
    references = reading.references(ref) if ref else None
    hypotheses = reading.hypotheses(hyp)
    references = references or reading.own_references(hypotheses)
    if references is None:
        raise RequestError(f"There are no references for {hyp}. Give ref=FILE hyp=FILE.")
    reading.warn_if_unused([references], [hypotheses])
    check_not_copied(references, hypotheses)
    return match_texts(references, hypotheses, on_mismatch)


def match_texts(references: Texts, hypotheses: Texts, on_mismatch: OnMismatch) -> Matched:
    shared_references, (shared_hypotheses,) = share_ids(references, [hypotheses])
    matched = match(shared_references or references, shared_hypotheses, on_mismatch)
    return replace(matched, files=[*references.files, *hypotheses.files])


def check_not_copied(references: Texts, hypotheses: Texts) -> None:
    """Refuse to score a table's column against itself, and warn of other identical texts."""
    ours, theirs = (
        {k: line.text for k, line in each.lines.items()} for each in (references, hypotheses)
    )
    if not ours or ours != theirs:
        return
    key, hypothesis = next(iter(hypotheses.lines.items()))
    is_same_column = hypothesis.column and hypothesis.column == references.lines[key].column
    if is_same_column and hypothesis.meta:
        raise RequestError(
            f"The column {hypothesis.column} of {hypotheses.name} holds the references, and would "
            "be scored against itself. Name the column of the hypotheses with columns.hypothesis. "
            f"The other columns are: {', '.join(hypothesis.meta)}."
        )
    log.warning("Every hypothesis in %s is its reference to the letter.", hypotheses.name)


def read_lines(path: Path, columns: Columns, role: str, given: Format | None = None) -> Texts:
    """Read the `text` or the `hypothesis` of a file, or of a folder with a file per recording."""
    key = "ref_format" if role == "text" else "hyp_format"
    found: str
    entries: Iterable[Line | Problem]
    if os.path.isdir(path):
        found, files = recording_files(path, given, key)
        entries = [read_recording(file, found) for file in files]
        lines = _by_id(path, found, entries)
        return Texts(str(path), lines, found, files=files, is_folder=True)
    id_columns = [*columns.names("id"), *columns.names("audio")]
    stated = given or detect_format(path, id_columns, key)
    found, entries = _entries(path, columns, role, stated, key)
    if role == "text" and found in ("trn", "stm"):
        entries = map(_with_notation, entries)
    entries = list(entries)
    parsed = [each for each in entries if isinstance(each, Line)]
    ids_in_doubt = found == "text" and not given and not look_like_ids(parsed)
    if ids_in_doubt and len({line.id for line in parsed}) < len(parsed):
        raise ambiguous_ids(str(path), parsed[0].id, [key])
    return Texts(
        name=str(path),
        lines=_by_id(path, found, entries),
        format=found,
        files=[path, *(file for line in parsed for file in line.files)],
        key_to_settle_ids=key if ids_in_doubt and not _states_ids(path, len(parsed)) else None,
    )


def _states_ids(path: Path, utterances: int) -> bool:
    """Tell whether `id text` lines have a header, or a tab after every id."""
    lines = [line for _, line in filled_lines(path) if not line.startswith(";;")]
    return len(lines) > utterances or (
        any("\t" in line for line in lines)
        and not any(re.match(r"\S+ +\S", line) for line in lines)
    )


def _by_id(path: Path, found: str, entries: Iterable[Line | Problem]) -> dict[str, Line]:
    lines: dict[str, Line] = {}
    problems = []
    for line in entries:
        if isinstance(line, Problem):
            problems.append(line)
        elif len(line.text) > MAX_CHARACTERS:
            problems.append(
                Problem(line.origin, f"beyond the limit of {MAX_CHARACTERS:,} characters")
            )
        elif not is_unicode(f"{line.id}{line.text}{line.speaker}"):
            problems.append(Problem(line.origin, "its text is not valid Unicode"))
        elif (first := lines.setdefault(plain_id(line.id), line)) is not line:
            reason = f"the id {line.id} is used twice, first at {first.origin}"
            problems.append(Problem(line.origin, reason))
    if problems:
        raise list_problems(f"{path} has lines that cannot be used as {found}:", problems)
    return lines


def _with_notation(line: Line | Problem) -> Line | Problem:
    if isinstance(line, Problem):
        return line
    try:
        require_well_formed(line.text)
    except BadRowError as error:
        return Problem(line.origin, str(error))
    return replace(line, sclite=True)


def _entries(
    path: Path, columns: Columns, role: str, stated: Format | None, key: str
) -> tuple[Format, Iterable[Line | Problem]]:
    if stated and stated in READERS:
        return stated, [read_recording(path, stated)]
    if stated == "recogs":
        return stated, recogs_lines(path, "ref" if role == "text" else "hyp")
    if stated == "lines":
        numbered = enumerate(stream_lines(path), 1)
        return stated, [Line(f"{path}:{n}", str(n), line.strip()) for n, line in numbered]
    if stated == "seglst":
        if (segments := read_records(path, ["session_id"])) is None:
            raise RequestError(f"{path} is not SegLST, which is a JSON list of segments.")
        return stated, seglst_lines(list(segments))
    return _rows_or_lines(path, columns, role, stated, key)


def _rows_or_lines(
    path: Path, columns: Columns, role: str, stated: Format | None, key: str
) -> tuple[Format, Iterable[Line | Problem]]:
    keys = [*columns.names("id"), *columns.names("audio")]
    names = [*columns.names(role), *columns.names("text")]
    if (
        stated in (None, "table", "json")
        and (rows := read_records(path, keys, also=names)) is not None
    ):
        return stated or "table", row_lines(path, list(rows), columns, role)
    lines = [(origin, line) for origin, line in filled_lines(path) if not line.startswith(";;")]
    first = [column_key(cell) for cell in re.split(r"[\s,;|]+", lines[0][1])] if lines else []
    has_header = len(first) == 2 and first[0] in keys and first[1] in names
    if stated == "json":
        raise RequestError(f"{path} holds no JSON objects. If it has another format, set {key}.")
    if stated == "table" or (not stated and not has_header and _is_header(lines, keys)):
        raise RequestError(
            f"{path} has no header with a column for the id and one for the {role} "
            f"({', '.join(names[:3])}, ...). Name yours with columns.id and columns.{role}, or "
            f"set {key} if it is no table."
        )
    found = stated or _format_of(path, [line for _, line in lines], key)
    if found in ("stm", "ctm"):
        labels = label_columns(line for _, line in filled_lines(path))
        return found, [_timed(origin, line, found, labels) for origin, line in lines]
    if found == "trn":
        return found, [
            _trn(origin, line) or Problem(origin, "not `text (id)`") for origin, line in lines
        ]
    return found, [Line(origin, *id_and_rest(line)) for origin, line in lines[has_header:]]


def _is_header(lines: Sequence[tuple[str, str]], keys: Sequence[str]) -> bool:
    """A first line is one if it begins with a name for ids, or is the one id without a digit."""
    if not lines:
        return False
    first, *others = (re.split(r"[\s,;|]", line)[0] for _, line in lines)
    is_odd = not re.search(r"\d", first) and all(re.search(r"\d", each) for each in others)
    is_short = "\t" in lines[0][1] and " " not in lines[0][1]
    return (column_key(first) in (*keys, *SYNONYMS["id"]) and not _trn(*lines[0])) or (
        is_odd and is_short and len(others) > 1
    )


def _format_of(path: Path, lines: Sequence[str], key: str) -> Format:
    """Tell trn from `id text` lines, and refuse what would score times or columns as words."""

    def most(found: Iterable[object]) -> bool:
        return 2 * sum(map(bool, found)) > len(lines)

    bracketed = [_trn("", line) for line in lines]
    if most(bracketed):
        # Ids have digits and do not recur, and a remark such as (laughs) is the other way round.
        starts = [line.split()[0] for line in lines]
        begins_with_id = len(set(starts)) == len(starts) and all(
            re.search(r"\d", s) for s in starts
        )
        if not begins_with_id or most(each and re.search(r"\d", each.id) for each in bracketed):
            return "trn"
    for name, look in _LOOKS.items():
        if most(map(look.match, lines)):
            cure = f"set {key}={name}"
            if name == "table":
                name, cure = (
                    "a table with no header",
                    "add a first line that names its columns, id and text among them",
                )
            raise RequestError(
                f"{path} is ambiguous: it may be {name}. If so, {cure}. If all after the first "
                f"space is the transcript, set {key}=text. If the whole line is, set {key}=lines."
            )
    return "text"


def _timed(origin: str, line: str, kind: str, labels: LabelColumns) -> Line | Problem:
    try:
        segment = parse_stm(line) if kind == "stm" else parse_ctm(line)
    except BadRowError as error:
        return Problem(origin, str(error))
    name = segment.id if kind == "stm" else origin
    return Line(origin, name, segment.text, segment.speaker, segment, labels(segment))


def _trn(origin: str, line: str) -> Line | None:
    text, bracket, name = line.rpartition("(")
    if bracket and name.endswith(")") and len(name[:-1].split()) == 1:
        return Line(origin, name[:-1].strip(), text.strip())
    return None
