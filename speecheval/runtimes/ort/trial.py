"""Find out whether a provider loads, before a model is exported for it.

ONNX Runtime lists every provider that it was built with, even one whose libraries are missing.
"""

import contextlib
import importlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import onnxruntime as ort

from speecheval.console import quiet_libraries
from speecheval.errors import UnsupportedError, first_line
from speecheval.runtimes.devices import CudaDevice, Device
from speecheval.runtimes.ort.providers import CUDA, GPU_HINT, TENSORRT, expand_paths

_STDERR = 2
_MISSING_LIBRARY = re.compile(rb"Failed to load library \S+ with error: ([^\n\x1b]*)")
_HINTS = {
    CUDA: f"It needs the CUDA and cuDNN that it was built for. {GPU_HINT}",
    TENSORRT: "It needs TensorRT 10, and cannot use 11. In a clone, run `scripts/setup gpu`. "
    "Elsewhere, run: pip install 'tensorrt<11'",
}


def require_loadable(
    provider: str, device: Device, options: Mapping[str, Any] | None = None
) -> None:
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
