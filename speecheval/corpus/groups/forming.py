"""Divide a corpus's rows into groups, and choose the groups to evaluate."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from speecheval.corpus.clip import Clip
from speecheval.corpus.groups.joining import SegmentGroup, common_value, join_texts
from speecheval.corpus.groups.names import assign_groups
from speecheval.corpus.groups.order import order_segments
from speecheval.corpus.groups.references import GroupReference, group_references, is_ignored
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.sampling import take_sample
from speecheval.corpus.utterance import Entry, ExcludedRow, Utterance
from speecheval.io.tables import Problem, list_problems


@dataclass(frozen=True)
class Grouping:
    """The groups of segments that `data.group_by` forms, before any audio is checked."""

    members: Mapping[str, Sequence[Utterance]]  # Each group's segments, in order.
    references: Mapping[str, GroupReference] | None  # None if references are per segment.
    # The groups that have an excluded row. A row of an unknown group counts for every group.
    incomplete: Collection[str | None]

    def stranded(self, problems: Sequence[Problem]) -> list[Problem]:
        """Return a Problem for each usable segment that must be skipped with the rest of its group.

        This applies only when each group has a single reference. A group that lacks any segment is
        then skipped, because the missing segment's words would count as deletions.
        """
        if self.references is None:
            return []
        failed = {problem.id for problem in problems}
        return [
            Problem(each.where, f"another segment of {name} cannot be used", each.id)
            for name, segments in self.members.items()
            if name in self.incomplete or any(each.id in failed for each in segments)
            for each in segments
            if each.id not in failed
        ]

    def groups(self, usable: Mapping[str, Clip]) -> dict[str, SegmentGroup]:
        """Return the final groups, which contain only the segments that passed the checks."""
        groups = {}
        for name, members in self.members.items():
            # If two rows have the same id, only the first is usable.
            ids = dict.fromkeys(each.id for each in members if each.id in usable)
            clips = [usable[each] for each in ids if usable[each].utterance.group == name]
            segments = [clip.utterance for clip in clips]
            if not segments:
                continue
            if self.references is not None:
                text, sclite = self.references[name]
            else:
                text = None if segments[0].text is None else join_texts(s.text for s in segments)
                sclite = any(each.sclite for each in segments)
            expected = sum(not is_ignored(each) for each in members)
            groups[name] = SegmentGroup(
                [each.id for each in segments],
                _starts_s(clips),
                text=text,
                sclite=sclite,
                is_incomplete=name in self.incomplete or len(segments) < expected,
            )
        return groups


def form_groups(entries: Sequence[Entry], options: CorpusOptions) -> tuple[list[Entry], Grouping]:
    """Group a corpus's rows, and keep the groups that `data.limit` and `data.sample_size` select.

    Return the rows that are kept, and their Grouping. Rows that could not be read are always kept,
    since their group is unknown.
    """
    assert options.group_by is not None
    entries = assign_groups(entries, options.group_by)
    members: dict[str, list[Utterance]] = defaultdict(list)
    for entry in entries:
        if isinstance(entry, Utterance) and entry.group is not None:
            members[entry.group].append(entry)
    chosen = {name: members[name] for name in _choose_groups(members, options)}
    ordered = order_segments(chosen, options.order_by)
    dropped = members.keys() - chosen.keys()
    kept = [each for each in entries if not _groups_of(each) or _groups_of(each) - dropped]
    references = group_references(ordered, options, all_names=members)
    problems = [each for each in kept if isinstance(each, Problem)]
    unplaced = [each for each in problems if not _groups_of(each)]
    incomplete = {name for each in problems for name in _groups_of(each)}
    if references is None:
        return kept, Grouping(ordered, None, ordered.keys() if unplaced else incomplete)
    if unplaced:
        raise list_problems(
            "These rows cannot be skipped, because their words would be missing from a group that "
            "has one reference for all of its segments:",
            unplaced,
            "Fix them, or remove every row of their groups.",
        )
    return list(map(_without_own_text, kept)), Grouping(ordered, references, incomplete)


def _choose_groups(members: Mapping[str, Sequence[Utterance]], options: CorpusOptions) -> list[str]:
    # Sampling works on utterances, so each group is represented by one.
    representatives = [
        Utterance(name, segments[0].audio, speaker=common_value([s.speaker for s in segments]))
        for name, segments in list(members.items())[: options.limit]
    ]
    return [str(each.id) for each in take_sample(representatives, options)]


def _groups_of(entry: Entry) -> set[str | None]:
    if isinstance(entry, ExcludedRow):
        return {each.group for each in entry.segments}
    return set() if isinstance(entry, Problem) else {entry.group}


def _starts_s(clips: Sequence[Clip]) -> list[float]:
    if len({clip.utterance.audio_key for clip in clips}) == 1:
        return [clip.start / clip.recording.rate for clip in clips]
    return list(accumulate((clip.duration_s for clip in clips[:-1]), initial=0.0))


def _without_own_text(entry: Entry) -> Entry:
    if isinstance(entry, Problem) or is_ignored(entry):
        return entry
    return replace(entry, text=None)
