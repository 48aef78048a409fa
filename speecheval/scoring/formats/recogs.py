"""Read icefall's recogs files, with lines such as `id:  ref=['A', 'B']` and `id:  hyp=['A']`."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from speecheval.errors import RequestError
from speecheval.io.tables import Problem, filled_lines
from speecheval.scoring.formats.texts import Line

RECOGS_LINE = re.compile(r"(?P<id>\S.*?):\s+(?P<field>(?:timestamp_)?(?:ref|hyp))=(?P<value>.*)")


def has_recogs_field(path: Path, field: str) -> bool:
    found = (RECOGS_LINE.fullmatch(line) for _, line in filled_lines(path))
    return any(each and each["field"] == field for each in found)


def recogs_lines(path: Path, field: str) -> Iterator[Line | Problem]:
    """Yield the file's references if `field` is "ref", or its hypotheses if `field` is "hyp"."""
    if not has_recogs_field(path, field):
        raise RequestError(f"{path} has none of icefall's `id:  {field}=[...]` lines.")
    for origin, line in filled_lines(path):
        if not (found := RECOGS_LINE.fullmatch(line)):
            yield Problem(origin, "not `id:  ref=[...]` or `id:  hyp=[...]`")
        elif found["field"] == field:
            text = _text(found["value"])
            if text is None:
                yield Problem(origin, f"its {field} is not a complete list of quoted words")
            else:
                yield Line(origin, found["id"], text)


def _text(value: str) -> str | None:
    """Convert a printed list such as `['A', 'B']` to `A B`, or return None if it is malformed.

    Some icefall recipes print plain text instead of a list. Such text is returned unchanged.
    """
    if not re.match(r"""\[\s*(['"\]]|$)""", value):
        return value
    try:
        words = ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return None
    is_words = isinstance(words, list) and all(isinstance(word, str) for word in words)
    return " ".join(words) if is_words else None
