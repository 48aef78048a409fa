"""Another system's transcripts: `id text` lines, sclite's trn, JSON lines or CSV."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
from speecheval.scoring.normalizers import is_unscored, warn_of_alternatives
from speecheval.scoring.wer import MAX_CHARACTERS, Transcript

_REFERENCES_ALONE = ("reference", "ref", "ground_truth")


@dataclass(frozen=True, slots=True)
class Line:
    origin: str
    id: str
    text: str
    speaker: str | None = None


@dataclass(frozen=True)
class Matched:
    """`missing` had no hypothesis, `extra` no reference, and `unscored` ask to be left out."""

    transcripts: list[Transcript]
    missing: list[str]
    extra: list[str]
    unscored: list[str]


def match_files(
    ref: Path, hyp: Path, columns: Columns, on_mismatch: Literal["fail", "score"]
) -> Matched:
    """Pair two files by id. With `score`, a missing hypothesis is empty and an extra is counted."""
    references = _read(ref, columns, "text")
    hypotheses = _read(hyp, columns, "hypothesis")
    if references and _texts(references) == _texts(hypotheses):
        log.warning(
            "Every hypothesis is its reference to the letter. If %s has them in another column, "
            "set columns.hypothesis.", hyp,
        )  # fmt: skip
    return _match(references, hypotheses, str(ref), str(hyp), on_mismatch)


def match_texts(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    speakers: Mapping[str, str] | None,
    on_mismatch: Literal["fail", "score"],
) -> Matched:
    """Pair two mappings from id to text, as `match_files` pairs files."""

    def lines(texts: Mapping[str, str], side: str) -> dict[str, Line]:
        if not isinstance(texts, Mapping):
            raise RequestError(
                f"{side} must map each id to its text, not be a {type(texts).__name__}."
            )
        for name, text in texts.items():
            if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
                raise RequestError(
                    f"{side}[{name!r}] must be text of at most {MAX_CHARACTERS:,} characters."
                )
        return {
            name: Line(side, name, text, (speakers or {}).get(name)) for name, text in texts.items()
        }

    sides = lines(references, "references"), lines(hypotheses, "hypotheses")
    return _match(*sides, "references", "hypotheses", on_mismatch)


def _match(
    references: dict[str, Line], hypotheses: dict[str, Line], ref: str, hyp: str, on_mismatch: str
) -> Matched:
    unscored = [name for name, line in references.items() if is_unscored(line.text)]
    for name in unscored:
        del references[name]
        hypotheses.pop(name, None)
    if not references:
        raise RequestError(f"{ref} has no utterances.")
    warn_of_alternatives(line.text for line in references.values())
    missing = [name for name in references if name not in hypotheses]
    extra = [name for name in hypotheses if name not in references]
    if (missing or extra) and (on_mismatch == "fail" or len(missing) == len(references)):
        problems = [
            Problem(references[name].origin, f"{name} has no hypothesis") for name in missing
        ]
        problems += [Problem(hypotheses[name].origin, f"{name} has no reference") for name in extra]
        raise list_problems(
            f"The ids of {ref} and {hyp} do not match:",
            problems,
            "on_mismatch=score takes a missing hypothesis as empty, and lists the extra ones."
            if len(missing) < len(references)
            else "",
        )
    transcripts = [
        Transcript(
            name, line.text, hypotheses[name].text if name in hypotheses else "", line.speaker
        )
        for name, line in references.items()
    ]
    return Matched(transcripts, missing, extra, unscored)


def _texts(lines: dict[str, Line]) -> dict[str, str]:
    return {name: line.text for name, line in lines.items()}


def _read(path: Path, columns: Columns, role: str) -> dict[str, Line]:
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
    return lines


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
