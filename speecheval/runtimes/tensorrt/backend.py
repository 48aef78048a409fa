"""`runtime=trt`: build an engine or take the user's, and run it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError
from speecheval.export.network import Network, TorchNetwork
from speecheval.export.precision import in_precision, no_qdq
from speecheval.io.cache import remembered_sha256
from speecheval.runtimes.base import Precision, RuntimeLabel, Target
from speecheval.runtimes.devices import CudaDevice, Device, gpu_count, open_device
from speecheval.runtimes.pytorch import require_arithmetic
from speecheval.runtimes.tensorrt.build import Recipe, cached_engine, read_description
from speecheval.runtimes.tensorrt.engine import EngineRuntime
from speecheval.runtimes.tensorrt.library import Choice, Library, find_library

_LARGEST_WORKSPACE_MB = 1 << 24


@dataclass(frozen=True)
class TensorRtBackend:
    library: Choice = "auto"
    engine: str | None = None
    workspace_mb: int = 4096
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.workspace_mb <= _LARGEST_WORKSPACE_MB:
            raise RequestError(
                f"runtime.workspace_mb is in megabytes, from 1 to {_LARGEST_WORKSPACE_MB}, "
                f"and not {self.workspace_mb}."
            )
        if self.engine and not Path(self.engine).expanduser().is_file():
            raise RequestError(f"runtime.engine={self.engine} is not a file.")

    def select_device(self, request: str, precision: Precision | None) -> Device:
        # The GPU comes first: without one, some builds of TensorRT crash the interpreter.
        device = open_device(request, gpu_needed_by="runtime=trt")
        require_arithmetic(device, precision)
        find_library(self.library)
        return device

    def select_build_device(self, request: str, precision: Precision | None) -> Device:
        """Open the GPU to build for. TensorRT-RTX can do without, and then builds for any."""
        if self.library == "tensorrt" or request not in ("cpu", "auto"):
            return self.select_device(request, precision)
        if request == "auto" and gpu_count():
            return self.select_device(request, precision)
        try:
            find_library("tensorrt_rtx")
        except UnsupportedError as error:
            raise UnsupportedError(
                f"Building an engine needs a CUDA GPU, or else TensorRT-RTX. {error}"
            ) from error
        return Device()

    def build(self, network: Network, target: Target) -> Path:
        if target.precision == "int8" and isinstance(network, TorchNetwork):
            raise no_qdq("a PyTorch model")
        device = target.device
        library = find_library(self.library if device.is_gpu else "tensorrt_rtx")
        source = network.graph()
        precision = target.precision or source.precision
        require_arithmetic(device, precision)
        graph = in_precision(source, precision, on_gpu=True)
        gpu = (device.name, device.capability) if isinstance(device, CudaDevice) else (None, None)
        capturable = self.cuda_graph and library.is_rtx
        recipe = Recipe(precision, target.profiles, self.workspace_mb, capturable, *gpu)
        return cached_engine(library, graph, recipe)

    def open(self, network: Network, target: Target) -> EngineRuntime:
        device, library = target.device, find_library(self.library)
        assert isinstance(device, CudaDevice)
        path = Path(self.engine).expanduser() if self.engine else self.build(network, target)
        try:
            sha256 = remembered_sha256(path)
        except OSError as error:
            raise RequestError(f"Cannot read {path}: {error.strerror}.") from error
        metadata = read_description(path, sha256)
        held = metadata.get("precision")
        if target.precision not in (None, held):
            raise UnsupportedError(
                f"{path} was built in {held or 'a precision that it does not record'}, and an "
                f"engine cannot be converted. Leave out precision={target.precision}."
            )
        require_arithmetic(device, held)
        engine = _load(library, path, self._hint(library, path, metadata, device))
        if held is None:
            log.warning("%s does not record its precision, so that column will be empty.", path)
        provider = "cuda-graph" if self.cuda_graph else None
        label = RuntimeLabel(library.version, held, provider, metadata.get("quantization"), sha256)
        return EngineRuntime(library, engine, device, label, cuda_graph=self.cuda_graph)

    def _hint(
        self, library: Library, path: Path, metadata: Mapping[str, Any], device: Device
    ) -> str:
        """Say what to do about an engine that does not load."""
        rtx = " TensorRT-RTX is for RTX cards; others need the extra trt." if library.is_rtx else ""
        if not self.engine:
            return f"Delete {path.parent} to have it built again.{rtx}"
        origin = (
            f", here {metadata.get('library')} and {metadata.get('gpu') or 'any RTX card'}"
            if metadata
            else ""
        )
        return (
            "An engine runs only under the TensorRT product and version, and on the kind of GPU, "
            f"that it was built for{origin}. Build it again for {device.name}.{rtx}"
        )


def _load(library: Library, path: Path, hint: str) -> Any:
    """Return the engine, which keeps the runtime that made it alive."""
    if not library.is_rtx:
        # Engines that trtexec built may use TensorRT's own plugins.
        library.trt.init_libnvinfer_plugins(library.logger, "")
    runtime = library.call(
        "start", library.trt.Runtime, library.logger, hint="Check that it fits the CUDA driver."
    )
    return library.call(
        f"load {path}", runtime.deserialize_cuda_engine, path.read_bytes(), hint=hint
    )
