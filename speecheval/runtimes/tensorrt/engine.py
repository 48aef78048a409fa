"""Run a TensorRT engine, with inputs and outputs in buffers that torch allocates."""

from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from speecheval.errors import UnsupportedError
from speecheval.runtimes.base import Batches, RuntimeLabel
from speecheval.runtimes.cuda_graphs import require_room_for_graph
from speecheval.runtimes.devices import CudaDevice
from speecheval.runtimes.tensorrt.contexts import Context, ContextFactory
from speecheval.runtimes.tensorrt.library import Library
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


class EngineRuntime:
    """A loaded engine. All its execution contexts share the same input and output buffers.

    Normally there is one context for each optimisation profile. With `cuda_graph` there is one for
    each input shape, because a CUDA graph fixes a context's shapes.
    """

    def __init__(
        self,
        library: Library,
        engine: Any,
        device: CudaDevice,
        *,
        label: RuntimeLabel,
        cuda_graph: bool,
        shapes_vary: bool,
    ) -> None:
        self.label, self._device, self._cuda_graph = label, device, cuda_graph
        trt = library.trt
        self.inputs = _read_tensors(trt, engine, trt.TensorIOMode.INPUT)
        self.outputs = _read_tensors(trt, engine, trt.TensorIOMode.OUTPUT)
        self.profiles = _read_profiles(engine, self.inputs)
        self._new_context = ContextFactory(library, engine, device, shapes_vary=shapes_vary)
        self._unused = {index: self._new_context(index) for index in range(len(self.profiles))}
        self._buffers = self._allocate()
        self._contexts: dict[Hashable, Context] = {}
        self._profiled: dict[int, Context] = {}

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        shapes = self._shapes(inputs)
        key = self.warm_up_key(shapes)
        if key not in self._contexts:
            if self._cuda_graph:
                require_room_for_graph(len(self._contexts))
            self._contexts[key] = self._bound_context(_tightest_profile(self.profiles, shapes))
        context = self._contexts[key]
        self._enqueue(context, inputs)
        if self._cuda_graph:
            context.capture()
        return context.outputs

    def layer_times(self, batches: Batches) -> list[tuple[str, str, float]]:
        """Run each batch, and return the times of the engine's layers in order of execution.

        Profiling slows an execution context permanently, so separate contexts are used.
        """
        times = []
        for inputs in batches:
            shapes = self._shapes(inputs)
            profile = _tightest_profile(self.profiles, shapes)
            if profile not in self._profiled:
                self._profiled[profile] = self._bound_context(profile)
                self._profiled[profile].record_layers()
            context = self._profiled[profile]
            # The first run at a new shape is slow, so only a second run is counted.
            for _ in range(1 if context.shapes == shapes else 2):
                context.layers.clear()
                self._enqueue(context, inputs)
                self._device.mark()
            times += [(name, "TensorRT", ms) for name, ms in context.layers]
        return times

    def input_buffers(self) -> Mapping[str, Tensor]:
        return {name: self._view(name, each.max).zero_() for name, each in self.profiles[0].items()}

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        if self._cuda_graph:
            return tuple(sorted(shapes.items()))
        return _tightest_profile(self.profiles, shapes)

    def close(self) -> None:
        # Wait for queued work, which uses the buffers. Then free the contexts before their engine.
        self._device.mark()
        for contexts in (self._contexts, self._profiled, self._unused):
            contexts.clear()
        del self._new_context, self._buffers

    def _allocate(self) -> dict[str, Tensor]:
        """Allocate a buffer for each input and output, sized for its largest allowed shape."""
        specs = (*self.inputs, *self.outputs)
        sizes = dict.fromkeys((spec.name for spec in specs), 1)
        for index, profile in enumerate(self.profiles):
            shapes = {name: bounds.max for name, bounds in profile.items()}
            shapes |= self._unused[index].resize(shapes, self.outputs)
            sizes = {name: max(size, prod(shapes[name])) for name, size in sizes.items()}
        return {
            spec.name: self._device.allocate(sizes[spec.name], getattr(torch, spec.dtype))
            for spec in specs
        }

    def _bound_context(self, profile: int) -> Context:
        context = self._unused.pop(profile, None) or self._new_context(profile)
        context.bind(self._buffers)
        return context

    def _enqueue(self, context: Context, inputs: Mapping[str, Tensor]) -> None:
        shapes = self._shapes(inputs)
        if context.shapes != shapes:
            context.shapes = {}
            outputs = context.resize(shapes, self.outputs)
            context.outputs = {name: self._view(name, shape) for name, shape in outputs.items()}
            context.shapes = shapes
        for name, shape in shapes.items():
            buffer = self._view(name, shape)
            if buffer.data_ptr() != inputs[name].data_ptr():
                buffer.copy_(inputs[name])
        context.enqueue()

    def _shapes(self, inputs: Mapping[str, Tensor]) -> dict[str, Shape]:
        return {spec.name: tuple(inputs[spec.name].shape) for spec in self.inputs}

    def _view(self, name: str, shape: Shape) -> Tensor:
        return self._buffers[name][: prod(shape)].view(shape)


def _read_tensors(trt: Any, engine: Any, mode: Any) -> list[TensorSpec]:
    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    return [_spec(trt, engine, name) for name in names if engine.get_tensor_mode(name) == mode]


def _read_profiles(engine: Any, inputs: Sequence[TensorSpec]) -> list[Profile]:
    def bounds(spec: TensorSpec, profile: int) -> list[Any]:
        if spec.is_static:
            return [spec.shape] * 3
        return [tuple(shape) for shape in engine.get_tensor_profile_shape(spec.name, profile)]

    return [
        {spec.name: ShapeRange(*bounds(spec, profile)) for spec in inputs}
        for profile in range(engine.num_optimization_profiles)
    ]


def _tightest_profile(profiles: Sequence[Profile], shapes: Mapping[str, Shape]) -> int:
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
