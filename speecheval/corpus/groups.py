"""`data.group_by`: segments are transcribed one by one, and each group of them is scored whole."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from speecheval.console import counted, log
from speecheval.corpus.clip import Clip
from speecheval.corpus.group_keys import audio_key, group_names, in_order
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.sampling import take_sample
from speecheval.corpus.utterance import Entry, ExcludedRow, Utterance
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.io.tables import Problem, list_problems
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.normalizers import is_unscored


@dataclass(frozen=True, slots=True)
class SegmentGroup:
    """The ids of a group's segments, in order, and the reference for all of them together.

    `starts_s` has each segment's start: in its recording where all lie in one file, and otherwise
    in their audio laid end to end. `sclite` says that the reference may use sclite's notation.
    """

    segments: Sequence[str]
    starts_s: Sequence[float]
    text: str | None
    sclite: bool = False


@dataclass(frozen=True)
class Grouping:
    """The groups of a corpus, before their audio is checked.

    `members` has each group's segments in order. `whole` is None where every segment has its own
    reference; otherwise it has each group's reference, and whether that is in sclite's notation.
    `incomplete` names the groups of which the corpus itself excludes a row.
    """

    members: Mapping[str, Sequence[Utterance]]
    whole: Mapping[str, tuple[str | None, bool]] | None
    incomplete: Collection[str | None] = ()

    def stranded(self, problems: Sequence[Problem]) -> list[Problem]:
        """List the good segments that must be skipped because their group has a bad one.

        Against a reference for the whole group, a lost segment's words would count as deletions.
        """
        if self.whole is None:
            return []
        failed = {problem.id for problem in problems}
        return [
            Problem(each.origin or each.id, f"another segment of {name} cannot be used", each.id)
            for name, segments in self.members.items()
            if name in self.incomplete or any(each.id in failed for each in segments)
            for each in segments
            if each.id not in failed
        ]

    def groups(self, usable: Mapping[str, Clip]) -> dict[str, SegmentGroup]:
        """Return the groups, each with those of its segments that passed the checks."""
        groups = {}
        for name, members in self.members.items():
            # Of two rows with one id, only the first is usable.
            ids = dict.fromkeys(each.id for each in members if each.id in usable)
            clips = [usable[each] for each in ids if usable[each].utterance.group == name]
            if not (segments := [clip.utterance for clip in clips]):
                continue
            if self.whole is not None:
                text, sclite = self.whole[name]
            else:
                text = None if segments[0].text is None else _joined(s.text for s in segments)
                sclite = any(each.sclite for each in segments)
            groups[name] = SegmentGroup(
                segments=[each.id for each in segments],
                starts_s=_starts_s(clips),
                text=text,
                sclite=sclite,
            )
        return groups


def form_groups(entries: Sequence[Entry], options: CorpusOptions) -> tuple[list[Entry], Grouping]:
    """Group a corpus's rows, and keep the groups that `limit` and `sample_size` ask for.

    Rows that could not be read stay, since nothing says which group they belong to.
    """
    assert options.group_by is not None
    entries = group_names(entries, options.group_by)
    members: dict[str, list[Utterance]] = defaultdict(list)
    for entry in entries:
        if isinstance(entry, Utterance) and entry.group is not None:
            members[entry.group].append(entry)
    ordered = in_order({name: members[name] for name in _chosen(members, options)}, options)
    not_chosen = members.keys() - ordered.keys()
    kept = [each for each in entries if not (own := _groups_of(each)) or not own <= not_chosen]
    if options.group_refs is not None:
        whole = _references_from_file(options.group_refs, ordered, members)
    elif options.group_text == "whole":
        whole = {name: _whole_reference(name, segments) for name, segments in ordered.items()}
    else:
        _require_own_references(ordered, told=options.group_text == "joined")
        return kept, Grouping(ordered, None)
    problems = [each for each in kept if isinstance(each, Problem)]
    if unplaced := [each for each in problems if not _groups_of(each)]:
        raise list_problems(
            "These rows cannot be skipped, because their words would be missing from a group that "
            "has one reference for all of its segments:",
            unplaced,
            "Fix them, or remove every row of their groups.",
        )
    incomplete = {name for each in problems for name in _groups_of(each)}
    return list(map(_without_own_text, kept)), Grouping(ordered, whole, incomplete)


def join_transcripts(
    groups: Mapping[str, SegmentGroup], segments: Sequence[Transcript]
) -> list[Transcript]:
    """Join the segments' transcripts into one for each group.

    A group keeps the speaker and the further columns that all of its segments share.
    """
    by_id = {each.id: each for each in segments}
    joined = []
    for name, group in groups.items():
        parts = [by_id[each] for each in group.segments]
        faults = words = None
        if parts[0].words is not None:
            words = [
                replace(word, start=start_s + word.start, end=start_s + word.end)
                for part, start_s in zip(parts, group.starts_s, strict=True)
                for word in part.words or ()
            ]
        if parts[0].faults is not None:
            faults = list(dict.fromkeys(fault for part in parts for fault in part.faults or ()))
        joined.append(
            Transcript(
                id=name,
                text=group.text,
                pred_text=_joined(part.pred_text for part in parts),
                speaker=_shared([part.speaker for part in parts]),
                duration_s=sum(part.duration_s or 0.0 for part in parts),
                meta=_shared_columns([part.meta for part in parts]),
                sclite=group.sclite,
                words=words,
                faults=faults,
                detected_language=_shared([part.detected_language for part in parts]),
            )
        )
    return joined


def join_missed_speech(
    groups: Mapping[str, SegmentGroup], fields: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Give each group the missed speech in its segments' stored `fields`, on the group's clock."""
    joined = {}
    for name, group in groups.items():
        checked = [
            (start_s, fields[each])
            for each, start_s in zip(group.segments, group.starts_s, strict=True)
            if "missed_speech" in fields.get(each, ())
        ]
        if checked:
            joined[name] = {
                "missed_speech_s": sum(own["missed_speech_s"] for _, own in checked),
                "missed_speech": [
                    [round(start_s + time_s, 3) for time_s in span]
                    for start_s, own in checked
                    for span in own["missed_speech"]
                ],
            }
    return joined


def _groups_of(entry: Entry) -> set[str | None]:
    if isinstance(entry, ExcludedRow):
        return {each.group for each in entry.segments}
    return set() if isinstance(entry, Problem) else {entry.group}


def _starts_s(clips: Sequence[Clip]) -> list[float]:
    if len({audio_key(clip.utterance) for clip in clips}) == 1:
        return [clip.start / clip.recording.rate for clip in clips]
    return list(accumulate((clip.duration_s for clip in clips[:-1]), initial=0.0))


def _chosen(members: Mapping[str, Sequence[Utterance]], options: CorpusOptions) -> list[str]:
    names = list(members)[: options.limit]
    if not options.sample_size:
        return names
    stand_ins = [
        replace(members[name][0], id=name, speaker=_shared([s.speaker for s in members[name]]))
        for name in names
    ]
    return [str(each.id) for each in take_sample(stand_ins, options)]


def _require_own_references(groups: Mapping[str, Sequence[Utterance]], *, told: bool) -> None:
    """Refuse references that seem to be for whole groups, which joining would get wrong."""
    hint = "If a row's text is the reference for its whole group, set data.group_text=whole."
    for name, segments in groups.items():
        missing = [each for each in segments if each.text is None]
        if 0 < len(missing) < len(segments):
            raise RequestError(
                f"{missing[0].origin or missing[0].id} has no reference, but other segments of "
                f"{name} have one. Give it a reference, which is empty if nothing is said. {hint}"
            )
    split = [segments for segments in groups.values() if len(segments) > 1]
    repeated = [own for own in split if own[0].text and all(s.text == own[0].text for s in own)]
    if not told and len(repeated) > len(split) / 2:
        raise RequestError(
            f"In {counted(len(repeated), 'group')}, such as {repeated[0][0].group}, every segment "
            f"has the same reference. {hint} If the words really are said in each segment, "
            "set data.group_text=joined."
        )


def _whole_reference(name: str, segments: Sequence[Utterance]) -> tuple[str | None, bool]:
    """Return the one reference that a group's rows give. Some of them may leave it out."""
    given = [each for each in segments if each.text is not None and not _is_ignored(each)]
    written = [each for each in given if str(each.text).strip()] or given
    for other in written:
        if str(other.text).strip() != str(written[0].text).strip():
            raise RequestError(
                f"data.group_text=whole needs one reference for {name}, but "
                f"{written[0].origin or written[0].id} and {other.origin or other.id} differ."
            )
    return (str(written[0].text), written[0].sclite) if written else (None, False)


def _references_from_file(
    path: str, names: Collection[str], all_names: Collection[str]
) -> dict[str, tuple[str | None, bool]]:
    from speecheval.scoring.transcript_files import Reading

    written = Reading().references(Path(path).expanduser()).lines
    lines = {unicodedata.normalize("NFC", name): line for name, line in written.items()}
    if missing := [name for name in names if plain_id(name) not in lines]:
        raise RequestError(
            f"data.group_refs={path} has no reference for {counted(len(missing), 'group')}, such "
            f"as {missing[0]}. Its ids must be values of the column that data.group_by names."
        )
    if unused := sorted(lines.keys() - set(map(plain_id, all_names))):
        log.warning(
            "The corpus has no audio for %s in %s, such as %s.",
            counted(len(unused), "reference"),
            path,
            unused[0],
        )
    return {name: (lines[plain_id(name)].text, lines[plain_id(name)].sclite) for name in names}


def _without_own_text(entry: Entry) -> Entry:
    if isinstance(entry, Problem) or _is_ignored(entry):
        return entry
    return replace(entry, text=None)


def _is_ignored(segment: Utterance) -> bool:
    return is_unscored(str(segment.text or ""))


def _joined(texts: Iterable[str | None]) -> str:
    return " ".join(text.strip() for text in texts if text and text.strip())


def _shared(values: Sequence[str | None]) -> str | None:
    return values[0] if len(set(values)) == 1 else None


def _shared_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        key: value
        for key, value in rows[0].items()
        if all(key in row and str(row[key]) == str(value) for row in rows)
    }
