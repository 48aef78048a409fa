"""Build an engine file from an ONNX graph, and write its description beside it as JSON."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from speecheval.console import working
from speecheval.errors import RequestError, UnsupportedError
from speecheval.export.graph import CALIBRATION_KEY, Graph
from speecheval.export.shapes import limit_profiles
from speecheval.io.cache import cache_directory, cached_folder
from speecheval.io.files import compute_digest, file_sha256, to_json, write_atomically
from speecheval.runtimes.tensorrt.library import Library
from speecheval.runtimes.tensorrt.monitor import progress_monitor
from speecheval.tensors import Profile

ENGINE_NAME = "model.engine"
MAX_WORKSPACE_MB = 1 << 24
TURING = (7, 5)


@dataclass(frozen=True)
class BuildSettings:
    """The settings of an engine build, which are part of the engine's cache key.

    `gpu` is None when TensorRT-RTX builds without a GPU. `capturable` asks TensorRT-RTX for an
    engine that allocates no memory while it runs, as a CUDA graph requires.
    """

    precision: str
    profiles: Sequence[Profile]
    workspace_mb: int | None = None
    capturable: bool = False
    gpu: str | None = None
    capability: tuple[int, int] | None = None


def description_path(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.json")


def read_description(engine: Path, sha256: str) -> dict[str, Any]:
    """Return the JSON metadata saved beside an engine file.

    Return {} if the metadata is missing, or was written for an engine with another `sha256`.
    """
    try:
        metadata = json.loads(description_path(engine).read_bytes())
    except (OSError, ValueError):
        return {}
    return metadata if isinstance(metadata, dict) and metadata.get("sha256") == sha256 else {}


def cached_engine(library: Library, graph: Graph, settings: BuildSettings) -> Path:
    """Return the path of the graph's engine, building the engine if it is not in the cache.

    `graph` must already have been converted to `settings.precision`.
    """
    _validate_profiles(graph, settings.profiles)
    profiles = limit_profiles(graph, settings.profiles, settings.profiles)
    settings = replace(settings, profiles=profiles)
    key = {"graph": graph.digest, "library": library.version, **asdict(settings)}

    def build(draft: Path) -> None:
        engine = draft / ENGINE_NAME
        with working(
            f"Building the {settings.precision} engine with {library.version}; "
            "later runs take it from the cache"
        ):
            engine.write_bytes(_build(library, graph, settings))
        metadata = {
            "sha256": file_sha256(engine),
            "quantization": graph.quantization,
            "calibration_hash": graph.metadata.get(CALIBRATION_KEY),
            "inputs": [str(spec) for spec in graph.inputs],
            "outputs": [str(spec) for spec in graph.outputs],
        }
        write_atomically(description_path(engine), to_json(key | metadata))

    return cached_folder("engines", key, build) / ENGINE_NAME


def _validate_profiles(graph: Graph, profiles: Sequence[Profile]) -> None:
    """Refuse shape profiles that do not fit the graph's inputs, or whose bounds conflict.

    TensorRT itself would notice these mistakes only when the engine runs.
    """
    if not profiles:
        raise RequestError(
            "An engine needs a profile, and these lengths are too short to give the model a frame. "
            "Raise padding.max_seconds or padding.seconds."
        )
    for profile in profiles:
        if set(profile) != {spec.name for spec in graph.inputs}:
            raise RequestError(
                f"A profile names {', '.join(profile)}, but the graph takes "
                f"{', '.join(map(str, graph.inputs))}."
            )
        symbols: dict[int | str, tuple[int, ...]] = {}
        for spec in graph.inputs:
            shapes = profile[spec.name]
            corners = (shapes.min, shapes.opt, shapes.max)
            if any(len(corner) != len(spec.shape) for corner in corners):
                raise RequestError(f"A profile gives {spec} the shape {list(shapes.opt)}.")
            for size, bounds in zip(spec.shape, zip(*corners, strict=True), strict=True):
                wanted = (size,) * 3 if isinstance(size, int) else symbols.setdefault(size, bounds)
                if bounds != wanted or not 0 < bounds[0] <= bounds[1] <= bounds[2]:
                    raise RequestError(f"A profile gives {spec} the bounds {bounds} for {size}.")


def _build(library: Library, graph: Graph, settings: BuildSettings) -> Any:
    trt, call = library.trt, library.call
    builder = call(
        "start its builder", trt.Builder, library.logger, hint="Check that it fits the CUDA driver."
    )
    # The flag's number differs between versions.
    strongly_typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = call("make a network", builder.create_network, strongly_typed)
    # The parser owns the weights, so it has to outlive the build.
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse_from_file(str(graph.path)):
        raise _parse_failure(library, parser, graph)
    config = _configure(library, builder, settings)
    for shapes in settings.profiles:
        profile = builder.create_optimization_profile()
        for name, sizes in shapes.items():
            profile.set_shape(name, sizes.min, sizes.opt, sizes.max)
        call("use a profile", config.add_optimization_profile, profile)
    with _timing_cache(library, config, settings), progress_monitor(trt) as monitor:
        config.progress_monitor = monitor
        hint = _build_hint(library, settings)
        return call(
            f"build {graph.path}", builder.build_serialized_network, network, config, hint=hint
        )


def _build_hint(library: Library, settings: BuildSettings) -> str:
    """Return the advice to add to the error message if the build fails."""
    hints = []
    if settings.workspace_mb:
        # TensorRT skips kernels that need too much workspace, which may leave a layer with none.
        hints.append(f"runtime.workspace_mb={settings.workspace_mb} may be too little.")
    if settings.precision in ("fp16", "bf16") and library.version.startswith("tensorrt 11."):
        # https://github.com/NVIDIA/TensorRT/issues/4838
        hints.append(
            "TensorRT 11 is known to fail on some half-precision convolutions that TensorRT 10 "
            'builds: run pip install "tensorrt<11".'
        )
    return " ".join([*hints, "runtime=onnx may still run it."])


def _configure(library: Library, builder: Any, settings: BuildSettings) -> Any:
    trt, config = library.trt, builder.create_builder_config()
    # The default limit is the GPU's memory. With no GPU it is arbitrary, so set the maximum.
    if settings.workspace_mb or not settings.gpu:
        workspace_mb = settings.workspace_mb or MAX_WORKSPACE_MB
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mb << 20)
    if settings.precision == "tf32":
        config.set_flag(trt.BuilderFlag.TF32)
    else:
        config.clear_flag(trt.BuilderFlag.TF32)
    if settings.capturable:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    if library.is_rtx and settings.capability == TURING:
        # By default an RTX engine is for Ampere and later.
        config.num_compute_capabilities = 1
        library.call("target Turing", config.set_compute_capability, trt.ComputeCapability.SM75, 0)
    return config


def _parse_failure(library: Library, parser: Any, graph: Graph) -> Exception:
    error = parser.get_error(0) if parser.num_errors else None
    if error is None or error.node() < 0:
        if error:
            library.errors.append(error.desc())
        return library.failure(f"parse {graph.path}", "runtime=onnx may still run it.")
    hint = (
        "TensorRT takes only symmetric Q/DQ nodes: signed int8, with zero points of 0, and "
        "biases left in floats."
        if error.node_operator() in ("QuantizeLinear", "DequantizeLinear")
        else "Export the model without this operator, at opset 20 or below, or use runtime=onnx."
    )
    return UnsupportedError(
        f"{library.version} cannot parse the operator {error.node_operator()} "
        f"(node {error.node_name() or error.node()}) of {graph.path}: "
        f"{' '.join(error.desc().split()).rstrip('.')}. {hint}"
    )


@contextmanager
def _timing_cache(library: Library, config: Any, settings: BuildSettings) -> Iterator[None]:
    """Load the kernel timings of earlier builds on this GPU, and save them after this build.

    Do nothing under TensorRT-RTX, which does not time kernels.
    """
    if library.is_rtx:
        yield
        return
    path = cache_directory("timings") / compute_digest(
        [library.version, settings.gpu, settings.capability]
    )
    stored = path.read_bytes() if path.exists() else b""
    purpose, hint = "use its timing cache", f"Delete {path}."
    timings = library.call(purpose, config.create_timing_cache, stored, hint=hint)
    library.call(purpose, config.set_timing_cache, timings, False, hint=hint)
    yield
    write_atomically(path, bytes(config.get_timing_cache().serialize()))
