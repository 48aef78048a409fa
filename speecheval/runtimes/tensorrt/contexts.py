"""Execution contexts. Only one runs at a time, so an engine's contexts share one scratch area."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from speecheval.errors import SpeechevalError, UnsupportedError
from speecheval.runtimes.cuda_graphs import NO_GRAPH_HINT, capture
from speecheval.runtimes.devices import CudaDevice
from speecheval.runtimes.tensorrt.library import Library
from speecheval.tensors import Shape, TensorSpec


class ContextFactory:
    def __init__(
        self, library: Library, engine: Any, device: CudaDevice, *, shapes_vary: bool
    ) -> None:
        self._library, self._engine, self._device = library, engine, device
        self._shapes_vary = shapes_vary
        self._scratch = device.allocate(engine.device_memory_size_v2, torch.uint8)
        self._settings = library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if library.is_rtx:
            self._settings, self._kernels = self._rtx_settings(self._settings)

    def __call__(self, profile: int) -> "Context":
        call, purpose = self._library.call, f"make a context for profile {profile}"
        context = call(purpose, self._engine.create_execution_context, self._settings)
        call(purpose, context.set_optimization_profile_async, profile, self._device.stream_handle)
        self._device.mark()
        context.set_device_memory(self._scratch.data_ptr(), self._scratch.numel())
        return Context(self._library, context, self._device)

    def _rtx_settings(self, allocation: Any) -> tuple[Any, Any]:
        """TensorRT-RTX compiles kernels as it runs. One cache of them serves every context."""
        call, purpose = self._library.call, "set up its kernel cache"
        settings = call(purpose, self._engine.create_runtime_config)
        settings.set_execution_context_allocation_strategy(allocation)
        kernels = call(purpose, settings.create_runtime_cache)
        call(purpose, settings.set_runtime_cache, kernels)
        # By default a general kernel runs while one for the shape compiles in the background, which
        # would go on into the timed pass. EAGER compiles at once, in the warm-up. Shapes that no
        # warm-up can foresee would still compile while timed, so they keep the general kernels.
        strategies = self._library.trt.DynamicShapesKernelSpecializationStrategy
        strategy = strategies.NONE if self._shapes_vary else strategies.EAGER
        settings.dynamic_shapes_kernel_specialization_strategy = strategy
        return settings, kernels


class Context:
    """A context that stays on one profile. Once captured, it stays on one shape too."""

    def __init__(self, library: Library, context: Any, device: CudaDevice) -> None:
        self._library, self._context, self._device = library, context, device
        self._graph: Any = None

    def bind(self, buffers: Mapping[str, Tensor]) -> None:
        for name, buffer in buffers.items():
            self._library.call(
                f"take the buffer of {name}",
                self._context.set_tensor_address, name, buffer.data_ptr(),
            )  # fmt: skip

    def resize(
        self, shapes: Mapping[str, Shape], outputs: Sequence[TensorSpec]
    ) -> dict[str, Shape]:
        """Set the inputs' shapes, and return the outputs'."""
        call, context = self._library.call, self._context
        for name, shape in shapes.items():
            call(f"give {name} the shape {list(shape)}", context.set_input_shape, name, shape)
        found = {}
        for spec in outputs:
            # Shapes that clash give a Dims of rank -1, and taking its length raises.
            found[spec.name] = call(
                f"work out the shape of {spec.name} from {dict(shapes)}",
                lambda name: tuple(context.get_tensor_shape(name)), spec.name,
            )  # fmt: skip
            if min(found[spec.name], default=0) < 0:
                raise UnsupportedError(
                    f"The shape of the engine's output {spec.name} depends on the data, so its "
                    "buffer cannot be allocated ahead. Use runtime=onnx."
                )
        return found

    def enqueue(self) -> None:
        if self._graph is None:
            execute, stream = self._context.execute_async_v3, self._device.stream_handle
            self._library.call("run the engine", execute, stream, kind=SpeechevalError)
        else:
            self._graph()

    def capture(self) -> None:
        """Make `enqueue` replay a CUDA graph. The first run at a shape cannot be captured."""
        if self._graph is not None:
            return
        self._device.mark()
        if self._library.is_rtx:
            self._library.call(
                "capture this engine", self._context.is_stream_capturable,
                self._device.stream_handle,
                hint=f"{NO_GRAPH_HINT} Or export the engine again, with that key.",
            )  # fmt: skip
        self._graph = capture(self._device, self.enqueue, "engine")

    def record_layers(self) -> list[tuple[str, float]]:
        """Return a list that gains each layer's name and milliseconds in every later run."""
        trt, layers = self._library.trt, []

        class Profiler(trt.IProfiler):  # type: ignore[name-defined,misc]
            def __init__(self) -> None:
                trt.IProfiler.__init__(self)

            def report_layer_time(self, layer_name: str, ms: float) -> None:
                layers.append((layer_name, ms))

        self._context.profiler = Profiler()
        return layers
