"""Run an ONNX Runtime session. On a GPU it uses IOBinding, so that tensors stay on the device."""

import json
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from speecheval.errors import SpeechevalError, first_line
from speecheval.export.graph import Graph, element_type
from speecheval.runtimes.base import Batches, Call, RuntimeLabel
from speecheval.runtimes.devices import Device
from speecheval.tensors import Profile, Shape


class OrtRuntime:
    """A network loaded in an ONNX Runtime session.

    The argument `load` is a function that creates the session. `load(trace=PATH)` adds profiling.
    """

    owns_threads = True

    def __init__(
        self,
        load: Callable[..., ort.InferenceSession],
        graph: Graph,
        label: RuntimeLabel,
        *,
        options: ort.RunOptions,
        device: Device,
        profiles: Sequence[Profile],
    ) -> None:
        self.label, self.profiles = label, profiles
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self._load, self._options, self._device = load, options, device
        self._session = load()
        self._names = [spec.name for spec in graph.outputs]

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        call = self.prepare(inputs)
        return call.outputs(call.run())

    def prepare(self, inputs: Mapping[str, Tensor]) -> Call:
        return self._bound_call(inputs) if self._device.is_gpu else self._plain_call(inputs)

    def trace(self, batches: Batches) -> list[dict[str, Any]]:
        """Run each batch under ONNX Runtime's profiler, and return its trace events.

        Profiling can be turned on only when a session is created, so this replaces the session.
        """
        with tempfile.TemporaryDirectory() as folder:
            self.close()
            self._session = self._load(trace=Path(folder, "trace"))
            try:
                for inputs in batches:
                    self(inputs)
            finally:
                file = Path(self._session.end_profiling())
            return list(json.loads(file.read_bytes()))

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        return None

    def close(self) -> None:
        self._session = None

    def _plain_call(self, inputs: Mapping[str, Tensor]) -> Call:
        feed = {spec.name: inputs[spec.name].numpy() for spec in self.inputs}

        def run() -> Any:
            try:
                return self._session.run(self._names, feed, self._options)
            except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
                raise _failure(error) from error

        def outputs(values: Sequence[Any]) -> dict[str, Tensor]:
            # Outputs that are strings, sequences or maps are left out.
            return {
                name: torch.from_numpy(value)
                for name, value in zip(self._names, values, strict=True)
                if isinstance(value, np.ndarray) and value.dtype != object
            }

        return Call(run, outputs)

    def _bound_call(self, inputs: Mapping[str, Tensor]) -> Call:
        place = (self._device.place.type, self._device.place.index or 0)
        # A binding keeps the shapes of its first outputs, so each call needs a new binding.
        binding = self._session.io_binding()
        held = {spec.name: inputs[spec.name].contiguous() for spec in self.inputs}
        try:
            for name, tensor in held.items():
                dtype = element_type(str(tensor.dtype).removeprefix("torch."))
                binding.bind_input(name, *place, dtype, list(tensor.shape), tensor.data_ptr())
            for name in self._names:
                binding.bind_output(name, *place)
        except Exception as error:
            raise _failure(error) from error

        def run() -> Any:
            try:
                self._session.run_with_iobinding(binding, self._options)
            except Exception as error:
                raise _failure(error) from error
            return held  # Keep the inputs alive, since the binding has only their addresses.

        def outputs(_: Any) -> dict[str, Tensor]:
            return dict(zip(self._names, map(from_dlpack, binding.get_outputs()), strict=True))

        return Call(run, outputs)


def _failure(error: Exception) -> Exception:
    if "allocate memory" in str(error) or "out of memory" in str(error):
        return MemoryError(first_line(error))
    return SpeechevalError(f"ONNX Runtime failed: {' '.join(str(error).split())}")
