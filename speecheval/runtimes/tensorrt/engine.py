"""Run a TensorRT engine, with inputs and outputs in buffers that torch allocates."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch
from torch import Tensor

from speecheval.runtimes.base import Batches, RuntimeLabel
from speecheval.runtimes.cuda_graphs import require_room_for_graph
from speecheval.runtimes.devices import CudaDevice
from speecheval.runtimes.tensorrt.contexts import Context, ContextFactory
from speecheval.runtimes.tensorrt.interface import read_profiles, read_tensors, tightest_profile
from speecheval.runtimes.tensorrt.library import Library
from speecheval.tensors import Shape


@dataclass
class _Slot:
    """A context, with the input shapes and output views of its latest run."""

    context: Context
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    outputs: Mapping[str, Tensor] = field(default_factory=dict)
    layers: list[tuple[str, float]] = field(default_factory=list)


class EngineRuntime:
    """A loaded engine, with one context for each profile and one shared buffer for each tensor.

    A captured context cannot change shape, so with `cuda_graph` each shape gets its own context.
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
        self.inputs = read_tensors(trt, engine, trt.TensorIOMode.INPUT)
        self.outputs = read_tensors(trt, engine, trt.TensorIOMode.OUTPUT)
        self.profiles = read_profiles(engine, self.inputs)
        self._new_context = ContextFactory(library, engine, device, shapes_vary=shapes_vary)
        self._unused = {index: self._new_context(index) for index in range(len(self.profiles))}
        self._buffers = self._allocate()
        self._slots: dict[Hashable, _Slot] = {}
        self._profiled: dict[int, _Slot] = {}

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        shapes = self._shapes(inputs)
        key = self.warm_up_key(shapes)
        if key not in self._slots:
            if self._cuda_graph:
                require_room_for_graph(len(self._slots))
            self._slots[key] = self._new_slot(tightest_profile(self.profiles, shapes))
        slot = self._slots[key]
        self._enqueue(slot, inputs)
        if self._cuda_graph:
            slot.context.capture()
        return slot.outputs

    def layer_times(self, batches: Batches) -> list[tuple[str, str, float]]:
        """Run each batch, and return the times of its layers in order of execution.

        A profiler slows its context permanently, so profiling uses separate contexts. The first
        run at a new shape is slow, so it is repeated and only the second run counts.
        """
        times = []
        for inputs in batches:
            shapes = self._shapes(inputs)
            profile = tightest_profile(self.profiles, shapes)
            if profile not in self._profiled:
                slot = self._profiled[profile] = self._new_slot(profile)
                slot.layers = slot.context.record_layers()
            slot = self._profiled[profile]
            for _ in range(1 if slot.shapes == shapes else 2):
                slot.layers.clear()
                self._enqueue(slot, inputs)
                self._device.mark()
            times += [(name, "TensorRT", ms) for name, ms in slot.layers]
        return times

    def input_buffers(self) -> Mapping[str, Tensor]:
        return {name: self._view(name, each.max).zero_() for name, each in self.profiles[0].items()}

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        if self._cuda_graph:
            return tuple(sorted(shapes.items()))
        return tightest_profile(self.profiles, shapes)

    def close(self) -> None:
        # Wait for queued work, which uses the buffers. Then free the contexts before their engine.
        self._device.mark()
        for contexts in (self._slots, self._profiled, self._unused):
            contexts.clear()
        del self._new_context, self._buffers

    def _allocate(self) -> dict[str, Tensor]:
        """Make each tensor's buffer large enough for every profile."""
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

    def _new_slot(self, profile: int) -> _Slot:
        context = self._unused.pop(profile, None) or self._new_context(profile)
        context.bind(self._buffers)
        return _Slot(context)

    def _enqueue(self, slot: _Slot, inputs: Mapping[str, Tensor]) -> None:
        shapes = self._shapes(inputs)
        if slot.shapes != shapes:
            slot.shapes = {}
            outputs = slot.context.resize(shapes, self.outputs)
            slot.outputs = {name: self._view(name, shape) for name, shape in outputs.items()}
            slot.shapes = shapes
        for name, shape in shapes.items():
            buffer = self._view(name, shape)
            if buffer.data_ptr() != inputs[name].data_ptr():
                buffer.copy_(inputs[name])
        slot.context.enqueue()

    def _shapes(self, inputs: Mapping[str, Tensor]) -> dict[str, Shape]:
        return {spec.name: tuple(inputs[spec.name].shape) for spec in self.inputs}

    def _view(self, name: str, shape: Shape) -> Tensor:
        return self._buffers[name][: prod(shape)].view(shape)
