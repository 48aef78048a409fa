"""`against=`: the config of the second side, as a few changes to the first."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from speecheval.config.arguments import Arguments
from speecheval.config.compose import Config, load_config
from speecheval.errors import RequestError
from speecheval.runtimes.registry import registered_runtimes

_KEYS = ("runtime", "precision", "device", "threads", "model.path")


def against_config(config: Config, against: str, folders: Sequence[str] = ()) -> Config:
    """Apply terms such as `torch`, `cpu,fp32` or `runtime.optimization:none` to `config`."""
    terms = re.split(r"\s*,\s*|\s+(?=[\w.]+[:=])", against.strip())
    changes = dict(change for term in terms for change in _changes(term, against).items())
    # Hydra reads the values and knows the keys, as it does for the first side.
    needed = {"model.path": "unused", "runtime": config["runtime"]["name"]}
    typed = [f"{key}={value}" for key, value in (needed | changes).items()]
    fresh = load_config("bench", Arguments(typed, config_dirs=[Path(each) for each in folders]))
    runtime = dict(config["runtime"])
    if "runtime" in changes:
        own = {key: fresh["runtime"].get(key) for key in ("name", "_target_")}
        runtime = fresh["runtime"] | runtime | own
    if changes.keys() & {"device", "runtime.provider"}:
        runtime |= {"provider": None, "provider_options": {}}
    for key in changes:
        if key.startswith("runtime."):
            name = key.split(".")[1]
            runtime[name] = fresh["runtime"][name]
    second = config | {
        key: fresh[key] for key in changes.keys() & {"precision", "device", "threads"}
    }
    if "runtime.provider" in changes and "device" not in changes:
        on_gpu = str(runtime["provider"]).lower().startswith(("cuda", "tensorrt", "trt"))
        keeps_gpu = on_gpu and str(config["device"]).startswith("cuda")
        second["device"] = config["device"] if keeps_gpu else "auto"
    if "model.path" in changes:
        second["model"] = config["model"] | {"path": fresh["model"]["path"]}
    return second | {"runtime": runtime}


def _changes(term: str, against: str) -> dict[str, str]:
    # Alone, `openvino` has always meant ONNX Runtime's provider.
    if term in registered_runtimes() and term != "openvino":
        return {"runtime": term}
    if re.fullmatch(r"cpu|cuda(:\d+)?", term):
        return {"device": term}
    if found := re.fullmatch(r"([\w.]+)[:=](.+)", term):
        key = "runtime.provider" if found[1] == "provider" else found[1]
        if key in _KEYS or key.startswith("runtime."):
            return {key: found[2]}
    elif term.endswith(".onnx"):
        return {"model.path": term}
    elif term in _precisions():
        return {"precision": term}
    elif term.lower().removesuffix("executionprovider") in _providers():
        return {"runtime": "onnx", "runtime.provider": term}
    raise RequestError(
        f"against={against}: cannot read {term!r}. Give a runtime, device, provider, precision or "
        f".onnx file, such as against=cpu,fp32, or key:value for {', '.join(_KEYS)} or runtime.KEY."
    )


def _precisions() -> Sequence[str]:
    from speecheval.runtimes.base import Precision

    return get_args(Precision)


def _providers() -> list[str]:
    import onnxruntime

    names = onnxruntime.get_all_providers()
    return [name.lower().removesuffix("executionprovider") for name in names]
