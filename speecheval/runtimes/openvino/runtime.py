"""Run a model that OpenVINO has compiled. Inputs and outputs are passed without copying."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speecheval.errors import SpeechevalError, import_extra
from speecheval.export.graph import Graph
from speecheval.runtimes.base import Batches, RuntimeLabel
from speecheval.tensors import Profile, Shape


def import_openvino() -> Any:
    return import_extra("openvino", "openvino", "runtime=openvino")


class OpenVinoRuntime:
    """A model compiled by OpenVINO. `compile_profiled()` returns a copy with profiling on."""

    compiles = True
    owns_threads = True

    def __init__(
        self,
        compiled: Any,
        graph: Graph,
        label: RuntimeLabel,
        *,
        compile_profiled: Callable[[], Any],
    ) -> None:
        self.label, self.inputs, self.outputs = label, graph.inputs, graph.outputs
        self.profiles: Sequence[Profile] = ()
        self._request = compiled.create_infer_request()
        self._compile_profiled, self._profiled_calls = compile_profiled, 0
        self._tensor = import_openvino().Tensor
        # OpenVINO may drop an input that no node reads.
        taken = {name for port in compiled.inputs for name in port.names}
        self._names = [spec.name for spec in graph.inputs if spec.name in taken]

    def __call__(self, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        request = self._request
        try:
            for name in self._names:
                array = np.asarray(inputs[name].numpy(), order="C")
                request.set_tensor(name, self._tensor(array, shared_memory=array.ndim > 0))
            found = request.infer(share_outputs=True).to_tuple()
        except RuntimeError as error:
            if "allocate" in str(error) or "bad_alloc" in str(error):
                raise MemoryError(last_line(error)) from error
            raise SpeechevalError(f"OpenVINO failed: {last_line(error)}.") from error
        return {
            spec.name: torch.from_numpy(array)
            for spec, array in zip(self.outputs, found, strict=True)
            if array.dtype.kind in "biuf"
        }

    def layer_times(self, batches: Batches) -> list[tuple[str, str, float]]:
        """Run each batch, and return (operator, kernel, milliseconds) for every layer that ran."""
        if not self._profiled_calls:
            self.close()
            self._request = self._compile_profiled().create_infer_request()
        found, totals = [], dict[str, float]()
        # OpenVINO reports only a layer's mean time over all calls so far, so one call's time is
        # the increase in mean * calls. An extra run of the first batch gives the starting totals.
        for index, inputs in enumerate([batches[0], *batches]):
            self(inputs)
            self._profiled_calls += 1
            for layer in self._request.profiling_info:
                total = layer.real_time.total_seconds() * 1000 * self._profiled_calls
                if index and layer.status == layer.Status.EXECUTED:
                    call_ms = max(0.0, total - totals[layer.node_name])
                    found.append((layer.node_type, layer.exec_type, call_ms))
                totals[layer.node_name] = total
        return found

    def warm_up_key(self, shapes: Mapping[str, Shape]) -> Hashable:
        return None

    def close(self) -> None:
        self._request = None


def last_line(error: Exception) -> str:
    """Return the line of an OpenVINO error that states the cause, skipping the source locations."""
    lines = [line.strip() for line in str(error).splitlines()]
    causes = [line for line in lines if line.startswith("-- No conversion rule")] or [
        line for line in lines if line and not line.startswith(("Exception from", "Check '"))
    ]
    return (causes or [type(error).__name__])[-1].removeprefix("-- ").rstrip(".")
