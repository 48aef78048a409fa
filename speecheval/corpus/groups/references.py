"""Find the references that are given for whole groups, rather than for single segments."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from speecheval.console import counted, log
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Utterance
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.scoring.normalizers import is_unscored


class GroupReference(NamedTuple):
    text: str | None
    sclite: bool = False


def group_references(
    groups: Mapping[str, Sequence[Utterance]], options: CorpusOptions, all_names: Collection[str]
) -> dict[str, GroupReference] | None:
    """Return the reference transcript of each group, or None if references are per segment.

    `all_names` names every group in the corpus, including any that `data.limit` or
    `data.sample_size` left out of `groups`.
    """
    if options.group_refs is not None:
        return _references_from_file(options.group_refs, groups, all_names)
    if options.group_text == "whole":
        return {name: _reference_in_rows(name, segments) for name, segments in groups.items()}
    _require_segment_references(groups, allow_repeats=options.group_text == "joined")
    return None


def is_ignored(segment: Utterance) -> bool:
    """Tell whether a segment's reference is the marker IGNORE_TIME_SEGMENT_IN_SCORING."""
    return is_unscored(str(segment.text or ""))


def _require_segment_references(
    groups: Mapping[str, Sequence[Utterance]], *, allow_repeats: bool
) -> None:
    """Check that each segment has its own reference, before a group's references are joined.

    Two patterns suggest that each reference covers a whole group. Either one raises RequestError:
    - Only some of a group's segments have a reference.
    - Most groups repeat one text in every segment. `allow_repeats` turns this check off.
    """
    hint = "If a row's text is the reference for its whole group, set data.group_text=whole."
    for name, segments in groups.items():
        missing = [each for each in segments if each.text is None]
        if 0 < len(missing) < len(segments):
            raise RequestError(
                f"{missing[0].where} has no reference, but other segments of {name} have one. "
                f"Give it a reference, which is empty if nothing is said. {hint}"
            )
    split = [segments for segments in groups.values() if len(segments) > 1]
    repeated = [own for own in split if own[0].text and all(s.text == own[0].text for s in own)]
    if not allow_repeats and len(repeated) > len(split) / 2:
        raise RequestError(
            f"In {counted(len(repeated), 'group')}, such as {repeated[0][0].group}, every segment "
            f"has the same reference. {hint} If the words really are said in each segment, "
            "set data.group_text=joined."
        )


def _reference_in_rows(name: str, segments: Sequence[Utterance]) -> GroupReference:
    """Return a group's reference under `data.group_text=whole`, taken from its segments' text.

    Every segment that has text must hold the same text: the reference for the whole group.
    """
    given = [each for each in segments if each.text is not None and not is_ignored(each)]
    if not given:
        return GroupReference(None)
    first, *others = [each for each in given if str(each.text).strip()] or given
    for other in others:
        if str(other.text).strip() != str(first.text).strip():
            raise RequestError(
                f"data.group_text=whole needs one reference for {name}, but "
                f"{first.where} and {other.where} differ."
            )
    return GroupReference(str(first.text), first.sclite)


def _references_from_file(
    path: str, names: Collection[str], all_names: Collection[str]
) -> dict[str, GroupReference]:
    from speecheval.scoring.matching.files import TranscriptReader

    lines = TranscriptReader().references(Path(path).expanduser()).lines
    references = {
        unicodedata.normalize("NFC", name): GroupReference(line.text, line.sclite)
        for name, line in lines.items()
    }
    if missing := [name for name in names if plain_id(name) not in references]:
        raise RequestError(
            f"data.group_refs={path} has no reference for {counted(len(missing), 'group')}, such "
            f"as {missing[0]}. Its ids must be values of the column that data.group_by names."
        )
    if unused := sorted(references.keys() - set(map(plain_id, all_names))):
        count = counted(len(unused), "reference")
        log.warning("The corpus has no audio for %s in %s, such as %s.", count, path, unused[0])
    return {name: references[plain_id(name)] for name in names}
