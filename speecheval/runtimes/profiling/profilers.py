"""Run a network under its runtime's profiler."""

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from speecheval.console import quiet_libraries
from speecheval.runtimes.abilities import TimesLayers, TracesNodes
from speecheval.runtimes.base import Batches, Runtime
from speecheval.runtimes.devices import Device
from speecheval.runtimes.profiling.operators import OperatorProfile, OperatorTime

Event = Mapping[str, Any]

_LAUNCH_TIMES = (
    "On a GPU, ONNX Runtime times only the launch of each node, and a copy to the host includes "
    "the time spent waiting for earlier nodes. The provider of each node is still correct."
)


def profile_runtime(runtime: Runtime, device: Device, batches: Batches) -> OperatorProfile:
    """Run each batch under the profiler, and return the time spent in each operator.

    Profiling can slow the runtime permanently, so take any other timings first.
    """
    if isinstance(runtime, TracesNodes):
        return _onnx_runtime(runtime.trace([batches[0], *batches]), len(batches), device)
    if isinstance(runtime, TimesLayers):
        times = [OperatorTime(*each) for each in runtime.layer_times(batches)]
        return _from_durations(times, len(batches))
    return _pytorch(runtime, device, batches)


def _onnx_runtime(events: Sequence[Event], inferences: int, device: Device) -> OperatorProfile:
    # The new session's first run is cold. It appears in the trace, but not in the totals.
    warm_from = sorted(event["ts"] for event in events if event["name"] == "model_run")[1]
    nodes = [
        event
        for event in events
        if event["cat"] == "Node" and "provider" in event["args"] and event["ts"] >= warm_from
    ]
    note = _LAUNCH_TIMES if device.is_gpu else ""
    return OperatorProfile.of(_own_times(nodes), inferences, _trace(events), note=note)


def _own_times(nodes: Iterable[Event]) -> list[OperatorTime]:
    """Return each node's time. An If, Loop or Scan excludes the time of the nodes inside it."""
    nodes = sorted(nodes, key=lambda node: (node["tid"], node["ts"], -node["dur"]))
    own_us = [node["dur"] for node in nodes]
    enclosing: list[int] = []
    for index, node in enumerate(nodes):
        enclosing = [
            outer
            for outer in enclosing
            if nodes[outer]["tid"] == node["tid"]
            and node["ts"] < nodes[outer]["ts"] + nodes[outer]["dur"]
        ]
        if enclosing:
            own_us[enclosing[-1]] -= node["dur"]
        if node["args"]["op_name"] in ("If", "Loop", "Scan", "BeamSearch", "GreedySearch"):
            enclosing.append(index)
    return [
        OperatorTime(node["args"]["op_name"], node["args"]["provider"], max(0, microseconds) / 1000)
        for node, microseconds in zip(nodes, own_us, strict=True)
    ]


def _from_durations(times: Sequence[OperatorTime], inferences: int) -> OperatorProfile:
    """Build an `OperatorProfile` for a profiler that reports durations but no start times.

    The trace places the operators end to end.
    """
    events, now_us = [], 0.0
    for each in times:
        place = {"ph": "X", "pid": 0, "tid": 0, "ts": now_us, "dur": each.ms * 1000}
        events.append({"name": each.operator, "cat": "Layer", **place})
        now_us += each.ms * 1000
    return OperatorProfile.of(times, inferences, _trace(events))


def _pytorch(runtime: Runtime, device: Device, batches: Batches) -> OperatorProfile:
    kinds = torch.profiler.ProfilerActivity
    on_gpu = device.place.type == "cuda"
    activities = [kinds.CPU, kinds.CUDA] if on_gpu else [kinds.CPU]
    with quiet_libraries(), tempfile.TemporaryDirectory() as folder:
        with torch.profiler.profile(activities=activities, record_shapes=True) as profiler:
            for inputs in batches:
                runtime(inputs)
                device.mark()
        profiler.export_chrome_trace(str(Path(folder, "trace.json")))
        trace = Path(folder, "trace.json").read_text(encoding="utf-8")
    times = []
    for each in profiler.key_averages():
        # A GPU kernel is listed both alone and under its operator. Count only the operator.
        microseconds = each.self_device_time_total if on_gpu else each.self_cpu_time_total
        if each.device_type.name == "CPU" and microseconds:
            times.append(OperatorTime(each.key, device.place.type, microseconds / 1000, each.count))
    return OperatorProfile.of(times, len(batches), trace)


def _trace(events: Sequence[Event]) -> str:
    return json.dumps({"traceEvents": events})
