"""Find TensorRT, and turn its logged failures into errors."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from speecheval.errors import SpeechevalError, UnsupportedError, first_line, install_command

Choice = Literal["auto", "tensorrt", "tensorrt_rtx"]
# The first version that has set_device_memory and device_memory_size_v2.
_OLDEST_TENSORRT = (10, 1)


@dataclass(frozen=True)
class Library:
    """The imported TensorRT module, its logger, and the errors logged since the last `call`."""

    trt: Any
    logger: Any
    errors: list[str]

    @property
    def is_rtx(self) -> bool:
        return bool(self.trt.__name__ == "tensorrt_rtx")

    @property
    def version(self) -> str:
        return f"{self.trt.__name__} {self.trt.__version__}"

    def call(
        self,
        purpose: str,
        function: Callable[..., Any],
        *arguments: Any,
        hint: str = "",
        kind: type[SpeechevalError] = UnsupportedError,
    ) -> Any:
        """Call a TensorRT function and return its result, or raise an error if it fails.

        A failure is an exception, or a result of False, None or a negative integer. `purpose`
        completes the error message "TensorRT could not ...".
        """
        self.errors.clear()
        try:
            result = function(*arguments)
        except (RuntimeError, TypeError, ValueError) as error:
            self.errors.append(first_line(error))
            raise self.failure(purpose, hint, kind) from error
        if result is None or result is False or (type(result) is int and result < 0):
            raise self.failure(purpose, hint, kind)
        return result

    def failure(
        self, purpose: str, hint: str = "", kind: type[SpeechevalError] = UnsupportedError
    ) -> Exception:
        """Return an exception with TensorRT's first logged error, as later errors often mislead."""
        cause = " ".join(self.errors[0].split()).rstrip(".") if self.errors else "it gave no reason"
        if any("outofmemory" in text.lower().replace(" ", "") for text in self.errors):
            return MemoryError(cause)
        return kind(f"{self.version} could not {purpose}: {cause}. {hint}".strip())


def find_library(choice: Choice) -> Library:
    """Import the chosen library. `auto` means TensorRT if it is installed, else TensorRT-RTX."""
    faults = []
    for name in ("tensorrt", "tensorrt_rtx") if choice == "auto" else (choice,):
        try:
            trt = importlib.import_module(name)
        except (ImportError, OSError) as error:
            faults.append(first_line(error))
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue
            break  # Report a broken installation, instead of using the other library.
        release = tuple(map(int, trt.__version__.split(".")[:2]))
        if name == "tensorrt" and release < _OLDEST_TENSORRT:
            raise UnsupportedError(
                f"tensorrt {trt.__version__} is too old: 10.1 or later is needed. {_hint(choice)}"
            )
        return _library(trt)
    raise UnsupportedError(
        f"runtime=trt cannot import TensorRT ({'; '.join(faults)}). {_hint(choice)}"
    )


def _hint(choice: Choice) -> str:
    extra = "trt-rtx" if choice == "tensorrt_rtx" else "trt"
    return f"In a clone, run `scripts/setup gpu {extra}`. Elsewhere, run: {install_command(extra)}"


@cache
def _library(trt: Any) -> Library:
    """Pair the imported TensorRT module with a logger that collects its errors.

    The result is cached because the logger must outlive every TensorRT object.
    """
    errors: list[str] = []

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                errors.append(message)

    return Library(trt, Logger(), errors)
