"""Join the results of a group's segments into one result for the group."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from speecheval.scoring.alignment import Transcript


@dataclass(frozen=True, slots=True)
class SegmentGroup:
    """Segments that are scored together as one utterance.

    `starts_s` has each segment's start time in the recording. If the segments are in separate
    files, the start times are calculated as if the segments were concatenated.
    """

    segments: Sequence[str]  # The ids, in order.
    starts_s: Sequence[float]
    text: str | None  # The reference for the whole group.
    sclite: bool = False  # Whether the reference may use sclite's notation.
    is_incomplete: bool = False  # Whether a segment that may belong to the group was skipped.


def join_transcripts(
    groups: Mapping[str, SegmentGroup], segments: Sequence[Transcript]
) -> list[Transcript]:
    """Join the segments' transcripts into one for each group.

    The joined transcript keeps the speaker, and each metadata column, only if its value is the same
    in all of the group's segments.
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
                pred_text=join_texts(part.pred_text for part in parts),
                speaker=common_value([part.speaker for part in parts]),
                duration_s=sum(part.duration_s or 0.0 for part in parts),
                meta=_common_columns([part.meta for part in parts]),
                sclite=group.sclite,
                words=words,
                faults=faults,
                detected_language=common_value([part.detected_language for part in parts]),
            )
        )
    return joined


def join_missed_speech(
    groups: Mapping[str, SegmentGroup], fields: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Combine, for each group, its segments' reports of speech that the model did not transcribe.

    `fields` maps a segment's id to its `missed_speech` (time spans) and `missed_speech_s` (their
    total). The spans are shifted by the segment's start time in its group.
    """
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


def join_texts(texts: Iterable[str | None]) -> str:
    return " ".join(text.strip() for text in texts if text and text.strip())


def common_value(values: Sequence[str | None]) -> str | None:
    """Return the value that all the items share, or None if they differ."""
    return values[0] if len(set(values)) == 1 else None


def _common_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        key: value
        for key, value in rows[0].items()
        if all(key in row and str(row[key]) == str(value) for row in rows)
    }
