"""What every table must say beside a run's figures: a mark, and a note that explains it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from speecheval.measure.contention import CONTENDED, is_contended

BUSY, UNSAFE, CALIBRATED_ON_IT = "\u2021", "\u00a7", "\u00b6"
RAN_ELSEWHERE, MISSED_SPEECH = "\u2016", "\u25ca"
_NOTES = {
    BUSY: f"Timed on a busy machine: over {CONTENDED:.0%} of the time was lost to other work.",
    UNSAFE: "Padding changed this model's output, so its errors depend on the batches.",
    CALIBRATED_ON_IT: "int8 was calibrated on audio that is also in this test set.",
    MISSED_SPEECH: "The model gave no words for some audio that a voice activity detector took "
    "for speech.",
}


def speed_mark(row: Mapping[str, Any]) -> str:
    return f" {BUSY}" if is_contended(row.get("contention")) else ""


def placement_mark(row: Mapping[str, Any]) -> str:
    return f" {RAN_ELSEWHERE}" if row.get("ran_elsewhere") else ""


def accuracy_mark(*rows: Mapping[str, Any]) -> str:
    """Return the marks of an error rate. An average of several runs has the marks of them all."""
    applies = {
        UNSAFE: any(row.get("padding_safe") is False for row in rows),
        CALIBRATED_ON_IT: any(row.get("calibration_overlap") for row in rows),
        RAN_ELSEWHERE: any(row.get("ran_elsewhere") for row in rows),
        MISSED_SPEECH: any(row.get("missed_speech_s") for row in rows),
    }
    return "".join(f" {mark}" for mark in applies if applies[mark])


def mark_notes(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Explain the marks that these rows have."""
    rows = list(rows)
    marks = "".join(speed_mark(row) + accuracy_mark(row) for row in rows)
    notes = [f"{mark} {note}" for mark, note in _NOTES.items() if mark in marks]
    return notes + placement_notes(rows)


def placement_notes(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Say which parts of a model ran elsewhere, and under which runtimes and precisions."""
    labels: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if parts := row.get("ran_elsewhere"):
            labels[parts].append(" ".join(filter(None, [row["runtime"], row["precision"]])))
    return [
        f"{RAN_ELSEWHERE} Under {' and '.join(dict.fromkeys(own))}, part of the model ran "
        f"elsewhere: {parts}."
        for parts, own in labels.items()
    ]


def caveats_in_words(row: Mapping[str, Any]) -> list[str]:
    """Return one run's caveats, for output that has room to spell them out."""
    notes = []
    if row["ran_elsewhere"]:
        notes.append(f"part of the model ran elsewhere: {row['ran_elsewhere']}")
    if row["padding_safe"] is False:
        notes.append("padding changed this model's output, so its errors depend on the batches")
    if shared := row["calibration_overlap"]:
        notes.append(f"int8 was calibrated on {shared:,} of these utterances")
    if missed_s := row["missed_speech_s"]:
        notes.append(f"the model gave no words for {missed_s:,.1f} s of speech")
    return notes


def ran_elsewhere(row: Mapping[str, Any]) -> str | None:
    """Name the parts of a model that ran under another runtime or precision than the row's."""
    parts = []
    is_torch_fp32 = (row.get("runtime"), row.get("precision")) == ("torch", "fp32")
    if row.get("decoder") == "transformers-greedy-fp32" and not is_torch_fp32:
        parts.append("the decoder in PyTorch fp32")
    if (floats := row.get("float_precision")) not in (None, "fp32"):
        parts.append(f"the other layers in {floats}")
    for network in (row.get("networks") or "").split():
        name, _, precision = network.partition("=")
        if precision != (row.get("precision") or "unknown"):
            parts.append(f"the {name} in {precision}")
    return " and ".join(parts) or None
