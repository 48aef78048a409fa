"""Load a network under one runtime, and time single inferences with the device's clock."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from speecheval.bench.subject import Subject
from speecheval.bench.workload import Arrays, Workload
from speecheval.runtimes.abilities import BuildsAhead, prepare_call
from speecheval.runtimes.base import Backend, Runtime, Target, activate, open_runtime


class Inference(NamedTuple):
    """The outputs and timings of one inference. The next inference may overwrite the outputs."""

    outputs: Mapping[str, Tensor]
    infer_s: float
    to_device_s: float
    to_host_s: float


@dataclass(frozen=True)
class Setup:
    """A network with the runtime and device that are to run it. `against=` compares two setups."""

    subject: Subject
    backend: Backend
    target: Target

    def with_workload(self, workload: Workload) -> "Setup":
        return replace(self, target=replace(self.target, profiles=[workload.bounds]))

    def build(self) -> None:
        """Do any export or engine build now, so that it does not count as load time."""
        if isinstance(self.backend, BuildsAhead):
            with activate(self.target):
                self.backend.build(self.subject.network, self.target)

    @contextmanager
    def load(self) -> Iterator["Runner"]:
        started = time.perf_counter()
        with open_runtime(self.backend, self.subject.network, self.target) as runtime:
            self.target.device.mark()
            yield Runner(runtime, self.target, time.perf_counter() - started)


@dataclass(frozen=True)
class Runner:
    """A loaded network, ready to be timed. `load_s` is the time that it took to load."""

    runtime: Runtime
    target: Target
    load_s: float

    @contextmanager
    def active(self) -> Iterator[None]:
        """Switch torch to this runner's threads and device, in case another runner changed them."""
        torch.set_num_threads(self.target.threads)
        with self.target.device.activate():
            yield

    def upload(self, arrays: Arrays) -> dict[str, Tensor]:
        device = self.target.device
        return {name: device.upload(tensor) for name, tensor in self._on_host(arrays).items()}

    def infer(self, arrays: Arrays) -> Inference:
        device, inputs = self.target.device, self._on_host(arrays)
        to_device_s = to_host_s = 0.0
        if device.is_gpu:
            pinned = {
                name: device.host_buffer(f"bench {name}", tuple(t.shape), t.dtype).copy_(t)
                for name, t in inputs.items()
            }
            start = device.mark()
            inputs = {name: device.upload(tensor) for name, tensor in pinned.items()}
            to_device_s = device.seconds_between(start, device.mark())
        call = prepare_call(self.runtime, inputs)
        start = device.mark()
        result = call.run()
        end = device.mark()
        infer_s, outputs = device.seconds_between(start, end), call.outputs(result)
        if device.is_gpu:
            start = device.mark()
            outputs = {name: device.download(name, tensor) for name, tensor in outputs.items()}
            to_host_s = device.seconds_between(start, device.mark())
        return Inference(outputs, infer_s, to_device_s, to_host_s)

    def _on_host(self, arrays: Arrays) -> dict[str, Tensor]:
        return {
            spec.name: torch.from_numpy(arrays[spec.name]).to(getattr(torch, spec.dtype))
            for spec in self.runtime.inputs
        }
