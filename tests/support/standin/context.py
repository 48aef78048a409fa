"""The stand-in's execution context. It checks a call at once, and computes on synchronisation."""

import time
from math import prod

from tests.support.standin.common import (
    TORCH_TYPES,
    Bound,
    DynamicShapesKernelSpecializationStrategy,
    ExecutionContextAllocationStrategy,
)
from tests.support.standin.cuda import is_capturing, submit


class _InvalidDims:
    def __iter__(self):
        raise ValueError("__len__() should return >= 0")


class IExecutionContext(Bound):
    profiler = None

    def __init__(self, engine, strategy, config):
        super().__init__(engine._gpu, engine._logger)
        self._engine, self._program, self._config = engine, engine._program, config
        self._needs_scratch = strategy == ExecutionContextAllocationStrategy.USER_MANAGED
        self._profile, self._shapes, self._addresses, self._scratch = 0, {}, {}, None
        # Counts changes of shape or profile, each of which ends a captured graph's validity.
        self._setting, self._ran_at = 0, None

    def set_optimization_profile_async(self, profile_index, stream_handle):
        if not 0 <= profile_index < len(self._engine._profiles):
            self._reject("the profile index is out of range")
            raise RuntimeError("Error in set optimization profile async.")
        assert stream_handle in self._gpu.card.streams
        self._profile, self._shapes, self._setting = profile_index, {}, self._setting + 1
        return True

    def set_device_memory(self, memory, size):
        if size < self._engine.device_memory_size_v2 or memory % 256:
            self._reject("the device memory is too small or is not aligned")
        else:
            self._scratch = self._gpu.card.allocations.get(memory)

    def set_input_shape(self, name, shape):
        if name not in self._program.inputs:
            return self._reject(f"{name} is not an input tensor")
        low, _, high = self._engine._profiles[self._profile][name]
        if len(shape) != len(low) or not all(
            a <= b <= c for a, b, c in zip(low, shape, high, strict=True)
        ):
            return self._reject(f"{list(shape)} does not satisfy the profile {low}..{high}")
        if self._shapes.get(name) != tuple(shape):
            self._shapes[name], self._setting = tuple(shape), self._setting + 1
        return True

    def get_tensor_shape(self, name):
        if self._shapes.keys() != self._program.inputs.keys():
            return self._engine.get_tensor_shape(name)
        if (outputs := self._program.output_shapes(self._shapes)) is None:
            return self._reject("dimensions with one name must be equal", _InvalidDims())
        if self._program.data_dependent and name in outputs:
            return [*outputs[name][:-1], -1]
        return list((self._shapes | outputs)[name])

    def set_tensor_address(self, name, memory):
        if name not in self._program.types:
            return self._reject(f"{name} is not an input or output tensor")
        if memory % 256:
            return self._reject(f"the address of {name} is not aligned to 256 bytes")
        self._addresses[name] = memory
        return True

    def is_stream_capturable(self, stream):
        assert self._gpu.is_rtx, "only TensorRT-RTX has this"
        return "REQUIRE_USER_ALLOCATION" in self._engine._plan["flags"]

    def execute_async_v3(self, stream_handle):
        gpu, program = self._gpu, self._program
        stream = gpu.card.streams.get(stream_handle)
        if stream is None or stream is not gpu.card.current_stream:
            return self._reject("this is not the stream on which the inputs were written")
        if self._shapes.keys() != program.inputs.keys():
            return self._reject("not all input shapes are specified")
        if (outputs := program.output_shapes(self._shapes)) is None:
            return self._reject("dimensions with one name must be equal")
        if self._needs_scratch and self._scratch is None:
            return self._reject("the context has no device memory")
        shapes = self._shapes | outputs
        if fault := gpu.run_error or self._buffer_fault(shapes) or self._capture_fault(stream):
            return self._reject(fault)
        buffers = {name: gpu.card.allocations[self._addresses[name]] for name in shapes}
        if not is_capturing(stream):
            for name in outputs:
                buffers[name].bytes()[:] = 0xFF  # An output that is read too early is NaN.
        self._specialize()
        self._ran_at = setting = self._setting
        frozen = is_capturing(stream)

        def work():
            assert not frozen or setting == self._setting, "a graph's context has changed"
            self._compute(buffers, shapes)

        submit(stream, work)
        if self.profiler:
            stream.synchronize()
            for layer in program.layers:
                self.profiler.report_layer_time(layer, gpu.layer_ms)
        return True

    def _specialize(self):
        """Note the kernels that TensorRT-RTX compiles when it first meets a shape."""
        never = DynamicShapesKernelSpecializationStrategy.NONE
        if not self._config or self._config.dynamic_shapes_kernel_specialization_strategy == never:
            return
        if (key := tuple(self._shapes.items())) not in self._engine._specialized:
            self._engine._specialized.add(key)
            self._gpu.compiled.append(dict(self._shapes))

    def _buffer_fault(self, shapes):
        for name, shape in shapes.items():
            wanted = TORCH_TYPES[self._program.types[name][0]]
            if name not in self._addresses:
                return f"the address of {name} is not set"
            allocation = self._gpu.card.allocations.get(self._addresses[name])
            if allocation is None or allocation.memory() is None:
                return f"the address of {name} is not in device memory"
            if allocation.dtype != wanted:
                return f"the buffer of {name} holds {allocation.dtype}, not {wanted}"
            if allocation.size < prod(shape) * wanted.itemsize:
                return f"the buffer of {name} is too small"
        return None

    def _capture_fault(self, stream):
        if not is_capturing(stream):
            return None
        if self._ran_at != self._setting or not self._gpu.capturable:
            return "operation not permitted when stream is capturing"
        lazy = DynamicShapesKernelSpecializationStrategy.LAZY
        if self._config and self._config.dynamic_shapes_kernel_specialization_strategy == lazy:
            return "a fallback kernel would be captured"
        return None

    def _compute(self, buffers, shapes):
        program = self._program

        def array(name):
            flat = buffers[name].bytes().view(program.types[name][1])
            return flat[: prod(shapes[name])].reshape(shapes[name])

        if self._scratch:
            self._scratch.bytes()[:] = 0
        results = program.session.run(None, {name: array(name) for name in program.inputs})
        time.sleep(self._gpu.delay_s)
        for name, result in zip(program.outputs, results, strict=True):
            array(name)[...] = self._gpu.corrupt(self._profile, result)
        self._gpu.runs.append((self._profile, shapes))
