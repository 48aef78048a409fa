"""Reads `ref=`, and matches the new references with the test sets of stored runs."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from speecheval.config.analysis import listed
from speecheval.console import counted, log
from speecheval.corpus.groups.joining import join_texts
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.results.formatting import joined
from speecheval.results.run import Run
from speecheval.scoring.formats.texts import Line, Texts
from speecheval.scoring.matching.by_id import OnMismatch, by_plain_id
from speecheval.scoring.matching.files import TranscriptReader
from speecheval.scoring.matching.without_ids import share_ids
from speecheval.scoring.normalizers import is_unscored

# Lines of a run's utterances.jsonl or segments.jsonl, by plain id.
_Rows = Mapping[str, Mapping[str, Any]]
_HOW_TO_NAME = "Give each test set its own file, as in ref=SET:FILE,SET:FILE."


@dataclass(frozen=True)
class ReferenceFile:
    """New references. Without a `test_set`, they are for every test set whose ids they have."""

    texts: Texts
    test_set: str | None = None


@dataclass(frozen=True)
class NewReferences:
    """The new references of one test set, by plain id. An id that is absent is not scored.

    `segments` is filled if the run grouped its segments, and the file has a line for each segment.
    """

    source: str
    utterances: Mapping[str, Line]
    segments: Mapping[str, Line] = field(default_factory=dict)


@dataclass(frozen=True)
class _TestSet:
    """The runs that have the same ids, references and audio."""

    runs: Sequence[Run]

    @cached_property
    def names(self) -> list[str]:
        return [str(run.row["test_set"] or run.row["data"]) for run in self.runs]

    @cached_property
    def utterances(self) -> _Rows:
        return {plain_id(row["id"]): row for row in self.runs[0].utterances()}

    @cached_property
    def segments(self) -> _Rows:
        return {plain_id(row["id"]): row for row in self.runs[0].segments()}

    @cached_property
    def _single_segments(self) -> set[str]:
        """The ids of the groups that consist of one segment with the same id."""
        return {
            name
            for name, segment in self.segments.items()
            if self.utterances.get(name, {}).get("segment_ids") == [segment["id"]]
        }

    @cached_property
    def scored_segments(self) -> set[str]:
        """The segments that were scored, by their own reference or by their group's."""
        scored = (row for row in self.utterances.values() if row["text"] is not None)
        return {plain_id(name) for row in scored for name in row.get("segment_ids", ())}

    def rows_for(self, texts: Texts) -> _Rows:
        """Return the set's utterances or its segments, whichever `texts` has references for."""
        for rows in (self.utterances, self.segments):
            if texts.lines.keys() == rows.keys():
                return rows
        ids = texts.lines.keys() - self._single_segments
        groups, segments = ids & self.utterances.keys(), ids & self.segments.keys()
        if groups and segments:
            raise RequestError(
                f"{texts.name} has ids of both groups and segments of {self.names[0]}, such as "
                f"the group {min(groups)} and the segment {min(segments)}. Give a file with "
                "exactly the ids of the run's groups, or exactly those of its segments."
            )
        return self.segments if segments else self.utterances


def leave_out_incomplete_groups(runs: Sequence[Run]) -> set[str]:
    """Return the plain ids of the groups of which a run skipped a segment, and warn of them.

    A text for the whole of such a group has words that the run never heard.
    """
    rows = [row for run in runs if run.row["skipped"] for row in run.utterances()]
    ids = {plain_id(row["id"]) for row in rows if row.get("incomplete")}
    if ids and len(ids) == runs[0].row["utterances"]:
        raise RequestError(
            f"Every group of {runs[0].row['test_set']} may be missing a segment that was skipped, "
            "so none can be scored against a text for the whole group. Fix or remove the rows "
            "that the run's skipped.jsonl lists, and evaluate again."
        )
    if ids:
        log.warning(
            "The error rates leave out %s of %s, such as %s, because a segment was skipped.",
            counted(len(ids), "group"),
            runs[0].row["test_set"],
            min(ids),
        )
    return ids


def read_reference_files(ref: str | None, reader: TranscriptReader) -> list[ReferenceFile]:
    """Read the files that `ref=` names: `FILE`, `FILE,FILE` or `SET:FILE,SET:FILE`."""

    def exists(name: str) -> bool:
        return os.path.exists(os.path.expanduser(name))

    def read(part: str) -> ReferenceFile:
        test_set, _, name = ("", "", part) if exists(part) else part.rpartition(":")
        return ReferenceFile(reader.references(Path(name).expanduser()), test_set or None)

    return [read(part) for part in ([ref] if ref and exists(ref) else listed(ref))]


def match_references(
    files: Sequence[ReferenceFile], runs: Sequence[Run], on_mismatch: OnMismatch
) -> dict[str, NewReferences]:
    """Return the new references of each test set that has some, by the `data_hash` of its runs."""
    runs_by_hash = defaultdict(list)
    for run in runs:
        runs_by_hash[run.row["data_hash"]].append(run)
    sets = {data_hash: _TestSet(members) for data_hash, members in runs_by_hash.items()}
    matched: dict[str, NewReferences] = {}
    for file in files:
        texts, covered = _covered_sets(file, sets)
        for data_hash, test_set in covered.items():
            if data_hash in matched:
                raise RequestError(
                    f"Both {matched[data_hash].source} and {texts.name} have references for "
                    f"{test_set.names[0]}. {_HOW_TO_NAME}"
                )
            matched[data_hash] = _new_references(texts, test_set, on_mismatch)
    if files and (kept := [each.names[0] for key, each in sets.items() if key not in matched]):
        log.warning("ref= has no references for %s, so the stored ones are kept.", joined(kept))
    return matched


def _covered_sets(
    file: ReferenceFile, sets: Mapping[str, _TestSet]
) -> tuple[Texts, dict[str, _TestSet]]:
    """Return a file's references by plain id, and the test sets that the file is for."""
    named = {key: each for key, each in sets.items() if file.test_set in (None, *each.names)}
    if not named:
        known = joined(name for each in sets.values() for name in each.names)
        raise RequestError(f"ref= names the test set {file.test_set}, but the runs are on {known}.")
    # A file without ids, such as the subtitles of one recording, takes its ids from the runs.
    ids = {name: Line("the runs", name, "") for each in named.values() for name in each.utterances}
    with_ids, _ = share_ids(file.texts, [Texts("the runs", ids)])
    texts = by_plain_id(with_ids or file.texts)
    covered = {
        key: each for key, each in named.items() if texts.lines.keys() & each.rows_for(texts)
    }
    if not covered:
        raise RequestError(
            f"{texts.name} has none of the ids of {joined(s.names[0] for s in named.values())}, "
            f"such as {next(iter(ids))}."
        )
    _require_unambiguous_ids(texts, list(covered.values()))
    used = {name for each in covered.values() for name in each.rows_for(texts)}
    if unused := [name for name in texts.lines if name not in used]:
        count = counted(len(unused), "reference")
        log.warning(
            "No run has a transcript for %s in %s, such as %s.", count, texts.name, unused[0]
        )
    return texts, covered


def _require_unambiguous_ids(texts: Texts, sets: Sequence[_TestSet]) -> None:
    """Refuse a file if one of its ids stands for different utterances in two test sets."""
    first_use: dict[str, tuple[_TestSet, Mapping[str, Any]]] = {}
    for test_set in sets:
        for name, row in test_set.rows_for(texts).items():
            other_set, other_row = first_use.setdefault(name, (test_set, row))
            if other_set is not test_set and name in texts.lines and not _is_same(row, other_row):
                raise RequestError(
                    f"The id {name} in {texts.name} stands for different utterances in the runs "
                    f"{other_set.runs[0].id} ({other_set.names[0]}) and {test_set.runs[0].id} "
                    f"({test_set.names[0]}). {_HOW_TO_NAME}"
                )


def _is_same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Tell whether two stored utterances have the same audio file and times, or the same text."""

    def agree(*keys: str) -> bool:
        return bool(first.get(keys[0])) and all(first.get(key) == second.get(key) for key in keys)

    return agree("audio_filepath", "offset", "channel") or agree("text", "duration")


def _new_references(texts: Texts, test_set: _TestSet, on_mismatch: OnMismatch) -> NewReferences:
    rows = test_set.rows_for(texts)
    missing = [name for name in rows if name not in texts.lines]
    if missing:
        lack = (
            f"{texts.name} has no reference for {len(missing):,} of the {len(rows):,} ids of "
            f"{test_set.names[0]}, such as {missing[0]}."
        )
        was_scored = any(
            rows[name]["text"] is not None or name in test_set.scored_segments for name in missing
        )
        if on_mismatch == "fail" and was_scored:
            raise RequestError(f"{lack} Add them, or set on_mismatch=score to leave them unscored.")
        log.warning("%s The error rates leave those ids out.", lack)
    lines = {name: texts.lines[name] for name in rows if name in texts.lines}
    if ignored := [name for name, line in lines.items() if is_unscored(line.text)]:
        log.warning("%d ids are marked to be ignored: %s", len(ignored), " ".join(ignored))
    lines = {name: line for name, line in lines.items() if not is_unscored(line.text)}
    if rows is test_set.utterances:
        incomplete = leave_out_incomplete_groups(test_set.runs)
        found = NewReferences(texts.name, {k: v for k, v in lines.items() if k not in incomplete})
    else:
        found = NewReferences(texts.name, _join_segments(lines, test_set.utterances), lines)
    if not found.utterances:
        raise RequestError(f"{texts.name} leaves nothing of {test_set.names[0]} to score.")
    return found


def _join_segments(lines: Mapping[str, Line], groups: _Rows) -> dict[str, Line]:
    """Return each group's reference, joined from those of its segments that `lines` has."""
    joined_lines = {}
    for name, group in groups.items():
        if ids := [each for each in map(plain_id, group["segment_ids"]) if each in lines]:
            text = join_texts(lines[each].text for each in ids)
            joined_lines[name] = replace(lines[ids[0]], id=name, text=text, speaker=None, meta={})
    return joined_lines
