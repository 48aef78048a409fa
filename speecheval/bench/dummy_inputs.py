"""Generate plausible values for a graph's inputs, from each input's name and dtype."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from speecheval.bench.sizes import dim_key, is_batch
from speecheval.errors import RequestError, UnsupportedError
from speecheval.tensors import Shape, TensorSpec

_USUAL_RATE = 16000
_HIGHEST_ID = 9
_PITCH_HZ = (110.0, 220.0)


@dataclass(frozen=True)
class DummyInput:
    """A generator of made-up values for one input of a graph.

    `make` takes the shapes of all inputs, and returns values that broadcast to this input's shape.
    """

    description: str
    make: Callable[[Mapping[str, Shape], np.random.Generator], Any]

    def fill(
        self, spec: TensorSpec, shapes: Mapping[str, Shape], random: np.random.Generator
    ) -> np.ndarray:
        values = np.asarray(self.make(shapes, random))
        try:
            values = np.broadcast_to(values, shapes[spec.name])
        except ValueError:
            raise RequestError(
                f"values.{dim_key(spec.name)} has the shape {list(values.shape)}, which cannot "
                f"fill {list(shapes[spec.name])}."
            ) from None
        return values.astype(numpy_type(spec), order="C")


def numpy_type(spec: TensorSpec) -> np.dtype[Any]:
    if spec.dtype.startswith("onnx type"):
        raise UnsupportedError(
            f"The input {spec.name} is of {spec.dtype}, and bench feeds only signed integers, "
            "bytes, floats and booleans."
        )
    return np.dtype("float32" if spec.dtype == "bfloat16" else spec.dtype)


def fits(values: np.ndarray, spec: TensorSpec) -> bool:
    """Return whether the values convert to the input's dtype with no loss except float rounding."""
    if values.dtype.kind not in "biuf":
        return False
    with np.errstate(all="ignore"):
        held = values.astype(numpy_type(spec))
    if spec.is_float:
        return np.array_equal(np.isfinite(held), np.isfinite(values))
    return np.array_equal(held, values)


def stated(spec: TensorSpec, value: Any) -> DummyInput:
    """Return a generator that fills an input with the number or list from `values.NAME=`."""
    try:
        usable = fits(np.asarray(value), spec)
    except ValueError:
        usable = False
    if not usable:
        raise RequestError(
            f"values.{dim_key(spec.name)}={value} does not fit {spec}. Give a number or a list."
        )
    return _constant(value)


def guessed(spec: TensorSpec, specs: Sequence[TensorSpec], sample_rate: int | None) -> DummyInput:
    """Return a generator of plausible values for the input `spec`, judging by its name and dtype.

    `specs` are all of the graph's inputs.
    """
    name, small = dim_key(spec.name).lower(), len(spec.shape) <= 1

    def named(pattern: str) -> bool:
        return bool(re.search(rf"(^|_)({pattern})($|_|\d)", name))

    if "mask" in name:
        # Mask nothing. In a padding mask 1 means "ignore"; in other masks 1 means "keep".
        return _constant(int("pad" not in name))
    if small and named(r"\w*len|\w*lens|\w*lengths?") and not named("scale|penalty"):
        signals = [each for each in specs if len(each.shape) > 1]
        # `speech_lengths` belongs to the input `speech`. With no such match, take the first signal.
        matches = [each for each in signals if each.name in spec.name]
        if signals:
            return _length_input(max(matches, key=lambda s: len(s.name), default=signals[0]))
    if small and named("sr|sample_rate|sampling_rate"):
        return _constant(sample_rate or _USUAL_RATE)
    if spec.is_float:
        if named("f0|pitchf?|nsff0"):
            return DummyInput("a pitch of 110 to 220 Hz", lambda s, _: _pitch(s[spec.name]))
        if small and named("speed|scales?|temperature|pace|alpha|penalty"):
            return _constant(1)
        return DummyInput(
            "noise", lambda s, random: random.standard_normal(s[spec.name], np.float32)
        )
    if spec.shape and named("positions?"):
        return DummyInput("0, 1, 2, ...", lambda s, _: np.arange(s[spec.name][-1]))
    if spec.dtype == "bool" or named("type|sid|speakers?|spk|lang|language|langid|offset"):
        return _constant(0)
    if small and all(size == 1 or is_batch(size) for size in spec.shape):
        return _constant(1)
    return DummyInput(
        f"ids from 1 to {_HIGHEST_ID}",
        lambda s, random: random.integers(1, _HIGHEST_ID, s[spec.name], endpoint=True),
    )


def _constant(value: Any) -> DummyInput:
    return DummyInput(str(value), lambda shapes, random: value)


def _length_input(signal: TensorSpec) -> DummyInput:
    """Return a generator that fills a `lengths` input with the size of `signal`'s time axis."""
    axis = _time_axis(signal)
    return DummyInput(f"axis {axis} of {signal.name}", lambda shapes, _: shapes[signal.name][axis])


def _time_axis(signal: TensorSpec) -> int:
    """Guess which axis of an input is time.

    Time is axis 0 if the axis names suggest a time-major layout, such as `[T, batch, ...]`.
    Otherwise it is the last dynamic axis other than the batch, or failing that the longest axis.
    """
    if is_batch(signal.shape[1]) or str(signal.shape[0]).lower() in ("t", "frames"):
        return 0
    axes = range(1, len(signal.shape))
    free = [a for a in axes if isinstance(signal.shape[a], str) and not is_batch(signal.shape[a])]
    fixed = {axis: size for axis in axes if isinstance(size := signal.shape[axis], int)}
    return free[-1] if free else max(fixed, key=fixed.__getitem__, default=0)


def _pitch(shape: Shape) -> Any:
    low, high = _PITCH_HZ
    phase = np.arange(np.prod(shape, dtype=int)).reshape(shape) / 20
    return (high + low) / 2 + (high - low) / 2 * np.sin(phase)
