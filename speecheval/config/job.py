"""A job: one evaluation's config, which can be sent to another process, and its record."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from speecheval.config.arguments import override_key
from speecheval.config.compose import Config
from speecheval.config.objects import open_store
from speecheval.errors import SpeechevalError, first_line
from speecheval.measure.machine import describe_machine, library_versions
from speecheval.results.store import Run, Store, new_id, timestamp

_DEFAULT_RUNTIMES = {
    "torch": "speecheval.runtimes.pytorch.TorchBackend",
    "onnx": "speecheval.runtimes.ort.OrtBackend",
}

Count = Annotated[int, Meta(ge=1)]


@dataclass(frozen=True)
class Placement:
    """The keys that say where and how a network runs."""

    precision: Literal["fp32", "tf32", "fp16", "bf16", "int8"] | None = None
    device: str = "auto"
    threads: Annotated[int, Meta(ge=1, le=4096)] | None = None
    batch_size: Count = 1


@dataclass(frozen=True)
class Limit:
    timeout_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None


@dataclass(frozen=True)
class Settings(Placement):
    warmup: Annotated[int, Meta(ge=0)] = 3
    repeats: Count = 1
    resume: bool = False
    profile: bool = False


@dataclass(frozen=True)
class Job:
    config: Config
    overrides: Sequence[str] = ()
    config_dirs: Sequence[str] = ()
    run_id: str = field(default_factory=new_id)
    started_at: str = field(default_factory=timestamp)

    @property
    def store(self) -> Store:
        return open_store(self.config)

    def record(self, status: str, columns: Mapping[str, Any], **metadata: Any) -> dict[str, Any]:
        """Return run.json. What was asked for stands wherever `columns` do not say what ran."""
        config = self.config

        def asked(group: str, key: str = "name") -> Any:
            node = config.get(group)
            return node.get(key) if isinstance(node, dict) else None

        groups = ("model", "features", "data", "runtime", "padding", "normalizer")
        row = {
            "run_id": self.run_id,
            "started_at": self.started_at,
            "status": status,
            **{group: asked(group) for group in groups},
            **{key: config.get(key) for key in ("device", "precision", "batch_size", "threads")},
            "model_path": asked("model", "path"),
            "data_split": asked("data", "split"),
            "overrides": shlex.join(self.overrides) or None,
        }
        return {
            "row": row | dict(columns),
            "config": config,
            "config_dirs": list(self.config_dirs),
            "launch_folder": os.getcwd(),
            "versions": library_versions(),
            "machine": describe_machine(),
            **metadata,
        }

    def save_failure(self, status: str, error: str, details: str = "") -> Run:
        """Store a `failed` or `unsupported` row. Its folder keeps the whole of a long message."""
        summary = " ".join(error.split())
        summary = summary if len(summary) <= 1000 else f"{summary[:1000]}... (see error.txt)"
        files = {"error.txt": f"{error}\n\n{details}".strip() + "\n"}
        return self.store.save(self.record(status, {"error": summary}), files)


def with_default_runtime(config: Config) -> Config:
    """Settle `runtime=auto`: the runtime that the model names, or else torch."""
    if config["runtime"]["name"] != "auto":
        return config
    name = config["model"].get("default_runtime") or "torch"
    chosen = {"name": name, "_target_": _DEFAULT_RUNTIMES[name]}
    return config | {"runtime": config["runtime"] | chosen}


def overridden_keys(overrides: Iterable[str]) -> set[str]:
    return set(map(override_key, overrides))


def describe_error(error: BaseException) -> str:
    if isinstance(error, SpeechevalError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"The job called sys.exit({error.code!r})."
    return f"{type(error).__name__}: {first_line(error)}"
