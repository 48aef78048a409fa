"""Bring references and hypotheses to the same ids, where their files do not state them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from speecheval.console import counted, log
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.scoring.by_time import share_times
from speecheval.scoring.formats.recordings import READERS
from speecheval.scoring.matching import Line, Texts
from speecheval.scoring.scripts import count_unspaced

_ID = re.compile(r"[\d_/\\]|\w[-.]\w")
_ONE_LETTER_WORDS = "aeiouykvwsz"


def share_ids(ref: Texts | None, hyps: Sequence[Texts]) -> tuple[Texts | None, Sequence[Texts]]:
    """Pair by line number, by time or by recording, as the formats call for."""
    sides = [ref, *hyps] if ref else list(hyps)
    _require_certain_ids(sides)
    if any(map(_is_numbered, sides)):
        sides = _pair_lines(sides)
    ref, hyps = share_times(sides[0], sides[1:]) if ref else share_times(None, sides)
    sides = _pair_single_recordings([ref, *hyps] if ref else list(hyps))
    return (sides[0], sides[1:]) if ref else (None, sides)


def look_like_ids(lines: Sequence[Line]) -> bool:
    """Tell whether most first words of `id text` lines are ids, and not the start of a sentence."""
    if not any(line.text for line in lines):
        return not lines
    if all(_is_lettered(line) for line in lines):
        return any(line.id.lower() not in _ONE_LETTER_WORDS for line in lines)
    # In a script without spaces, a sentence with a number in it is one word that has a digit.
    like_ids = [
        line for line in lines if _ID.search(line.id) and (line.text or not count_unspaced(line.id))
    ]
    return 2 * len(like_ids) > len(lines)


def _is_lettered(line: Line) -> bool:
    """Tell whether a line starts with a letter for an id, and is not just spelled out."""
    words = line.text.split()
    is_spelled_out = len(words) > 2 and all(len(word) == 1 and word.isascii() for word in words)
    return bool(re.fullmatch("[a-zA-Z]", line.id)) and not is_spelled_out


def ambiguous_ids(name: str, example: str, keys: Sequence[str]) -> RequestError:
    def setting(value: str) -> str:
        return " ".join(f"{key}={value}" for key in keys)

    return RequestError(
        f"{name} is ambiguous: the first word of a line, such as {example[:40]!r}, may be an id or "
        f"part of the transcript. If the lines have no ids, set {setting('lines')}. "
        f"If they begin with ids, set {setting('text')}."
    )


def _require_certain_ids(sides: Sequence[Texts]) -> None:
    """Refuse first words that may not be ids, unless another file has them as its ids."""
    certain = {
        plain_id(line.segment.recording if line.segment else str(line.id))
        for texts in sides
        if not texts.key_to_settle_ids
        for line in texts.lines.values()
    }
    doubtful = [each for each in sides if each.key_to_settle_ids and certain.isdisjoint(each.lines)]
    if doubtful:
        keys = dict.fromkeys(str(each.key_to_settle_ids) for each in doubtful)
        raise ambiguous_ids(doubtful[0].name, next(iter(doubtful[0].lines)), list(keys))


def _is_numbered(texts: Texts) -> bool:
    return texts.format == "lines" and not texts.is_folder


def _is_one_recording(texts: Texts) -> bool:
    return texts.format in READERS and not texts.is_folder


def _pair_lines(sides: Sequence[Texts]) -> list[Texts]:
    """Pair lines by number. Beside a single recording, all the lines are that recording's text."""
    named = [each for each in sides if not _is_numbered(each)]
    if not named:
        return _same_numbers(sides)
    for other in named:
        recordings = {
            line.segment.recording if line.segment else name for name, line in other.lines.items()
        }
        if len(recordings) != 1:
            numbered = next(filter(_is_numbered, sides))
            raise RequestError(
                f"The lines of {numbered.name} have no ids, so they cannot be matched with the "
                f"utterances of {other.name}. Add the ids, or read both files as lines with "
                "ref_format=lines hyp_format=lines."
            )
    (name,) = recordings

    def joined(texts: Texts) -> Texts:
        text = " ".join(line.text for line in texts.lines.values() if line.text)
        return replace(texts, lines={name: Line(texts.name, name, text)})

    return [joined(each) if _is_numbered(each) else each for each in sides]


def _same_numbers(sides: Sequence[Texts]) -> list[Texts]:
    """Keep the lines that have text in any file. A blank line in the others is an empty text."""
    filled = {number for each in sides for number, line in each.lines.items() if line.text}
    if any(not filled <= each.lines.keys() for each in sides):
        counts = ", and ".join(f"{s.name} has {counted(len(s.lines), 'line')}" for s in sides)
        raise RequestError(
            f"Lines with no ids are paired in order, but {counts}. "
            "Keep a blank line for an empty transcript."
        )
    return [
        replace(
            each, lines={number: line for number, line in each.lines.items() if number in filled}
        )
        for each in sides
    ]


def _pair_single_recordings(sides: list[Texts]) -> list[Texts]:
    """Pair files of one recording each, whose names need not agree: ref.srt and hyp.srt."""
    stated = [each for each in sides if not _is_one_recording(each)]
    if len(stated) == len(sides) or any(len(each.lines) != 1 for each in sides):
        return sides
    log.info("Scoring the whole recording as one utterance.")
    (name,) = (stated or sides)[0].lines

    def renamed(texts: Texts) -> Texts:
        (line,) = texts.lines.values()
        return replace(texts, lines={name: replace(line, id=name)})

    return [renamed(each) if _is_one_recording(each) else each for each in sides]
