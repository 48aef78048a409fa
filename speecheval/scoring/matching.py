"""References and hypotheses, paired by id."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.io.nist import Segment, Word
from speecheval.io.tables import Problem, list_problems
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.normalizers import is_unscored
from speecheval.scoring.notation import tell_of_notation
from speecheval.scoring.wer import MAX_CHARACTERS

OnMismatch = Literal["fail", "score"]


@dataclass(frozen=True, slots=True)
class Line:
    """`meta`, `sclite` and `words` are as a Transcript's. `files` may hold its text.

    `column` names the cell that the text came from, if the line is a row of a table.
    """

    origin: str
    id: str
    text: str
    speaker: str | None = None
    segment: Segment | None = None
    meta: Mapping[str, Any] = field(default_factory=dict, hash=False)
    sclite: bool = False
    words: Sequence[Word] | None = field(default=None, hash=False)
    files: Sequence[Path] = ()
    column: str | None = None


@dataclass(frozen=True)
class Texts:
    """The references, or one system's hypotheses, by id. `name` says where they are from.

    `files` are those that were read. `key_to_settle_ids` is set if the lines' first words were
    taken as ids but do not look like ids.
    """

    name: str
    lines: Mapping[str, Line]
    format: str | None = None
    files: Sequence[Path] = ()
    is_folder: bool = False
    key_to_settle_ids: str | None = None


@dataclass(frozen=True)
class Matched:
    """`missing` had no hypothesis, `extra` no reference, and `unscored` ask to be left out.

    `files` are those that the texts were read from.
    """

    transcripts: list[Transcript]
    missing: list[str]
    extra: list[str]
    unscored: list[str]
    reference_words: Mapping[str, Sequence[Word]] = field(default_factory=dict)
    files: Sequence[Path] = ()


def as_texts(name: str, texts: Mapping[str, str]) -> Texts:
    if not isinstance(texts, Mapping):
        raise RequestError(f"{name} must map each id to its text, not be a {type(texts).__name__}.")
    for key, text in texts.items():
        if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
            raise RequestError(
                f"{name}[{key!r}] must be text of at most {MAX_CHARACTERS:,} characters."
            )
    return Texts(name, {k: Line(name, k, text) for k, text in texts.items()})


def match(ref: Texts, hyp: Texts, on_mismatch: OnMismatch) -> Matched:
    """With `score`, a missing hypothesis is empty, and an extra one is listed."""
    references, hypotheses = dict(ref.lines), dict(hyp.lines)
    unscored = [name for name, line in references.items() if is_unscored(line.text)]
    for name in unscored:
        del references[name]
        hypotheses.pop(name, None)
    if not references:
        raise RequestError(f"{ref.name} has no utterances.")
    tell_of_notation((line.text, line.sclite) for line in references.values())
    missing = [name for name in references if name not in hypotheses]
    extra = [name for name in hypotheses if name not in references]
    if (missing or extra) and (on_mismatch == "fail" or len(missing) == len(references)):
        problems = [
            Problem(references[name].origin, f"{name} has no hypothesis") for name in missing
        ]
        problems += [Problem(hypotheses[name].origin, f"{name} has no reference") for name in extra]
        raise list_problems(
            f"The ids of {ref.name} and {hyp.name} do not match:",
            problems,
            "on_mismatch=score takes a missing hypothesis as empty, and lists the extra ones."
            if len(missing) < len(references)
            else "",
        )
    transcripts = [
        Transcript(
            name,
            line.text,
            hypotheses[name].text if name in hypotheses else "",
            line.speaker,
            meta=line.meta,
            sclite=line.sclite,
            words=hypotheses[name].words if name in hypotheses else None,
        )
        for name, line in references.items()
    ]
    timed = {name: line.words for name, line in references.items() if line.words}
    return Matched(transcripts, missing, extra, unscored, timed)


def match_systems(
    ref: Texts | None, first: Texts, second: Texts, on_mismatch: OnMismatch
) -> list[list[Transcript]]:
    """Give two systems the same utterances. Those that `ref` lacks have no reference."""
    first, second = _by_plain_id(first), _by_plain_id(second)
    references = _by_plain_id(ref).lines if ref else {}
    every = {**second.lines, **first.lines, **references}
    unscored = [name for name, line in references.items() if is_unscored(line.text)]
    if unscored:
        log.warning("%d ids ask to be ignored: %s", len(unscored), " ".join(unscored))
    for name in unscored:
        del every[name]
    if not every:
        raise RequestError(f"{first.name} and {second.name} have no utterances.")
    for system in (first, second):
        missing = [name for name in every if name not in system.lines]
        others = (references, first.lines, second.lines)
        is_unrelated = any(other and other.keys().isdisjoint(system.lines) for other in others)
        if missing and (on_mismatch == "fail" or is_unrelated):
            raise list_problems(
                f"{system.name} lacks some of the ids:",
                [Problem(every[name].origin, f"{name} has no hypothesis") for name in missing],
                "" if is_unrelated else "on_mismatch=score takes a missing hypothesis as empty.",
            )
        if missing:
            log.warning("%s lacks %d ids, which count as empty.", system.name, len(missing))
    if ref and (extra := [name for name in every if name not in references]):
        log.warning(
            "%s has no reference for %d of %d ids, such as %s. The verdict is of the others alone; "
            "max_disagreement covers them all.", ref.name, len(extra), len(every), extra[0],
        )  # fmt: skip
    tell_of_notation((line.text, line.sclite) for line in references.values())
    return [
        [
            Transcript(
                str((first.lines.get(name) or line).id),
                references[name].text if name in references else None,
                system.lines[name].text if name in system.lines else "",
                line.speaker or (first.lines.get(name) or line).speaker,
                meta=line.meta or (first.lines.get(name) or line).meta,
                sclite=line.sclite,
                words=system.lines[name].words if name in system.lines else None,
            )
            for name, line in every.items()
        ]
        for system in (first, second)
    ]


def _by_plain_id(texts: Texts) -> Texts:
    """Key ids as a file of `id text` lines has to write them."""
    lines: dict[str, Line] = {}
    for line in texts.lines.values():
        if (other := lines.setdefault(plain_id(str(line.id)), line)) is not line:
            raise RequestError(f"{texts.name} has both {other.id!r} and {line.id!r}. Rename one.")
    return Texts(texts.name, lines)
