"""Read and tell apart the line-based transcript formats: `id text`, trn, STM and CTM."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from speecheval.errors import RequestError
from speecheval.io.columns import SYNONYMS
from speecheval.io.nist import label_columns, parse_ctm, parse_stm
from speecheval.io.tables import BadRowError, Problem, column_key, filled_lines
from speecheval.scoring.formats.detection import Format
from speecheval.scoring.formats.texts import Line
from speecheval.scoring.text.writing_systems import count_unspaced

_TIMES = r"\d+\.\d+\s+\d+(\.\d*)?|\d+\s+\d+\.\d+"
# How lines start in other formats. Read as `id text`, their times or columns would count as words.
_AMBIGUOUS_LINES = {
    "stm": re.compile(rf"(\S+\s+){{3}}({_TIMES})(\s|$)|\S+\s+[AB]\s+\S+\s+\d+\s+\d+\s"),
    "ctm": re.compile(rf"(\S+\s+){{2}}({_TIMES})\s"),
    "table": re.compile(rf"\S+\s+({_TIMES})\s|[^\t]+\t+[^\t]+\t+\S|[^\s,;|]+[,;|]"),
}
_DIGIT = re.compile(r"\d")
_LIKE_AN_ID = re.compile(r"[\d_/\\]|\w[-.]\w")
_ONE_LETTER_WORDS = "aeiouykvwsz"


def content_lines(path: Path) -> dict[str, str]:
    """Map `file:line` to the text of each line that is neither blank nor a `;;` comment."""
    return {origin: line for origin, line in filled_lines(path) if not line.startswith(";;")}


def parse_trn(origin: str, line: str) -> Line | Problem:
    text, bracket, rest = line.rpartition("(")
    if bracket and rest.endswith(")") and len(rest[:-1].split()) == 1:
        return Line(origin, rest[:-1].strip(), text.strip())
    return Problem(origin, "not `text (id)`")


def timed_lines(path: Path, file_format: Format) -> Iterable[Line | Problem]:
    """Yield each segment of an STM file, or each word of a CTM file."""
    labels = label_columns(line for _, line in filled_lines(path))
    for origin, line in content_lines(path).items():
        try:
            segment = parse_stm(line) if file_format == "stm" else parse_ctm(line)
        except BadRowError as error:
            yield Problem(origin, str(error))
            continue
        name = segment.id if file_format == "stm" else origin
        meta = labels(segment)
        yield Line(origin, name, segment.text, speaker=segment.speaker, segment=segment, meta=meta)


def starts_with_header(lines: Sequence[str], id_columns: Sequence[str]) -> bool:
    """Tell whether the first line looks like a table's header and not like an utterance."""
    if not lines:
        return False
    first, *others = (re.split(r"[\s,;|]", line)[0] for line in lines)
    if column_key(first) in (*id_columns, *SYNONYMS["id"]) and not _trn_id(lines[0]):
        return True
    only_first_lacks_digits = not _DIGIT.search(first) and all(map(_DIGIT.search, others))
    is_tab_separated = "\t" in lines[0] and " " not in lines[0]
    return only_first_lacks_digits and is_tab_separated and len(others) > 1


def guess_line_format(path: Path, lines: Sequence[str], format_key: str) -> Format:
    """Guess whether a file's lines are trn (`text (id)`) or `id text`.

    Raise an error if they look like STM, CTM or a table with no header, since times or other
    columns would then be scored as words.
    """

    def in_most_lines(found: Iterable[object]) -> bool:
        return 2 * sum(map(bool, found)) > len(lines)

    trn_ids = list(map(_trn_id, lines))
    if in_most_lines(trn_ids):
        # `u1 yes (laughs)` is not trn. Ids are unique and have digits, unlike such remarks.
        starts = [line.split()[0] for line in lines]
        starts_with_id = len(set(starts)) == len(starts) and all(map(_DIGIT.search, starts))
        if not starts_with_id or in_most_lines(map(_DIGIT.search, trn_ids)):
            return "trn"
    for name, pattern in _AMBIGUOUS_LINES.items():
        if in_most_lines(map(pattern.match, lines)):
            advice = f"set {format_key}={name}"
            if name == "table":
                name = "a table with no header"
                advice = "add a first line that names its columns, including id and text"
            raise RequestError(
                f"{path} is ambiguous: it may be {name}. If so, {advice}. If everything after the "
                f"first space is the transcript, set {format_key}=text. If the whole line is the "
                f"transcript, set {format_key}=lines."
            )
    return "text"


def look_like_ids(lines: Sequence[Line]) -> bool:
    """Tell whether the lines' first words look like utterance ids, and not like spoken words."""
    if not any(line.text for line in lines):
        return not lines
    if all(map(_has_letter_as_id, lines)):
        return any(line.id.lower() not in _ONE_LETTER_WORDS for line in lines)
    # In a script without spaces, a whole sentence with a number in it would pass for an id.
    others = (line for line in lines if line.text or not count_unspaced(line.id))
    return 2 * sum(1 for line in others if _LIKE_AN_ID.search(line.id)) > len(lines)


def layout_confirms_ids(path: Path, utterances: int) -> bool:
    """Tell whether a file's layout shows that each line starts with an id, and not a spoken word.

    Either a header or a tab after each line's first word shows this. `utterances` is how many
    utterances were read from the file. If the file has more lines than that, it has a header.
    """
    lines = content_lines(path).values()
    has_tabs = any("\t" in line for line in lines)
    has_space_after_id = any(re.match(r"\S+ +\S", line) for line in lines)
    return len(lines) > utterances or (has_tabs and not has_space_after_id)


def ambiguous_ids(name: str, example: str, format_keys: Sequence[str]) -> RequestError:
    def setting(value: str) -> str:
        return " ".join(f"{key}={value}" for key in format_keys)

    return RequestError(
        f"{name} is ambiguous: the first word of a line, such as {example[:40]!r}, may be an id or "
        f"part of the transcript. If the lines have no ids, set {setting('lines')}. "
        f"If they begin with ids, set {setting('text')}."
    )


def _trn_id(line: str) -> str:
    return parse_trn("", line).id or ""


def _has_letter_as_id(line: Line) -> bool:
    """Tell whether a line seems to start with a one-letter id, as in `b hello world`.

    `h e l l o` does not count, because its first letter is part of a spelled-out word.
    """
    words = line.text.split()
    is_spelled_out = len(words) > 2 and all(len(word) == 1 and word.isascii() for word in words)
    return bool(re.fullmatch("[a-zA-Z]", line.id)) and not is_spelled_out
