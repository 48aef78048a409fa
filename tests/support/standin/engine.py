"""The stand-in TensorRT's runtime and engine."""

import json
import weakref
from functools import lru_cache

import numpy as np
import onnx

from tests.support.standin.common import (
    Bound,
    DataType,
    DynamicShapesKernelSpecializationStrategy,
    ExecutionContextAllocationStrategy,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)
from tests.support.standin.compute import rounding_session
from tests.support.standin.context import IExecutionContext

WEIGHTS_BYTES = 50_000_000
_TYPES = {
    "tensor(float)": (DataType.FLOAT, "float32"),
    "tensor(float16)": (DataType.HALF, "float16"),
    "tensor(int32)": (DataType.INT32, "int32"),
    "tensor(int64)": (DataType.INT64, "int64"),
    "tensor(bool)": (DataType.BOOL, "bool"),
}


class Program:
    """A graph under ONNX Runtime, which also answers for the shapes of its outputs."""

    def __init__(self, path):
        self.session = rounding_session(path)
        self.inputs = {value.name: value for value in self.session.get_inputs()}
        self.outputs = {value.name: value for value in self.session.get_outputs()}
        self.types = {name: _TYPES[v.type] for name, v in (self.inputs | self.outputs).items()}
        model = onnx.load(path, load_external_data=False)
        nodes, self._is_ours = model.graph.node, model.producer_name == "pytorch"
        self._stated = {
            value.name: [d.dim_value or d.dim_param for d in value.type.tensor_type.shape.dim]
            for value in model.graph.output
        }
        self.layers = [node.name or f"{node.op_type}_{n}" for n, node in enumerate(nodes)]
        self.data_dependent = any(node.op_type == "NonZero" for node in nodes)
        self._known = {}

    def output_shapes(self, shapes):
        """Return None where the inputs' shapes do not go together."""
        key = tuple(tuple(shapes[name]) for name in self.inputs)
        named = {}
        for value, shape in zip(self.inputs.values(), key, strict=True):
            for symbol, size in zip(value.shape, shape, strict=True):
                if isinstance(symbol, str) and named.setdefault(symbol, size) != size:
                    return None
        # Running a real network at a profile's largest shape would take minutes.
        stated = {
            name: tuple(_size(size, named) for size in shape)
            for name, shape in self._stated.items()
        }
        if self._is_ours and all(all(shape) for shape in stated.values()):
            return stated
        if key not in self._known:
            ones = {name: np.ones(shapes[name], self.types[name][1]) for name in self.inputs}
            results = self.session.run(None, ones)
            self._known[key] = {n: r.shape for n, r in zip(self.outputs, results, strict=True)}
        return self._known[key]


def _size(size, symbols):
    """Work out one of the exporter's symbolic sizes, which are Python expressions."""
    try:
        return size if isinstance(size, int) else eval(size, {"__builtins__": {}}, symbols)
    except (NameError, SyntaxError):
        return None


_program = lru_cache(16)(Program)


class Runtime(Bound):
    def deserialize_cuda_engine(self, serialized_engine):
        gpu = self._gpu
        assert gpu.card.count, "with no GPU, TensorRT may crash the interpreter here"
        assert gpu.is_rtx or gpu.has_plugins, "an engine may need the standard plugins"
        try:
            plan = json.loads(serialized_engine)
        except ValueError:
            return self._reject("Serialization assertion header.magicTag == kEXPECTED failed", None)
        if plan["library"] != [gpu.module.__name__, gpu.module.__version__]:
            return self._reject("The engine plan file is not compatible with this version", None)
        if plan["gpu"] != gpu.card.name:
            return self._reject("The engine plan file is generated on an incompatible device", None)
        if gpu.card.free_bytes < WEIGHTS_BYTES:
            return self._reject("OutOfMemory (Requested size was 50000000 bytes.)", None)
        return ICudaEngine(gpu, self._logger, plan)


class IRuntimeConfig(Bound):
    dynamic_shapes_kernel_specialization_strategy = DynamicShapesKernelSpecializationStrategy.LAZY
    _strategy = ExecutionContextAllocationStrategy.STATIC

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return object()

    def set_runtime_cache(self, cache):
        return True


class ICudaEngine(Bound):
    device_memory_size_v2 = 4096

    def __init__(self, gpu, logger, plan):
        super().__init__(gpu, logger)
        self._plan, self._program = plan, _program(plan["path"])
        # A static input needs no entry in a profile.
        static = {name: [value.shape] * 3 for name, value in self._program.inputs.items()}
        self._profiles = [static | profile for profile in plan["profiles"] or [{}]]
        self._specialized = set()
        card = gpu.card
        card.foreign_bytes += WEIGHTS_BYTES
        weakref.finalize(
            self, lambda: setattr(card, "foreign_bytes", card.foreign_bytes - WEIGHTS_BYTES)
        )

    @property
    def num_io_tensors(self):
        return len(self._program.types)

    @property
    def num_optimization_profiles(self):
        return len(self._profiles)

    def get_tensor_name(self, index):
        return list(self._program.types)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._program.inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return self._program.types[name][0]

    def get_tensor_format(self, name, profile_index):
        return TensorFormat.CHW4 if name in self._gpu.vectorised else TensorFormat.LINEAR

    def get_tensor_location(self, name):
        return TensorLocation.DEVICE

    def get_tensor_shape(self, name):
        """A size is -1 unless every profile fixes it, at one value."""
        corners = [
            {each: bounds[corner] for each, bounds in profile.items()}
            for profile in self._profiles
            for corner in (0, 2)
        ]
        if name in self._program.outputs:
            corners = list(filter(None, map(self._program.output_shapes, corners)))
        sizes = zip(*(corner[name] for corner in corners), strict=True)
        return [size[0] if len(set(size)) == 1 else -1 for size in sizes]

    def get_tensor_profile_shape(self, name, profile_index):
        return self._profiles[profile_index][name]

    def create_runtime_config(self):
        assert self._gpu.is_rtx, "TensorRT 10 has this only from 10.11 on"
        return IRuntimeConfig(self._gpu, self._logger)

    def create_execution_context(self, strategy):
        config = strategy if isinstance(strategy, IRuntimeConfig) else None
        self._gpu.contexts += 1
        return IExecutionContext(self, config._strategy if config else strategy, config)
