"""Measure how far a benchmark's outputs are from its baseline's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Difference:
    """The largest differences between one output tensor and the baseline's version of it.

    `problem` describes a mismatch that fails at any tolerance, such as different shapes or NaN.
    """

    output: str
    max_abs: float | None = None
    max_rel: float | None = None
    problem: str | None = None

    def within(self, tolerance: float) -> bool:
        return self.problem is None and (self.max_rel or 0.0) <= tolerance


def as_numpy(outputs: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Copy output tensors to NumPy arrays, since the next inference may overwrite the tensors."""
    return {
        name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()
        for name, tensor in outputs.items()
    }


def difference(name: str, ours: np.ndarray | None, reference: np.ndarray | None) -> Difference:
    """Return the largest absolute and relative differences between two versions of an output.

    A value's relative difference is `|ours - reference| / max(|reference|, floor)`. The floor keeps
    values near zero from dominating. It is the median magnitude of the non-zero reference values.
    """
    if ours is None or reference is None:
        return Difference(name, problem="only one of the two graphs has this output")
    if ours.shape != reference.shape:
        return Difference(name, problem=f"shapes {list(ours.shape)} and {list(reference.shape)}")
    are_integers = ours.dtype.kind != "f" and reference.dtype.kind != "f"
    unequal = int(np.count_nonzero(ours != reference))
    a, b = ours.astype(float).ravel(), reference.astype(float).ravel()
    finite = np.isfinite(a) & np.isfinite(b)
    if broken := int(np.count_nonzero(~finite & (a != b))):
        return Difference(name, problem=f"NaN or unmatched infinity in {broken:,} values")
    gaps, sizes = np.abs(a[finite] - b[finite]), np.abs(b[finite])
    # With a mean, a few huge values, as in an attention mask, would hide errors in the others.
    floor = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return Difference(
        output=name,
        max_abs=float(gaps.max(initial=0)),
        max_rel=float((gaps / np.maximum(sizes, floor)).max(initial=0)),
        problem=f"{unequal:,} of {ours.size:,} integers differ"
        if are_integers and unequal
        else None,
    )


def worst_of_each(differences: Iterable[Difference]) -> list[Difference]:
    """Merge the differences found on several inputs, keeping the largest for each output tensor."""
    by_output: dict[str, list[Difference]] = {}
    for each in differences:
        by_output.setdefault(each.output, []).append(each)
    return [
        Difference(
            output=name,
            max_abs=largest(each.max_abs for each in group),
            max_rel=largest(each.max_rel for each in group),
            problem=next((each.problem for each in group if each.problem), None),
        )
        for name, group in by_output.items()
    ]


def largest(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
