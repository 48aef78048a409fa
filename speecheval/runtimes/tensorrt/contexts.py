"""TensorRT's execution contexts."""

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
    """Creates an engine's execution contexts, which run one at a time and share scratch memory."""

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
        """Return TensorRT-RTX's runtime config, and the kernel cache that all contexts share."""
        call, purpose = self._library.call, "set up its kernel cache"
        settings = call(purpose, self._engine.create_runtime_config)
        settings.set_execution_context_allocation_strategy(allocation)
        kernels = call(purpose, settings.create_runtime_cache)
        call(purpose, settings.set_runtime_cache, kernels)
        # TensorRT-RTX compiles kernels for each new shape, by default in the background, where the
        # work could overlap the timed pass. EAGER finishes it during the warm-up. If the warm-up
        # cannot cover every shape, NONE uses generic kernels and compiles nothing.
        strategies = self._library.trt.DynamicShapesKernelSpecializationStrategy
        strategy = strategies.NONE if self._shapes_vary else strategies.EAGER
        settings.dynamic_shapes_kernel_specialization_strategy = strategy
        return settings, kernels


class Context:
    """An execution context for one profile. After `capture`, its input shapes cannot change.

    `shapes` and `outputs` are the input shapes and the output tensors of its latest run.
    """

    def __init__(self, library: Library, context: Any, device: CudaDevice) -> None:
        self._library, self._context, self._device = library, context, device
        self._graph: Any = None
        self.shapes: Mapping[str, Shape] = {}
        self.outputs: Mapping[str, Tensor] = {}
        self.layers: list[tuple[str, float]] = []

    def bind(self, buffers: Mapping[str, Tensor]) -> None:
        set_address = self._context.set_tensor_address
        for name, buffer in buffers.items():
            self._library.call(f"take the buffer of {name}", set_address, name, buffer.data_ptr())

    def resize(
        self, shapes: Mapping[str, Shape], outputs: Sequence[TensorSpec]
    ) -> dict[str, Shape]:
        """Set the input shapes, and return the output shapes that follow from them."""
        call, context = self._library.call, self._context
        for name, shape in shapes.items():
            call(f"give {name} the shape {list(shape)}", context.set_input_shape, name, shape)
        found = {}
        for spec in outputs:
            # Conflicting input shapes give a Dims of rank -1, which raises in `tuple`.
            found[spec.name] = call(
                f"work out the shape of {spec.name} from {dict(shapes)}",
                lambda name: tuple(context.get_tensor_shape(name)),
                spec.name,
            )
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
        """Capture the engine's run as a CUDA graph, which later calls of `enqueue` replay.

        Call `enqueue` once at the current input shapes before capturing.
        """
        if self._graph is not None:
            return
        self._device.mark()
        if self._library.is_rtx:
            self._library.call(
                "capture this engine",
                self._context.is_stream_capturable,
                self._device.stream_handle,
                hint=f"{NO_GRAPH_HINT} Or export the engine again with that setting.",
            )
        self._graph = capture(self._device, self.enqueue, "engine")

    def record_layers(self) -> None:
        """Turn on profiling. Later runs append each layer's name and milliseconds to `layers`."""
        trt, layers = self._library.trt, self.layers

        class Profiler(trt.IProfiler):  # type: ignore[name-defined,misc]
            def __init__(self) -> None:
                trt.IProfiler.__init__(self)

            def report_layer_time(self, layer_name: str, ms: float) -> None:
                layers.append((layer_name, ms))

        self._context.profiler = Profiler()
