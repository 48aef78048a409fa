"""Reads a stored run's transcripts, with new references in place of the stored ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from speecheval.compare.references import NewReferences
from speecheval.corpus.groups.joining import join_texts
from speecheval.io.ids import plain_id
from speecheval.results.run import Run
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.formats.texts import Line


@dataclass(frozen=True)
class StoredUtterance:
    """One line of utterances.jsonl, and the transcript to score in its place.

    `parts` are what the model transcribed one by one: a group's segments, or else the utterance.
    """

    fields: Mapping[str, Any]
    transcript: Transcript
    parts: Sequence[Transcript]

    @property
    def has_lost_reference(self) -> bool:
        return self.transcript.text is None and self.fields["text"] is not None


def read_utterances(run: Run, references: NewReferences | None) -> list[StoredUtterance]:
    rows, segments = run.utterances(), {row["id"]: row for row in run.segments()}
    utterances = []
    for row, transcript in zip(rows, run.transcripts(rows), strict=True):
        parts = [_segment(segments[name], transcript) for name in row.get("segment_ids", ())]
        stored = StoredUtterance(row, transcript, parts or [transcript])
        utterances.append(_with_references(stored, references) if references else stored)
    return utterances


def _segment(row: Mapping[str, Any], group: Transcript) -> Transcript:
    return Transcript(
        id=row["id"],
        text=row["text"],
        pred_text=row["pred_text"],
        duration_s=row["duration"],
        sclite=group.sclite,
    )


def _with_references(stored: StoredUtterance, references: NewReferences) -> StoredUtterance:
    transcript = _with_line(stored.transcript, references.utterances)
    if "segment_ids" not in stored.fields:
        return StoredUtterance(stored.fields, transcript, [transcript])
    segments = [_with_line(each, references.segments) for each in stored.parts]
    group = StoredUtterance(stored.fields, transcript, segments)
    referenced = [each for each in segments if each.text is not None]
    return _with_only(group, referenced) if 0 < len(referenced) < len(segments) else group


def _with_line(transcript: Transcript, lines: Mapping[str, Line]) -> Transcript:
    line = lines.get(plain_id(transcript.id))
    if line is None:
        return replace(transcript, text=None)
    return replace(
        transcript,
        text=line.text,
        sclite=line.sclite,
        speaker=line.speaker or transcript.speaker,
        meta={**transcript.meta, **line.meta},
    )


def _with_only(group: StoredUtterance, segments: Sequence[Transcript]) -> StoredUtterance:
    """Return a group that has only these of its segments.

    The group loses its word times, which are not stored segment by segment.
    """
    pred_text = join_texts(each.pred_text for each in segments)
    duration_s = sum(each.duration_s or 0.0 for each in segments)
    transcript = replace(group.transcript, pred_text=pred_text, duration_s=duration_s, words=None)
    fields = {name: value for name, value in group.fields.items() if name != "words"}
    ids = [each.id for each in segments]
    fields |= {"pred_text": pred_text, "duration": duration_s, "segment_ids": ids}
    return StoredUtterance(fields, transcript, segments)
