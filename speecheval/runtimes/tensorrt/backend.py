"""`runtime=trt`: build a TensorRT engine, or load the user's engine file, and run it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError, UnsupportedError, install_command
from speecheval.export.network import Network, TorchNetwork
from speecheval.export.precision import network_in_precision, no_qdq
from speecheval.io.cache import remembered_sha256
from speecheval.runtimes.base import Precision, RuntimeLabel, Target
from speecheval.runtimes.devices import (
    CudaDevice,
    Device,
    gpu_count,
    open_device,
    require_ampere_for,
)
from speecheval.runtimes.tensorrt.build import (
    MAX_WORKSPACE_MB,
    TURING,
    BuildSettings,
    cached_engine,
    read_description,
)
from speecheval.runtimes.tensorrt.engine import EngineRuntime
from speecheval.runtimes.tensorrt.library import Choice, Library, find_library

_RTX_INT8 = (
    "NVIDIA lists only weight-only INT8 matmuls for TensorRT-RTX, so an int8 engine may compute "
    "in floats"
)


@dataclass(frozen=True)
class TensorRtBackend:
    library: Choice = "auto"
    engine: str | None = None
    workspace_mb: int | None = None
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        if self.workspace_mb is not None and not 1 <= self.workspace_mb <= MAX_WORKSPACE_MB:
            raise RequestError(
                f"runtime.workspace_mb is in megabytes, from 1 to {MAX_WORKSPACE_MB}, "
                f"and not {self.workspace_mb}."
            )
        if self.engine and not Path(self.engine).expanduser().is_file():
            raise RequestError(f"runtime.engine={self.engine} is not a file.")

    def version(self) -> str:
        return find_library(self.library).version

    def select_device(self, request: str, precision: Precision | None) -> Device:
        device = self._open_gpu(request, precision)
        _require_true_int8(find_library(self.library), precision)
        return device

    def _open_gpu(self, request: str, precision: Precision | None) -> Device:
        # Look for a GPU first: without one, importing some builds of TensorRT crashes Python.
        device = open_device(request, gpu_needed_by="runtime=trt")
        _require_kernels(find_library(self.library), device, precision)
        return device

    def select_build_device(self, request: str, precision: Precision | None) -> Device:
        """Return the GPU to build an engine for.

        If there is no GPU, return the CPU: TensorRT-RTX needs no GPU to build an engine for RTX
        cards.
        """
        if self.library == "tensorrt" or request not in ("cpu", "auto"):
            return self._open_gpu(request, precision)
        if request == "auto" and gpu_count():
            return self._open_gpu(request, precision)
        try:
            find_library("tensorrt_rtx")
        except UnsupportedError as error:
            raise UnsupportedError(
                f"Building an engine needs a CUDA GPU, or else TensorRT-RTX. {error}"
            ) from error
        return Device()

    def build(self, network: Network, target: Target) -> Path:
        """Return the path of the user's engine, or else of a cached or newly built engine."""
        if engine := self._users_engine(target.step):
            return engine
        is_uncalibrated = isinstance(network, TorchNetwork) and not network.calibration
        if target.precision == "int8" and is_uncalibrated:
            raise no_qdq("a PyTorch model")
        device = target.device
        library = find_library(self.library if device.is_gpu else "tensorrt_rtx")
        precision = _precision_to_build(network, target)
        _require_kernels(library, device, precision)
        if library.is_rtx and precision == "int8":
            log.warning("%s. speecheval builds this engine, but will not evaluate it.", _RTX_INT8)
        graph = network_in_precision(network, precision, on_gpu=True)
        settings = BuildSettings(
            precision=precision,
            profiles=target.profiles,
            workspace_mb=self.workspace_mb,
            capturable=self.cuda_graph and library.is_rtx,
            gpu=device.name if device.is_gpu else None,
            capability=device.capability if isinstance(device, CudaDevice) else None,
        )
        try:
            return cached_engine(library, graph, settings)
        except MemoryError as error:
            raise SpeechevalError(self._out_of_memory(str(error), device)) from error

    def describe_engine(self) -> Mapping[str, Any] | None:
        path = self._users_engine(step=None)
        return read_description(path, _sha256(path)) if path else None

    def _users_engine(self, step: str | None) -> Path | None:
        """Return the engine file that the user supplied for a network, or None if there is none.

        `step=None` means the encoder, whose file is `runtime.engine`. Any other network's file is
        `<step>.engine` in the same folder, such as `joint.engine`.
        """
        if not self.engine:
            return None
        path = Path(self.engine).expanduser()
        path = path.with_name(f"{step}.engine") if step else path
        return path if path.is_file() else None

    def _out_of_memory(self, cause: str, device: Device) -> str:
        """Return the error message for a build that exceeded `workspace_mb` or the GPU's memory."""
        hint = "Lower batch_size or padding.max_seconds, set padding.batch_seconds, or use fp16."
        asked = re.search(r"Requested size was (\d+) bytes", cause)
        if self.workspace_mb and (not asked or int(asked[1]) > self.workspace_mb << 20):
            return (
                f"The engine needs more scratch memory than runtime.workspace_mb="
                f"{self.workspace_mb} allows ({cause}). Raise that limit, or leave it out. {hint}"
            )
        return f"No memory is left on {device.label} to build the engine ({cause}). {hint}"

    def open(self, network: Network, target: Target) -> EngineRuntime:
        device, library = target.device, find_library(self.library)
        assert isinstance(device, CudaDevice)
        if not self._users_engine(target.step):
            _require_true_int8(library, _precision_to_build(network, target))
        path = self.build(network, target)
        sha256 = _sha256(path)
        metadata = read_description(path, sha256)
        precision = metadata.get("precision")
        if target.precision not in (None, precision):
            raise UnsupportedError(
                f"{path} was built in {precision or 'a precision that it does not record'}, and an "
                f"engine cannot be converted. Leave out precision={target.precision}."
            )
        _require_kernels(library, device, precision)
        _require_true_int8(library, precision)
        hint = self._load_hint(path, metadata, device)
        if library.is_rtx:
            hint += " TensorRT-RTX runs only on RTX cards. For other GPUs, install the extra trt."
        engine = _load(library, path, hint)
        if precision is None:
            log.warning("%s does not record its precision, so that column will be empty.", path)
        quantization = metadata.get("quantization")
        label = RuntimeLabel(
            runtime_version=library.version,
            precision=precision,
            provider="cuda-graph" if self.cuda_graph else None,
            quantization=quantization,
            engine_hash=sha256,
            float_precision="fp32" if str(quantization).startswith("qdq-calibrated") else None,
        )
        graphed = self.cuda_graph and not target.step
        return EngineRuntime(
            library, engine, device, label=label, cuda_graph=graphed, shapes_vary=target.shapes_vary
        )

    def _load_hint(self, path: Path, metadata: Mapping[str, Any], device: Device) -> str:
        """Return the advice to add to the error message if this engine fails to load."""
        if not self.engine or path.parent != Path(self.engine).expanduser().parent:
            return f"Delete {path.parent} to have it built again."
        origin = ""
        if metadata:
            origin = f" ({metadata.get('library')} and {metadata.get('gpu') or 'any RTX card'})"
        return (
            "An engine runs only under the TensorRT product and version, and on the kind of GPU, "
            f"that it was built for{origin}. Build it again for {device.name}."
        )


def _precision_to_build(network: Network, target: Target) -> str:
    """Return the precision that the engine will be built in.

    This needs no ONNX export, so an unsupported precision can be refused before that slow step.
    """
    if target.precision:
        return target.precision
    return "fp32" if isinstance(network, TorchNetwork) else network.graph().precision


def _require_kernels(library: Library, device: Device, precision: str | None) -> None:
    """Refuse a precision that this library cannot compute on this GPU."""
    require_ampere_for(precision, device)
    is_turing = isinstance(device, CudaDevice) and device.capability == TURING
    # NVIDIA's support matrix for TensorRT-RTX lists no fp32 or INT8 matmuls on Turing.
    if library.is_rtx and is_turing and precision in ("fp32", "int8"):
        raise UnsupportedError(
            f"TensorRT-RTX has no {precision} matmuls for a Turing GPU such as the {device.name}. "
            f"Use precision=fp16, or TensorRT itself: {install_command('trt')}"
        )


def _require_true_int8(library: Library, precision: str | None) -> None:
    """Refuse int8 under TensorRT-RTX, which may compute an int8 engine's matmuls in floats."""
    if library.is_rtx and precision == "int8":
        raise UnsupportedError(
            f"{_RTX_INT8}. Use precision=fp16, or TensorRT itself with runtime.library=tensorrt: "
            f"{install_command('trt')}"
        )


def _sha256(path: Path) -> str:
    try:
        return remembered_sha256(path)
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}.") from error


def _load(library: Library, path: Path, hint: str) -> Any:
    """Deserialise an engine. The engine object keeps its `trt.Runtime` alive."""
    if not library.is_rtx:
        # Engines that trtexec built may use TensorRT's own plugins.
        library.trt.init_libnvinfer_plugins(library.logger, "")
    runtime = library.call(
        "start", library.trt.Runtime, library.logger, hint="Check that it fits the CUDA driver."
    )
    return library.call(
        f"load {path}", runtime.deserialize_cuda_engine, path.read_bytes(), hint=hint
    )
