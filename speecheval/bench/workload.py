"""The inputs of a benchmark's iterations: generated from a seed, or read from .npz files."""

import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from speecheval.bench.dummy_inputs import fits, guessed, numpy_type, stated
from speecheval.bench.sizes import Sizes, batch_sizes, dim_key, input_shape, listing
from speecheval.console import log
from speecheval.errors import RequestError, first_line
from speecheval.tensors import Profile, Shape, ShapeRange, TensorSpec

Arrays = Mapping[str, np.ndarray]

# The `count` of a workload in which every iteration gets new random shapes.
ENDLESS = 2**62


@dataclass(frozen=True)
class Workload:
    """The inputs that a benchmark feeds to the network.

    `case(i)` returns the input arrays for iteration i. The arrays repeat every `count` iterations,
    and those of iteration 0 are the largest. `bounds` gives each input's range of shapes.
    `contents` describes each input's values in words.
    """

    case: Callable[[int], Arrays]
    count: int
    bounds: Profile
    contents: Mapping[str, str]
    batch_size: int | None

    @property
    def varies(self) -> bool:
        return any(shapes.min != shapes.max for shapes in self.bounds.values())

    def shapes(self) -> dict[str, str]:
        """Format each input's shape, as in `1x80x100..3000`."""
        return {
            name: "x".join(
                str(low) if low == high else f"{low}..{high}"
                for low, high in zip(shapes.min, shapes.max, strict=True)
            )
            or "scalar"
            for name, shapes in self.bounds.items()
        }


def seeded(
    specs: Sequence[TensorSpec],
    sizes: Sizes,
    values: Mapping[str, Any],
    *,
    seed: int,
    sample_rate: int | None = None,
) -> Workload:
    """Return a workload of inputs generated from `seed`.

    An input named in `values` is filled with the value given there. Any other input gets plausible
    values, guessed from its name and dtype.
    """
    dummies = {
        spec: stated(spec, values[spec.name])
        if spec.name in values
        else guessed(spec, specs, sample_rate)
        for spec in specs
    }
    count = ENDLESS if any(len(choices) > 1 for choices in sizes.values()) else 1

    def shapes_at(pick: Callable[[Sequence[int]], int]) -> dict[str, Shape]:
        chosen = {name: pick(choices) for name, choices in sizes.items()}
        return {spec.name: input_shape(spec, chosen) for spec in specs}

    @lru_cache(maxsize=1)
    def case(index: int) -> Arrays:
        random = np.random.default_rng([seed, index])
        # All axes share one random number, so two axes with the same range get the same size.
        place = random.random()
        shapes = shapes_at(lambda choices: choices[int(place * len(choices)) if index else -1])
        return {spec.name: dummy.fill(spec, shapes, random) for spec, dummy in dummies.items()}

    smallest = shapes_at(lambda choices: choices[0])
    middle = shapes_at(lambda choices: choices[len(choices) // 2])
    largest = shapes_at(lambda choices: choices[-1])
    batch_choices = next((sizes[name] for name in batch_sizes(specs)), ())
    return Workload(
        case=lambda index: case(index % count),
        count=count,
        bounds={name: ShapeRange(smallest[name], middle[name], largest[name]) for name in largest},
        contents={spec.name: dummy.description for spec, dummy in dummies.items()},
        batch_size=batch_choices[0] if len(batch_choices) == 1 else None,
    )


def from_files(
    specs: Sequence[TensorSpec], path: Path, values: Mapping[str, Any], *, seed: int
) -> Workload:
    """Return a workload read from an .npz file, or from a folder of such files.

    An input named in `values` is filled with that value, and is not read from the files. All files
    are validated now, but only one is kept in memory at a time.
    """
    files = sorted(path.glob("[!.]*.npz")) if path.is_dir() else [path]
    if not files or not path.exists():
        raise RequestError(f"inputs={path} is neither an .npz file nor a folder of such files.")
    dummies = {spec: stated(spec, values[spec.name]) for spec in specs if spec.name in values}
    wanted = [spec for spec in specs if spec not in dummies]
    unused: set[str] = set()

    @lru_cache(maxsize=1)
    def read(file: Path) -> Arrays:
        stored = _load(file)
        unused.update(stored.keys() - {spec.name for spec in wanted})
        arrays = {spec.name: _checked(stored, spec, file=file, specs=specs) for spec in wanted}
        sizes = dict.fromkeys(batch_sizes(specs), 1) | {
            name: size
            for spec in wanted
            for name, size in zip(spec.shape, arrays[spec.name].shape, strict=False)
            if isinstance(name, str)
        }
        for spec, dummy in dummies.items():
            if any(isinstance(size, str) and size not in sizes for size in spec.shape):
                raise RequestError(
                    f"{file} does not give the shape of {spec}. Add that input to it."
                )
            shapes = {spec.name: input_shape(spec, sizes)}
            arrays[spec.name] = dummy.fill(spec, shapes, np.random.default_rng(seed))
        return arrays

    shapes = {file: {name: a.shape for name, a in read(file).items()} for file in files}
    if unused:
        log.warning("These arrays of %s go unused: %s.", path, ", ".join(sorted(unused)))
    files.sort(key=lambda file: sum(map(prod, shapes[file].values())))
    bounds = {s.name: _bounds(s, [shapes[file][s.name] for file in files]) for s in specs}
    # After the largest file, the order is random, so that drift cannot be confused with size.
    order = [
        files[-1],
        *(files[i] for i in np.random.default_rng(seed).permutation(len(files) - 1)),
    ]
    rows = {
        each[spec.name][spec.shape.index(name)]
        for name in batch_sizes(specs)[:1]
        for spec in specs
        for each in shapes.values()
        if name in spec.shape
    }
    source = f"from {len(files)} files in {path}" if path.is_dir() else f"from {path}"
    return Workload(
        case=lambda index: read(order[index % len(order)]),
        count=len(order),
        bounds=bounds,
        contents={s.name: dummies[s].description if s in dummies else source for s in specs},
        batch_size=rows.pop() if len(rows) == 1 else None,
    )


def _load(file: Path) -> dict[str, np.ndarray]:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            return {name: np.asarray(archive[name]) for name in archive}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RequestError(
            f"{file} cannot be read as .npz ({first_line(error)}). "
            "Write it with numpy.savez(file, name=array), an array of numbers for each input."
        ) from error


def _checked(
    stored: Arrays, spec: TensorSpec, *, file: Path, specs: Sequence[TensorSpec]
) -> np.ndarray:
    if spec.name not in stored:
        raise RequestError(
            f"{file} has no array {spec.name}, only: {', '.join(stored) or 'none'}. Add it, or set "
            f"values.{dim_key(spec.name)}.{listing(specs)}"
        )
    array = stored[spec.name]
    # An input with no declared shape may be a scalar or have any rank, so the runtime checks it.
    if spec.shape and (
        array.ndim != len(spec.shape)
        or any(isinstance(n, int) and n != m for n, m in zip(spec.shape, array.shape, strict=True))
    ):
        raise RequestError(
            f"{file}: {spec.name} has the shape {list(array.shape)}, and the graph takes {spec}. "
            "Save it in that shape."
        )
    if not fits(array, spec):
        raise RequestError(
            f"{file}: {spec.name} holds {array.dtype} values that do not fit {spec}. "
            f"Save it as {spec.dtype}."
        )
    return array.astype(numpy_type(spec), order="C", copy=False)


def _bounds(spec: TensorSpec, shapes: Sequence[Shape]) -> ShapeRange:
    if len(set(map(len, shapes))) > 1:
        raise RequestError(f"The files differ in the number of axes of {spec.name}.")
    axes = list(zip(*shapes, strict=True))
    return ShapeRange(tuple(map(min, axes)), shapes[len(shapes) // 2], tuple(map(max, axes)))
