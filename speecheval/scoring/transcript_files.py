"""Another system's transcripts: `id text` lines, trn, STM, CTM, JSON or a table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.columns import SYNONYMS, Columns, file_text, seconds, skip_reason
from speecheval.io.ids import Place, default_ids, plain_id
from speecheval.io.nist import LabelColumns, label_columns, parse_ctm, parse_stm
from speecheval.io.tables import (
    BadRowError,
    Problem,
    Row,
    column_key,
    filled_lines,
    id_and_rest,
    is_unicode,
    list_problems,
    read_records,
)
from speecheval.scoring.by_time import share_ids
from speecheval.scoring.matching import Line, Matched, OnMismatch, Texts, match
from speecheval.scoring.normalizers import UNSCORED
from speecheval.scoring.notation import require_well_formed
from speecheval.scoring.wer import MAX_CHARACTERS

_REFERENCES_ALONE = ("reference", "ref", "ground_truth", "text_filepath")


Format = Literal["text", "trn", "stm", "ctm", "table", "json"]
_SUFFIXES: dict[str, Format] = {
    ".trn": "trn", ".stm": "stm", ".ctm": "ctm", ".csv": "table", ".json": "json", ".jsonl": "json",
}  # fmt: skip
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


def match_files(ref: Path, hyp: Path, reading: Reading, on_mismatch: OnMismatch) -> Matched:
    references, hypotheses = reading.references(ref), reading.hypotheses(hyp)
    reading.warn_if_unused([references], [hypotheses])
    warn_if_copied(references, hypotheses)
    shared, (hypotheses,) = share_ids(references, [hypotheses])
    return match(shared or references, hypotheses, on_mismatch)


def warn_if_copied(references: Texts, hypotheses: Texts) -> None:
    ours, theirs = (
        {k: line.text for k, line in each.lines.items()} for each in (references, hypotheses)
    )
    if ours and ours == theirs:
        log.warning(
            "Every hypothesis is its reference to the letter. If %s has them in another column, "
            "set columns.hypothesis.", hypotheses.name,
        )  # fmt: skip


def read_lines(path: Path, columns: Columns, role: str, given: Format | None = None) -> Texts:
    """Read a file's `text` or its `hypothesis`. The format is the given one, or its suffix's."""
    stated = given or _SUFFIXES.get(Path(path.name.removesuffix(".gz")).suffix.lower())
    found, entries = _lines(path, columns, role, stated)
    if role == "text" and found in ("trn", "stm"):
        entries = map(_with_notation, entries)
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
    return Texts(str(path), lines, found)


def _with_notation(line: Line | Problem) -> Line | Problem:
    if isinstance(line, Problem):
        return line
    try:
        require_well_formed(line.text)
    except BadRowError as error:
        return Problem(line.origin, str(error))
    return replace(line, sclite=True)


def _lines(
    path: Path, columns: Columns, role: str, stated: Format | None
) -> tuple[Format, Iterable[Line | Problem]]:
    keys = [*columns.names("id"), *columns.names("audio")]
    names = [*columns.names(role), *columns.names("text")]
    key = "ref_format" if role == "text" else "hyp_format"
    if (
        stated in (None, "table", "json")
        and (rows := read_records(path, keys, also=names)) is not None
    ):
        return stated or "table", _of_rows(path, list(rows), columns, role)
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

    if any(re.search(r"\d --> \d", line) for line in lines):
        raise RequestError(f"{path} holds subtitles, which score does not read. Convert it to STM.")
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
                f"space is the transcript, set {key}=text."
            )
    if lines and all(re.match(r"[^\W\d_]{2,}[,.]? ", line) for line in lines):
        log.warning(
            "The first word of each line of %s is taken as its id. %s=text says so.", path, key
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


def _of_rows(
    path: Path, rows: Sequence[Row | Problem], columns: Columns, role: str
) -> Iterator[Line | Problem]:
    names = _text_columns(path, rows, columns, role)
    places = {}
    for row in rows:
        if isinstance(row, Row) and not columns.label(row, "id") and columns.label(row, "audio"):
            # A time that cannot be read only makes two ids the same, which is reported.
            offset_s = None
            with suppress(BadRowError):
                offset_s = seconds(columns.value(row, "offset"), "offset")
            audio = Path(str(columns.label(row, "audio")).replace("\\", "/"))
            places[row.origin] = Place(audio, columns.label(row, "channel"), offset_s)
    ids = dict(zip(places, default_ids(list(places.values()), path.parent), strict=True))
    for row in rows:
        if isinstance(row, Problem):
            yield row
            continue
        name, text = columns.label(row, "id") or ids.get(row.origin), row.first(names)
        if not name or text is None or isinstance(text, list | dict | bool):
            yield Problem(row.origin, f"it has no {f'{role} ({names[0]})' if name else 'id'}")
            continue
        try:
            content = file_text(next(key for key in names if key in row.cells), text, path.parent)
        except BadRowError as error:
            yield Problem(row.origin, str(error))
            continue
        text = (
            UNSCORED
            if role == "text" and skip_reason(row)
            else text
            if content is None
            else content
        )
        speaker = columns.label(row, "speaker")
        yield Line(row.origin, name, str(text), speaker, meta=columns.further(row))


def _text_columns(
    path: Path, rows: Sequence[Row | Problem], columns: Columns, role: str
) -> Sequence[str]:
    """Settle for the whole file where its text is, so that no reference passes for a hypothesis."""
    if role == "text":
        Columns({**columns.chosen, "hypothesis": None}, columns.key).require(path, rows, role)
        return columns.names(role)
    if not columns.chosen.get(role) and not columns.has(rows, role):
        for name in columns.names("text"):
            if name not in _REFERENCES_ALONE and Columns({role: name}, "").has(rows, role):
                return [name]
    Columns({role: columns.chosen.get(role)}, columns.key).require(path, rows, role)
    return columns.names(role)
