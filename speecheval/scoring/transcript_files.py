"""Another system's transcripts: `id text` lines, sclite's trn, JSON lines or CSV."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.columns import Columns, seconds
from speecheval.io.ids import Place, default_ids, plain_id
from speecheval.io.tables import (
    BadRowError,
    Problem,
    Row,
    column_key,
    filled_lines,
    id_and_rest,
    list_problems,
    read_records,
)
from speecheval.scoring.matching import Line, Matched, OnMismatch, Texts, match
from speecheval.scoring.wer import MAX_CHARACTERS

_REFERENCES_ALONE = ("reference", "ref", "ground_truth")


def match_files(ref: Path, hyp: Path, columns: Columns, on_mismatch: OnMismatch) -> Matched:
    references, hypotheses = (
        read_lines(ref, columns, "text"),
        read_lines(hyp, columns, "hypothesis"),
    )
    warn_if_copied(references, hypotheses)
    return match(references, hypotheses, on_mismatch)


def warn_if_copied(references: Texts, hypotheses: Texts) -> None:
    ours, theirs = (
        {k: line.text for k, line in each.lines.items()} for each in (references, hypotheses)
    )
    if ours and ours == theirs:
        log.warning(
            "Every hypothesis is its reference to the letter. If %s has them in another column, "
            "set columns.hypothesis.", hypotheses.name,
        )  # fmt: skip


def read_lines(path: Path, columns: Columns, role: str) -> Texts:
    """Read a file's `text` or its `hypothesis`."""
    lines: dict[str, Line] = {}
    problems = []
    for line in _lines(path, columns, role):
        if isinstance(line, Problem):
            problems.append(line)
        elif len(line.text) > MAX_CHARACTERS:
            problems.append(
                Problem(line.origin, f"beyond the limit of {MAX_CHARACTERS:,} characters")
            )
        elif (first := lines.setdefault(plain_id(line.id), line)) is not line:
            reason = f"the id {line.id} is used twice, first at {first.origin}"
            problems.append(Problem(line.origin, reason))
    if problems:
        raise list_problems(f"{path} has lines that cannot be used:", problems)
    return Texts(str(path), lines)


def _lines(path: Path, columns: Columns, role: str) -> Iterable[Line | Problem]:
    keys = [*columns.names("id"), *columns.names("audio")]
    names = [*columns.names(role), *columns.names("text")]
    rows = read_records(path, keys, also=names)
    if rows is not None:
        return _of_rows(path, rows, columns, role)
    if path.suffix.lower() == ".csv":
        raise RequestError(
            f"{path} has no header with a column for the id and one for the {role} "
            f"({', '.join(names[:3])}, ...). Name yours with columns.id and columns.{role}."
        )
    lines = [(origin, line) for origin, line in filled_lines(path) if not line.startswith(";;")]
    found = [(origin, _trn(origin, line)) for origin, line in lines]
    if path.suffix.lower() == ".trn" or 2 * sum(bool(line) for _, line in found) > len(found):
        return [line or Problem(origin, "not `text (id)`") for origin, line in found]
    plain = [Line(origin, *id_and_rest(line)) for origin, line in lines]
    has_header = plain and column_key(plain[0].id) in keys and column_key(plain[0].text) in names
    return plain[1:] if has_header else plain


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
        else:
            yield Line(row.origin, name, str(text), columns.label(row, "speaker"))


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
