"""Compare a graph with PyTorch's output, at shapes other than the one that was traced."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from speecheval.errors import SpeechevalError, first_line
from speecheval.export.graph import cpu_session

if TYPE_CHECKING:
    import onnxruntime

# The largest difference allowed, as a share of the largest output. Rounding stays near 1e-5.
TOLERANCE = 1e-3


def save_checks(
    folder: Path, examples: Sequence[Sequence[np.ndarray]], expected: Sequence[Sequence[np.ndarray]]
) -> None:
    """Save test inputs and PyTorch's outputs in `folder`, for `verify` to check graphs against."""
    for number, (inputs, outputs) in enumerate(zip(examples, expected, strict=True)):
        np.savez(folder / f"check-{number}.npz", *inputs, *outputs)


def verify(path: Path, checks: Path, options: "onnxruntime.SessionOptions | None" = None) -> None:
    session = cpu_session(path, options)
    names = [spec.name for spec in session.get_inputs()]
    files = sorted(checks.glob("check-*.npz"))
    if not files:
        raise SpeechevalError(f"The cache folder {checks} is incomplete. Delete it.")
    for file in files:
        with np.load(file) as stored:
            arrays = list(stored.values())
        inputs, wanted = arrays[: len(names)], arrays[len(names) :]
        try:
            found = session.run(None, dict(zip(names, inputs, strict=True)))
            outputs = (spec.name for spec in session.get_outputs())
            fault = next(filter(None, map(_difference, outputs, found, wanted)), None)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            fault = first_line(error)
        if fault:
            raise SpeechevalError(
                f"The exported graph does not match PyTorch on an input of shape "
                f"{list(inputs[0].shape)}: {fault}. It was not cached. Use runtime=torch."
            )


def _difference(name: str, found: np.ndarray, wanted: np.ndarray) -> str | None:
    if found.shape != wanted.shape:
        return f"its output {name} is {list(found.shape)}, not {list(wanted.shape)}"
    if not np.isfinite(wanted).all():
        return "PyTorch's own output is not finite"
    worst = np.abs(found - wanted).max()
    allowed = TOLERANCE * max(1.0, np.abs(wanted).max()) if wanted.dtype.kind == "f" else 0
    if worst <= allowed:
        return None
    return f"in {name} they differ by {worst:.3g}, beyond {allowed:.3g}"
