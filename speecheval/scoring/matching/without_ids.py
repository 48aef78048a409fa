"""Give references and hypotheses the same ids, if their files have no ids in common."""

from collections.abc import Sequence
from dataclasses import replace

from speecheval.console import counted, log
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.scoring.formats.recordings import READERS
from speecheval.scoring.formats.text_lines import ambiguous_ids
from speecheval.scoring.formats.texts import Line, Texts
from speecheval.scoring.matching.by_time import match_by_time


def share_ids(ref: Texts | None, hyps: Sequence[Texts]) -> tuple[Texts | None, Sequence[Texts]]:
    """Give corresponding references and hypotheses the same utterance id.

    Depending on the files' formats, they are paired by line number, by timestamp or by recording.
    """
    files = [ref, *hyps] if ref else list(hyps)
    _require_certain_ids(files)
    if any(map(_is_numbered, files)):
        files = _pair_lines(files)
    files = _pair_single_recordings(match_by_time(files, has_reference=ref is not None))
    return (files[0], files[1:]) if ref else (None, files)


def _require_certain_ids(files: Sequence[Texts]) -> None:
    """Refuse a file if it is unclear whether the first word of each line is an id or is speech.

    A doubtful file is accepted if any of its first words is an utterance id in another file.
    """
    certain = {
        plain_id(line.segment.recording if line.segment else str(line.id))
        for texts in files
        if not texts.key_to_confirm_ids
        for line in texts.lines.values()
    }
    doubtful = [
        each for each in files if each.key_to_confirm_ids and certain.isdisjoint(each.lines)
    ]
    if doubtful:
        keys = dict.fromkeys(str(each.key_to_confirm_ids) for each in doubtful)
        raise ambiguous_ids(doubtful[0].name, next(iter(doubtful[0].lines)), list(keys))


def _is_numbered(texts: Texts) -> bool:
    return texts.format == "lines" and not texts.is_folder


def _is_one_recording(texts: Texts) -> bool:
    return texts.format in READERS and not texts.is_folder


def _pair_lines(files: Sequence[Texts]) -> list[Texts]:
    """Match the files' utterances when at least one file has only text, with no utterance ids.

    If no file has ids, lines are paired by line number. Otherwise, each file with ids must hold a
    single recording, and each file without ids is joined into one transcript of that recording.
    """
    named = [each for each in files if not _is_numbered(each)]
    if not named:
        return _drop_blank_lines(files)
    for other in named:
        recordings = {
            line.segment.recording if line.segment else name for name, line in other.lines.items()
        }
        if len(recordings) != 1:
            numbered = next(filter(_is_numbered, files))
            raise RequestError(
                f"The lines of {numbered.name} have no ids, so they cannot be matched with the "
                f"utterances of {other.name}. Add the ids, or read both files as lines with "
                "ref_format=lines hyp_format=lines."
            )
    (name,) = recordings

    def joined(texts: Texts) -> Texts:
        text = " ".join(line.text for line in texts.lines.values() if line.text)
        return replace(texts, lines={name: Line(texts.name, name, text)})

    return [joined(each) if _is_numbered(each) else each for each in files]


def _drop_blank_lines(files: Sequence[Texts]) -> list[Texts]:
    """Drop the lines that are blank in every file. Any other blank line is an empty transcript."""
    filled = {number for each in files for number, line in each.lines.items() if line.text}
    if any(not filled <= each.lines.keys() for each in files):
        counts = ", and ".join(f"{s.name} has {counted(len(s.lines), 'line')}" for s in files)
        raise RequestError(
            f"Lines with no ids are paired in order, but {counts}. "
            "Keep a blank line for an empty transcript."
        )
    return [
        replace(each, lines={key: line for key, line in each.lines.items() if key in filled})
        for each in files
    ]


def _pair_single_recordings(files: list[Texts]) -> list[Texts]:
    """Give the same id to files that each hold one recording, such as ref.srt and hyp.srt."""
    with_ids = [each for each in files if not _is_one_recording(each)]
    if len(with_ids) == len(files) or any(len(each.lines) != 1 for each in files):
        return files
    log.info("Scoring the whole recording as one utterance.")
    (name,) = (with_ids or files)[0].lines

    def renamed(texts: Texts) -> Texts:
        (line,) = texts.lines.values()
        return replace(texts, lines={name: replace(line, id=name)})

    return [renamed(each) if _is_one_recording(each) else each for each in files]
