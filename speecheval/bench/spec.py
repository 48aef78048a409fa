"""The settings of a benchmark, and of the baseline that `against=` compares it with."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, get_args

from msgspec import Meta

from speecheval.config.arguments import override_key, parse_settings
from speecheval.config.spec import BaseSpec, Count
from speecheval.errors import RequestError
from speecheval.runtimes.registry import registered_runtimes

Seconds = Annotated[float, Meta(gt=0, le=1e9)]

# Both limits apply if the user sets neither `iterations` nor `seconds`.
_DEFAULT_ITERATIONS, _DEFAULT_SECONDS = 100, 30.0
# The keys that `against=KEY:VALUE` may change, besides those under `runtime.`.
_AGAINST_KEYS = ("runtime", "precision", "device", "threads", "model.path")


@dataclass(frozen=True, kw_only=True)
class BenchSpec(BaseSpec):
    """The settings of one benchmark. conf/bench.yaml explains each one."""

    command: ClassVar[str] = "bench"

    network: str
    batch_size: Count | None
    dims: dict[str, Any]
    values: dict[str, Any]
    inputs: str | None
    seed: Annotated[int, Meta(ge=0)]
    warmup: Annotated[int, Meta(ge=0)]
    iterations: Count | None
    seconds: Seconds | None
    audio_s: Seconds | None
    audio: str | None
    sample_rate: Count | None
    against: str | None
    tolerance: Annotated[float, Meta(ge=0, le=1e9)]
    profile: bool
    format: Literal["text", "json"]

    @property
    def max_iterations(self) -> int | None:
        return self.iterations if self.iterations or self.seconds else _DEFAULT_ITERATIONS

    def allows_iteration(self, done: int, elapsed_s: float) -> bool:
        """Return whether another timed iteration fits the limits on `iterations` and `seconds`.

        The first iteration is always allowed.
        """
        iterations = self.max_iterations
        seconds = self.seconds if self.iterations or self.seconds else _DEFAULT_SECONDS
        within = (not iterations or done < iterations) and (not seconds or elapsed_s < seconds)
        return within or not done

    def baseline(self) -> "BenchSpec | None":
        """Return the baseline's settings: this benchmark's, with the changes given in `against=`.

        Return None if `against=` is not set.
        """
        if not self.against:
            return None
        settings: dict[str, object] = {}
        for term in re.split(r"\s*,\s*|\s+(?=[\w.]+[:=])", self.against.strip()):
            settings |= _read_term(term, self.against)
        reset = []
        if "device" in settings or "runtime.provider" in settings:
            reset = ["runtime.provider", "runtime.provider_options"]
        if "runtime.provider" in settings and "device" not in settings:
            # A new provider chooses its own device, but a GPU provider stays on the same GPU.
            provider = str(settings["runtime.provider"]).lower()
            on_gpu = provider.startswith(("cuda", "tensorrt", "trt"))
            if not (on_gpu and self.device.startswith("cuda")):
                settings["device"] = "auto"
        baseline = self.with_settings(settings, reset)
        # Keep only the overrides from `against=`, or inherited ones could be reported as unused.
        changes = [each for each in baseline.overrides if override_key(each) in settings]
        return replace(baseline, overrides=changes)


def _read_term(term: str, against: str) -> dict[str, object]:
    """Turn one term of `against=`, such as `torch`, `fp32` or `threads:1`, into settings."""
    if term in registered_runtimes():
        return {"runtime": term}
    if re.fullmatch(r"cpu|cuda(:\d+)?", term):
        return {"device": term}
    if found := re.fullmatch(r"([\w.]+)[:=](.+)", term):
        key = "runtime.provider" if found[1] == "provider" else found[1]
        if key in _AGAINST_KEYS or key.startswith("runtime."):
            return parse_settings([f"{key}={found[2]}"])
    elif term.endswith(".onnx"):
        return {"model.path": term}
    elif _is_precision(term):
        return {"precision": term}
    elif _is_provider(term):
        return {"runtime": "onnx", "runtime.provider": term}
    raise RequestError(
        f"against={against}: cannot read {term!r}. Give a runtime, device, provider, precision or "
        f".onnx file, such as against=cpu,fp32. Or give KEY:VALUE, where KEY is one of "
        f"{', '.join(_AGAINST_KEYS)}, or starts with `runtime.`."
    )


def _is_precision(term: str) -> bool:
    from speecheval.runtimes.base import Precision

    return term in get_args(Precision)


def _is_provider(term: str) -> bool:
    import onnxruntime

    names = [name.lower() for name in onnxruntime.get_all_providers()]
    return term.lower() in names or f"{term.lower()}executionprovider" in names
