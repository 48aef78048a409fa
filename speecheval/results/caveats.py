"""What every table must say beside a run's figures."""

from collections.abc import Iterable, Mapping
from typing import Any

from speecheval.measure.contention import CONTENDED, is_contended

BUSY, UNSAFE, CALIBRATED_ON_IT = "\u2021", "\u00a7", "\u00b6"
_NOTES = {
    BUSY: f"Timed on a busy machine: over {CONTENDED:.0%} of the time was lost to other work.",
    UNSAFE: "Padding changed this model's output, so its errors depend on the batches.",
    CALIBRATED_ON_IT: "int8 was calibrated on audio that is also in this test set.",
}


def speed_mark(row: Mapping[str, Any]) -> str:
    return f" {BUSY}" * is_contended(row.get("contention"))


def accuracy_mark(row: Mapping[str, Any]) -> str:
    marks = {
        UNSAFE: row.get("padding_safe") is False,
        CALIBRATED_ON_IT: row.get("calibration_overlap"),
    }
    return "".join(f" {mark}" for mark, applies in marks.items() if applies)


def mark_notes(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Explain the marks that these rows have."""
    marks = "".join(speed_mark(row) + accuracy_mark(row) for row in rows)
    return [f"{mark} {note}" for mark, note in _NOTES.items() if mark in marks]


def networks_apart(row: Mapping[str, Any]) -> list[str]:
    """Name what ran in another precision than the row's, but for int8's usual fp32 layers."""
    own = (each.split("=") for each in (row.get("networks") or "").split())
    floats = row.get("float_precision")
    return [f"the other layers in {floats}"] * (floats not in (None, "fp32")) + [
        f"the {name} in {kind}" for name, kind in own if kind != (row["precision"] or "unknown")
    ]
