"""Read the tensors and the optimisation profiles of a loaded engine."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from speecheval.errors import UnsupportedError
from speecheval.tensors import Profile, Shape, ShapeRange, TensorSpec

# trt.nptype cannot be used here, since it fails on BF16.
_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}


def read_tensors(trt: Any, engine: Any, mode: Any) -> list[TensorSpec]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    return [_spec(trt, engine, name) for name in names if engine.get_tensor_mode(name) == mode]


def read_profiles(engine: Any, inputs: Sequence[TensorSpec]) -> list[Profile]:
    def bounds(spec: TensorSpec, profile: int) -> list[Any]:
        if spec.is_static:
            return [spec.shape] * 3
        return [tuple(shape) for shape in engine.get_tensor_profile_shape(spec.name, profile)]

    return [
        {spec.name: ShapeRange(*bounds(spec, profile)) for spec in inputs}
        for profile in range(engine.num_optimization_profiles)
    ]


def tightest_profile(profiles: Sequence[Profile], shapes: Mapping[str, Shape]) -> int:
    """Return the index of the smallest profile whose ranges include these shapes."""
    holding = [
        (sum(prod(sizes.max) for sizes in profile.values()), index)
        for index, profile in enumerate(profiles)
        if all(profile[name].holds(shape) for name, shape in shapes.items())
    ]
    if not holding:
        asked = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        ranges = "; ".join(
            ", ".join(f"{name} {list(s.min)} to {list(s.max)}" for name, s in each.items())
            for each in profiles
        )
        raise UnsupportedError(
            f"The shapes {asked} are outside every profile of this engine ({ranges}). "
            "Build it for wider bounds."
        )
    return min(holding)[1]


def _spec(trt: Any, engine: Any, name: str) -> TensorSpec:
    dtype = engine.get_tensor_dtype(name).name
    formats = [engine.get_tensor_format(name, n) for n in range(engine.num_optimization_profiles)]
    if (
        dtype not in _DTYPES
        or any(layout != trt.TensorFormat.LINEAR for layout in formats)
        or engine.get_tensor_location(name) != trt.TensorLocation.DEVICE
    ):
        raise UnsupportedError(
            f"The engine's tensor {name} ({dtype}) is not a plain array on the GPU: it is packed "
            "or vectorised, or its values set a shape. Build the engine with linear inputs and "
            "outputs, or use runtime=onnx."
        )
    sizes = enumerate(engine.get_tensor_shape(name))
    shape = tuple(size if size >= 0 else f"{name}_{axis}" for axis, size in sizes)
    return TensorSpec(name, _DTYPES[dtype], shape)
