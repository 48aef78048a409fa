"""From an ONNX graph to an engine file and its description. TensorRT-RTX needs no GPU for it."""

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
class Recipe:
    """All that decides an engine, other than its graph and the library. `gpu` may be unknown.

    `capturable` asks TensorRT-RTX for an engine that allocates nothing as it runs.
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
    """Return the description that lies beside an engine, if it is of these very bytes."""
    try:
        metadata = json.loads(description_path(engine).read_bytes())
    except (OSError, ValueError):
        return {}
    return metadata if isinstance(metadata, dict) and metadata.get("sha256") == sha256 else {}


def cached_engine(library: Library, graph: Graph, recipe: Recipe) -> Path:
    """Return the engine for a graph that already holds the recipe's precision."""
    _require_sound(graph, recipe.profiles)
    recipe = replace(recipe, profiles=limit_profiles(graph, recipe.profiles, recipe.profiles))
    key = {"graph": graph.digest, "library": library.version, **asdict(recipe)}

    def build(draft: Path) -> None:
        engine = draft / ENGINE_NAME
        with working(
            f"Building the {recipe.precision} engine with {library.version}; "
            "later runs take it from the cache"
        ):
            engine.write_bytes(_build(library, graph, recipe))
        metadata = {
            "sha256": file_sha256(engine),
            "quantization": graph.quantization,
            "calibration_hash": graph.metadata.get(CALIBRATION_KEY),
            "inputs": [str(spec) for spec in graph.inputs],
            "outputs": [str(spec) for spec in graph.outputs],
        }
        write_atomically(description_path(engine), to_json(key | metadata))

    return cached_folder("engines", key, build) / ENGINE_NAME


def _require_sound(graph: Graph, profiles: Sequence[Profile]) -> None:
    """TensorRT builds a profile with a misspelt name or clashing bounds, and fails only later."""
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


def _build(library: Library, graph: Graph, recipe: Recipe) -> Any:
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
    config = _configure(library, builder, recipe)
    for shapes in recipe.profiles:
        profile = builder.create_optimization_profile()
        for name, sizes in shapes.items():
            profile.set_shape(name, sizes.min, sizes.opt, sizes.max)
        call("use a profile", config.add_optimization_profile, profile)
    with _timing_cache(library, config, recipe), progress_monitor(trt) as monitor:
        config.progress_monitor = monitor
        hint = _build_hint(library, recipe)
        return call(
            f"build {graph.path}", builder.build_serialized_network, network, config, hint=hint
        )


def _build_hint(library: Library, recipe: Recipe) -> str:
    """Say what to try if the build fails."""
    hints = []
    if recipe.workspace_mb:
        # TensorRT passes over kernels that need too much workspace, and may be left with none.
        hints.append(f"runtime.workspace_mb={recipe.workspace_mb} may be too little.")
    if recipe.precision in ("fp16", "bf16") and library.version.startswith("tensorrt 11."):
        # https://github.com/NVIDIA/TensorRT/issues/4838
        hints.append(
            "TensorRT 11 is known to fail on some half-precision convolutions that TensorRT 10 "
            'builds: run pip install "tensorrt<11".'
        )
    return " ".join([*hints, "runtime=onnx may still run it."])


def _configure(library: Library, builder: Any, recipe: Recipe) -> Any:
    trt, config = library.trt, builder.create_builder_config()
    # TensorRT's own limit is the GPU's memory. With no GPU to ask, it makes one up.
    if workspace_mb := recipe.workspace_mb or (None if recipe.gpu else MAX_WORKSPACE_MB):
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mb << 20)
    (config.set_flag if recipe.precision == "tf32" else config.clear_flag)(trt.BuilderFlag.TF32)
    if recipe.capturable:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    if library.is_rtx and recipe.capability == TURING:
        # By default an RTX engine is for Ampere and later.
        config.num_compute_capabilities = 1
        library.call("target Turing", config.set_compute_capability, trt.ComputeCapability.SM75, 0)
    return config


def _parse_failure(library: Library, parser: Any, graph: Graph) -> Exception:
    error = parser.get_error(0) if parser.num_errors else None
    if error is None or error.node() < 0:
        library.errors.extend([error.desc()] if error else [])
        return library.failure(f"parse {graph.path}", "runtime=onnx may still run it.")
    hint = (
        "TensorRT takes symmetric Q/DQ nodes alone: signed int8, with zero points of 0, and "
        "biases left in floats."
        if error.node_operator() in ("QuantizeLinear", "DequantizeLinear")
        else "Export the model without it, at opset 20 or below, or use runtime=onnx."
    )
    return UnsupportedError(
        f"{library.version} cannot parse the operator {error.node_operator()} "
        f"(node {error.node_name() or error.node()}) of {graph.path}: "
        f"{' '.join(error.desc().split()).rstrip('.')}. {hint}"
    )


@contextmanager
def _timing_cache(library: Library, config: Any, recipe: Recipe) -> Iterator[None]:
    """Reuse kernel timings from earlier builds on this GPU. TensorRT-RTX times no kernels."""
    if library.is_rtx:
        yield
        return
    path = cache_directory("timings") / compute_digest(
        [library.version, recipe.gpu, recipe.capability]
    )
    stored = path.read_bytes() if path.exists() else b""
    purpose, hint = "use its timing cache", f"Delete {path}."
    timings = library.call(purpose, config.create_timing_cache, stored, hint=hint)
    library.call(purpose, config.set_timing_cache, timings, False, hint=hint)
    yield
    write_atomically(path, bytes(config.get_timing_cache().serialize()))
