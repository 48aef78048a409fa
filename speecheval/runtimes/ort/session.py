"""Create an ONNX Runtime session, and verify that it runs on the requested provider."""

import contextlib
import importlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import onnxruntime as ort

from speecheval.console import quiet_libraries
from speecheval.errors import RequestError, UnsupportedError, first_line
from speecheval.export.cpu_graph import can_saturate
from speecheval.export.graph import Graph, cpu_session
from speecheval.runtimes.devices import CudaDevice, Device
from speecheval.runtimes.ort.providers import CPU, CUDA, GPU_HINT, TENSORRT, Providers, expand_paths

_LEVELS = {
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
}
_MAX_THREADS = 4096
_FATAL_ONLY = 4  # Errors come back as exceptions.
_STDERR = 2
_MISSING_LIBRARY = re.compile(rb"Failed to load library \S+ with error: ([^\n\x1b]*)")
_HINTS = {
    CUDA: f"It needs the CUDA and cuDNN that it was built for. {GPU_HINT}",
    TENSORRT: "It needs TensorRT 10, and cannot use 11. In a clone, run `scripts/setup gpu`. "
    "Elsewhere, run: pip install 'tensorrt<11'",
}


@dataclass(frozen=True)
class SessionSettings:
    """ONNX Runtime's session options, which the user sets as `runtime.NAME=VALUE`.

    Two defaults differ from ONNX Runtime's:
    - Threads stop spinning after an inference, so as not to slow the pipeline's next stage.
    - `memory_pattern` is off, since turning it on holds memory for every new input shape.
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
    """Create a session, and raise if `providers[0]` fails to load or runs no node of the graph."""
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


def require_loadable(
    provider: str, device: Device, options: Mapping[str, Any] | None = None
) -> None:
    """Refuse a provider that cannot load a trivial graph, before a model is exported for it.

    ONNX Runtime lists every provider that it was built with, even one whose libraries are missing.
    """
    if provider == TENSORRT:
        # The provider cannot find TensorRT's libraries where pip puts them. The import loads them.
        with contextlib.suppress(ImportError, OSError):
            importlib.import_module("tensorrt")
    options = {"device_id": device.index} if isinstance(device, CudaDevice) else options or {}
    with tempfile.TemporaryFile() as printed:
        try:
            with _stderr_to(printed), quiet_libraries():
                session = ort.InferenceSession(
                    _trivial_graph(), None, [(provider, expand_paths(options))], enable_fallback=0
                )
            if (used := session.get_providers()[0]) == provider:
                return
            cause = f"ONNX Runtime would have used {used}"
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            cause = first_line(error)
        printed.seek(0)
        # The library that is missing is named only in ONNX Runtime's log.
        if found := _MISSING_LIBRARY.search(printed.read()):
            cause = found[1].decode(errors="replace")
    raise UnsupportedError(
        f"{provider} cannot load: {cause.rstrip('. ')}. {_HINTS.get(provider, '')}".strip()
    )


def _trivial_graph() -> bytes:
    import onnx

    text = '<ir_version: 9, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    return bytes(onnx.parser.parse_model(text).SerializeToString())


@contextlib.contextmanager
def _stderr_to(file: IO[bytes]) -> Iterator[None]:
    kept = os.dup(_STDERR)
    os.dup2(file.fileno(), _STDERR)
    try:
        yield
    finally:
        os.dup2(kept, _STDERR)
        os.close(kept)
