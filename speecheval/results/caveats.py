"""The marks that tables put beside a run's figures, and the notes that explain those marks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from speecheval.console import counted
from speecheval.measure.contention import CONTENDED, is_contended
from speecheval.results.schema import Row

BUSY = "\u2021"
UNSAFE = "\u00a7"
CALIBRATED_ON_IT = "\u00b6"
RAN_ELSEWHERE = "\u2016"
MISSED_SPEECH = "\u25ca"
FAILED_REQUESTS = "\u2205"
WITHOUT_LOAD = "\u25cb"
_NOTES = {
    FAILED_REQUESTS: "Some requests failed. A scored failure counts as an empty transcript, and "
    "a quick failure makes a run look fast.",
    WITHOUT_LOAD: "Some utterances were transcribed after the load test, without its load.",
    BUSY: f"Timed on a busy machine: over {CONTENDED:.0%} of the time was lost to other work.",
    UNSAFE: "Padding changed this model's output, so its errors depend on the batches.",
    CALIBRATED_ON_IT: "int8 was calibrated on audio that is also in this test set.",
    MISSED_SPEECH: "The model gave no words for some audio that a voice activity detector took "
    "for speech.",
}

# The marks also apply to a benchmark's row, which has only some of a run's columns.
AnyRow = Mapping[str, Any]


def speed_mark(row: AnyRow) -> str:
    """Return the footnote marks to print after a run's speed."""
    applies = {
        BUSY: is_contended(row.get("contention")),
        FAILED_REQUESTS: row.get("failed_requests"),
    }
    return "".join(f" {mark}" for mark in applies if applies[mark])


def merge_marks(*marks: str) -> str:
    """Join the marks of a speed and of an error rate, and drop any repeats."""
    return "".join(f" {mark}" for mark in dict.fromkeys(" ".join(marks).split()))


def placement_mark(row: AnyRow) -> str:
    return f" {RAN_ELSEWHERE}" if row.get("ran_elsewhere") else ""


def accuracy_mark(*rows: AnyRow) -> str:
    """Return the footnote marks to print after a run's error rate.

    For an error rate that is averaged over several runs, pass all their rows.
    """
    applies = {
        FAILED_REQUESTS: any(row.get("failed_requests") for row in rows),
        WITHOUT_LOAD: any(row.get("answers_without_load") for row in rows),
        UNSAFE: any(row.get("padding_safe") is False for row in rows),
        CALIBRATED_ON_IT: any(row.get("calibration_overlap") for row in rows),
        RAN_ELSEWHERE: any(row.get("ran_elsewhere") for row in rows),
        MISSED_SPEECH: any(row.get("missed_speech_s") for row in rows),
    }
    return "".join(f" {mark}" for mark in applies if applies[mark])


def mark_note(mark: str) -> str:
    return f"{mark} {_NOTES[mark]}"


def mark_notes(rows: Iterable[AnyRow], *, busy: bool = False) -> list[str]:
    """Return the footnotes that explain the marks beside these runs' timings and error rates.

    With `busy`, the footnote about timing on a busy machine is always included.
    """
    rows = list(rows)
    marks = "".join(speed_mark(row) + accuracy_mark(row) for row in rows)
    if busy:
        marks += BUSY
    notes = [mark_note(mark) for mark in _NOTES if mark in marks]
    return notes + placement_notes(rows)


def placement_notes(rows: Iterable[AnyRow]) -> list[str]:
    """Return footnotes naming any model parts that did not use the run's runtime or precision."""
    settings_by_parts = defaultdict(list)
    for row in rows:
        if parts := row.get("ran_elsewhere"):
            settings = " ".join(filter(None, [row["runtime"], row["precision"]]))
            settings_by_parts[parts].append(settings)
    return [
        f"{RAN_ELSEWHERE} Under {' and '.join(dict.fromkeys(settings))}, part of the model ran "
        f"elsewhere: {parts}."
        for parts, settings in settings_by_parts.items()
    ]


def caveats_in_words(row: Row) -> list[str]:
    """Return one run's caveats as phrases, for output that has room to spell them out."""
    notes = []
    if row["failed_requests"]:
        failed = counted(row["failed_requests"], "request")
        notes.append(f"{failed} failed; a failure that is scored counts as an empty transcript")
    if row["answers_without_load"]:
        unloaded = counted(row["answers_without_load"], "utterance")
        notes.append(f"the error rate includes {unloaded} transcribed afterwards, without the load")
    if row["ran_elsewhere"]:
        notes.append(f"part of the model ran elsewhere: {row['ran_elsewhere']}")
    if row["padding_safe"] is False:
        notes.append("padding changed this model's output, so its errors depend on the batches")
    if row["calibration_overlap"]:
        notes.append(f"int8 was calibrated on {row['calibration_overlap']:,} of these utterances")
    if row["missed_speech_s"]:
        notes.append(f"the model gave no words for {row['missed_speech_s']:,.1f} s of speech")
    return notes


def ran_elsewhere(row: AnyRow) -> str | None:
    """Name the parts of a model that did not use the run's runtime and precision, or return None.

    An example is `the decoder in PyTorch fp32`.
    """
    parts = row["ran_elsewhere"].split(" and ") if row.get("ran_elsewhere") else []
    if row.get("float_precision") not in (None, "fp32"):
        parts.append(f"the other layers in {row['float_precision']}")
    for network in (row.get("networks") or "").split():
        name, _, precision = network.partition("=")
        if precision != (row.get("precision") or "unknown"):
            parts.append(f"the {name} in {precision}")
    return " and ".join(dict.fromkeys(parts)) or None
