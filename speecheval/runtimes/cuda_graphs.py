"""Capture CUDA graphs of a PyTorch module, a TensorRT engine or a decoder's step."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from speecheval.errors import SpeechevalError, UnsupportedError
from speecheval.runtimes.devices import CudaDevice

MAX_CUDA_GRAPHS = 64
NO_GRAPH_HINT = "Leave out runtime.cuda_graph=true."


def require_room_for_graph(captured: int) -> None:
    if captured >= MAX_CUDA_GRAPHS:
        raise UnsupportedError(
            "runtime.cuda_graph=true captures each shape, and this run has more than "
            f"{MAX_CUDA_GRAPHS}. Use padding=bucket or padding=fixed."
        )


def capture(
    device: CudaDevice, enqueue: Callable[[], object], what: str, *, pool: Any = None
) -> Callable[[], None]:
    """Capture the GPU work of `enqueue` as a CUDA graph, and return a function that replays it.

    `what` is the noun for the work in an error message, such as "engine".
    """
    try:
        return device.capture(enqueue, pool)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, SpeechevalError) as error:
        # Ending a failed capture raises a second, vaguer error. The first is its context.
        cause = " ".join(str(error.__context__ or error).split()).rstrip(".")
        raise UnsupportedError(
            f"This {what} cannot be captured as a CUDA graph: {cause}. {NO_GRAPH_HINT}"
        ) from error


def capture_step(device: CudaDevice, step: Callable[[], None]) -> Callable[[], None]:
    """Capture one decoding step as a CUDA graph, and return a function that replays the graph."""
    step()  # cuBLAS and cuDNN choose their kernels in the first run, which cannot be captured.
    device.mark()
    return capture(device, step, "decoder")


@dataclass(frozen=True)
class _Graph:
    inputs: Sequence[Tensor]
    replay: Callable[[], None]
    result: Any


class GraphedForward:
    """A module's `forward`, replayed from one CUDA graph for each input shape.

    The graphs share their memory, so each call may overwrite the previous call's result.
    """

    def __init__(self, forward: Callable[..., Any], device: CudaDevice) -> None:
        self._forward, self._device, self._pool = forward, device, device.graph_pool()
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, *inputs: Tensor) -> Any:
        key = tuple(each.shape for each in inputs)
        if key not in self._graphs:
            require_room_for_graph(len(self._graphs))
            self._graphs[key] = self._record([each.clone() for each in inputs])
        graph = self._graphs[key]
        for buffer, value in zip(graph.inputs, inputs, strict=True):
            buffer.copy_(value)
        graph.replay()
        return graph.result

    def _record(self, inputs: Sequence[Tensor]) -> _Graph:
        # cuBLAS and cuDNN choose kernels in the first run at a shape, which cannot be captured.
        self._forward(*inputs)
        results: list[Any] = []
        replay = capture(
            self._device, lambda: results.append(self._forward(*inputs)), "network", pool=self._pool
        )
        return _Graph(inputs, replay, results[0])
