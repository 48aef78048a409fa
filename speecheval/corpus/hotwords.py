"""Read a job's hot words, from a file and from a column of the corpus."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from speecheval.architectures.decoding import BuiltInDecoding, Decoding
from speecheval.architectures.hotwords.lists import Hotwords, Phrases
from speecheval.console import log
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.utterance import Utterance
from speecheval.errors import RequestError
from speecheval.io.tables import (
    BadRowError,
    Problem,
    column_key,
    is_missing,
    is_unicode,
    list_problems,
)
from speecheval.scoring.analysis.keywords import read_keywords

_SEPARATOR = re.compile("[\t\n,;|\u3001\uff0c\uff1b]")
_WEIGHT = re.compile(r"(?<!\d):\s*-?[\d.]+$")
# NumPy prints an array without commas, and Python would read `['a' 'b']` as the one string `ab`.
_MISSING_COMMA = re.compile(r"""(?<=['"])\s+(?=['"])""")
_MOST_PROBLEMS = 10


def read_hotwords(decoding: Decoding, corpus: Corpus) -> Hotwords | None:
    """Return the hot words that `decoding` names, or None if it names none."""
    if not (isinstance(decoding, BuiltInDecoding) and decoding.boosts):
        return None
    shared = read_keywords(Path(decoding.hotwords).expanduser()) if decoding.hotwords else []
    by_utterance = {}
    if decoding.hotwords_column:
        utterances = [clip.utterance for clip in corpus.clips.values()]
        by_utterance = _read_column(utterances, decoding.hotwords_column)
    if decoding.hotwords_column and not any(by_utterance.values()):
        log.warning("The column %s has no hot words for any utterance.", decoding.hotwords_column)
    return Hotwords(_distinct(shared), by_utterance)


def _read_column(utterances: Sequence[Utterance], column: str) -> dict[str, Phrases]:
    rows = [{column_key(k): v for k, v in {**u.meta, **u.lists}.items()} for u in utterances]
    present = {name for row in rows for name in row}
    if column_key(column) not in present:
        raise RequestError(
            f"decoding.hotwords_column={column} names no column of the corpus, or one that is "
            f"empty. The further columns are: {', '.join(sorted(present)) or 'none'}."
        )
    lists, problems = {}, []
    for utterance, row in zip(utterances, rows, strict=True):
        try:
            lists[utterance.id] = _phrases(row.get(column_key(column)))
        except BadRowError as error:
            problems.append(Problem(utterance.where, str(error)))
    if problems:
        raise list_problems(
            f"The column {column} has cells that cannot be used as hot words:",
            problems[:_MOST_PROBLEMS],
            'Give a list such as ["Ada Lovelace", "Babbage"], or text with ; between the phrases.',
        )
    return lists


def _phrases(cell: object) -> Phrases:
    """Parse a cell that is a list, a list written as text, or phrases with separators."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if is_missing(cell):
        return ()
    if isinstance(cell, str):
        cell = _written_list(cell) if cell.lstrip().startswith("[") else _SEPARATOR.split(cell)
    if not isinstance(cell, list | tuple):
        raise BadRowError(f"{cell!r} is neither a list nor text")
    for phrase in cell:
        if not (isinstance(phrase, str) and is_unicode(phrase)):
            raise BadRowError(f"{phrase!r} is not text")
        if _WEIGHT.search(phrase):
            raise BadRowError(f"{phrase!r} seems to hold a weight")
    return _distinct(cell)


def _written_list(text: str) -> object:
    """Parse a list as JSON or Python writes it. pandas saves a list to CSV in Python's form."""
    with suppress(ValueError):
        return json.loads(text)
    try:
        return ast.literal_eval(_MISSING_COMMA.sub(",", text.strip()))
    except (ValueError, SyntaxError) as error:
        raise BadRowError(f"{text[:60]!r} is not a well-formed list") from error


def _distinct(phrases: Iterable[str]) -> Phrases:
    """Return the phrases sorted and without repeats, so that their order cannot matter."""
    return tuple(sorted({" ".join(phrase.split()) for phrase in phrases} - {""}))
