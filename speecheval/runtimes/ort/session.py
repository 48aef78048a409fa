"""Create an ONNX Runtime session, and verify that it runs on the requested provider."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnxruntime as ort

from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, UnsupportedError, first_line
from speecheval.export.cpu_graph import can_saturate
from speecheval.export.graph import Graph, cpu_session
from speecheval.runtimes.devices import Device
from speecheval.runtimes.ort.providers import CPU, Providers

_LEVELS = {
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
}
_MAX_THREADS = 4096
_FATAL_ONLY = 4  # Errors come back as exceptions.


@dataclass(frozen=True)
class SessionSettings:
    """The session options under `runtime.`. Two defaults differ from ONNX Runtime's.

    `spinning` stops after each run, since spinning threads would slow the pipeline's next stage.
    `memory_pattern` is off, since it plans and keeps memory for every new input shape.
    """

    inter_threads: int | None = None
    spinning: Literal["in_run", "always", "never"] = "in_run"
    execution: Literal["sequential", "parallel"] = "sequential"
    optimization: Literal["all", "extended", "basic", "none"] = "all"
    arena: bool = True
    memory_pattern: bool = False
    shrink_arena: bool = False

    def __post_init__(self) -> None:
        if self.inter_threads is not None and not 1 <= self.inter_threads <= _MAX_THREADS:
            raise RequestError(f"runtime.inter_threads must be from 1 to {_MAX_THREADS}.")


def session_options(settings: SessionSettings, threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if settings.execution == "parallel":
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        # ONNX Runtime's default counts all the host's cores, even those this process may not use.
        options.inter_op_num_threads = settings.inter_threads or threads
    options.graph_optimization_level = _LEVELS[settings.optimization]
    options.enable_cpu_mem_arena = settings.arena
    options.enable_mem_pattern = settings.memory_pattern
    for pool in ("intra_op", "inter_op"):
        spins = settings.spinning != "never"
        options.add_session_config_entry(f"session.{pool}.allow_spinning", str(int(spins)))
    stops = settings.spinning == "in_run"
    options.add_session_config_entry("session.force_spinning_stop", str(int(stops)))
    return options


def run_options(settings: SessionSettings, device: Device) -> ort.RunOptions:
    options = ort.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    if settings.shrink_arena:
        arenas = ["cpu:0"] if settings.arena else []
        if device.is_gpu:
            arenas.append(f"gpu:{device.place.index or 0}")
        if not arenas:
            raise RequestError("runtime.shrink_arena=true needs runtime.arena=true on a CPU.")
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", ";".join(arenas))
    return options


def open_session(
    graph: Graph,
    providers: Providers,
    settings: SessionSettings,
    *,
    threads: int,
    trace: Path | None = None,
) -> ort.InferenceSession:
    options = session_options(settings, threads)
    if trace:
        options.enable_profiling, options.profile_file_prefix = True, str(trace)
    if can_saturate(graph):
        # This option prevents int8 saturation but halves the speed, so it is set only if needed.
        options.add_session_config_entry("session.x64quantprecision", "1")
    provider, provider_options = providers[0]
    if provider != CPU:
        return _provider_session(graph, providers, options)
    if names := list(provider_options):
        raise RequestError(
            f"{CPU} takes no options. Leave out runtime.provider_options.{names[0]}."
        )
    session = cpu_session(graph.path, options)
    session.disable_fallback()
    return session


def _provider_session(
    graph: Graph, providers: Providers, options: ort.SessionOptions
) -> ort.InferenceSession:
    """Create a session on a provider. Raise where ONNX Runtime would fall back to the CPU."""
    wanted = providers[0][0]
    options.log_severity_level = 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        with quiet_libraries():
            session = ort.InferenceSession(graph.path, options, providers, enable_fallback=0)
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        raise UnsupportedError(f"{wanted} cannot load {graph.path}: {first_line(error)}") from error
    session.disable_fallback()
    if (used := session.get_providers()[0]) != wanted:
        raise UnsupportedError(
            f"{wanted} did not load, and ONNX Runtime would have used {used}. "
            "The libraries that it needs, such as CUDA's, are missing or of another version."
        )
    if all(part.ep_name != wanted for part in session.get_provider_graph_assignment_info()):
        raise UnsupportedError(
            f"{wanted} took no node of {graph.path}, so another provider would run all of it."
        )
    return session
