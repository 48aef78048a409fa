# TRANSITION: this whole file. Use config.spec.JobSpec and config.failure.
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from speecheval.config.arguments import Arguments, for_hydra, overridden_keys, override_key
from speecheval.config.compose import Config, load_config
from speecheval.config.failure import describe_error as describe_error
from speecheval.config.failure import describe_failure as describe_failure
from speecheval.config.failure import storing_failure as storing_failure
from speecheval.config.objects import open_store
from speecheval.config.secrets import refuse_masks
from speecheval.config.spec import JobSpec
from speecheval.errors import RequestError
from speecheval.masking import find_secrets, remember_secrets
from speecheval.measure.machine import describe_machine, library_versions
from speecheval.results.data_columns import data_columns
from speecheval.results.run import Run
from speecheval.results.secrets import mask_record
from speecheval.results.store import Store, complete, new_id, timestamp

Count = Annotated[int, Meta(ge=1)]


@dataclass(frozen=True)
class Placement:
    """The keys that say where and how a network runs."""

    precision: Literal["fp32", "tf32", "fp16", "bf16", "int8"] | None = None
    device: str = "auto"
    threads: Annotated[int, Meta(ge=1, le=4096)] | None = None
    batch_size: Count = 1
    calibration: Annotated[str, Meta(min_length=1)] | None = None


@dataclass(frozen=True)
class Limit:
    timeout_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    on_unsupported: Literal["record", "fail"] = "record"


@dataclass(frozen=True)
class RunOptions(Placement):
    warmup: Annotated[int, Meta(ge=0)] = 3
    repeats: Count = 1
    overlap: bool = False
    shards: Annotated[int, Meta(ge=1, le=4096)] = 1
    resume: bool = False
    profile: bool = False
    timestamps: bool = False
    label: str | None = None
    metric: Literal["auto", "wer", "cer", "mer"] = "auto"


@dataclass(frozen=True)
class Job:
    """One evaluation or benchmark to run. Its config holds real secrets, and its record masks them.

    `launcher` has the `hydra` overrides that say where shards go. `keep` stores the result.
    """

    config: Config
    overrides: Sequence[str] = ()
    config_dirs: Sequence[str] = ()
    launcher: Sequence[str] = ()
    keep: bool = True
    run_id: str = field(default_factory=new_id)
    started_at: str = field(default_factory=timestamp)

    def __post_init__(self) -> None:
        refuse_masks(self.config)
        remember_secrets(find_secrets(self.config))

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """Tell a process that unpickles this job which values to mask."""
        vars(self).update(state)
        remember_secrets(find_secrets(self.config))

    @property
    def store(self) -> Store:
        return open_store(self.config)

    def context(self) -> dict[str, Any]:
        """Return what it takes to run this job again, and where it ran."""
        return {
            "config": self.config,
            "config_dirs": list(self.config_dirs),
            "launch_folder": os.getcwd(),
            "versions": library_versions(),
            "machine": describe_machine(),
        }

    def record(self, status: str, columns: Mapping[str, Any], **metadata: Any) -> dict[str, Any]:
        """Return run.json. What was asked for stands wherever `columns` do not say what ran."""
        config = self.config

        def asked(group: str, key: str = "name") -> Any:
            node = config.get(group)
            return node.get(key) if isinstance(node, dict) else None

        groups = ("model", "features", "data", "runtime", "padding", "normalizer")
        keys = ("device", "precision", "batch_size", "threads", "label", "overlap", "shards")
        row = {
            "run_id": self.run_id,
            "started_at": self.started_at,
            "status": status,
            **{group: asked(group) for group in groups},
            **{key: config.get(key) for key in keys},
            "model_path": asked("model", "path"),
            "implementation": asked("model", "implementation"),
            **data_columns(config.get("data")),
            "overrides": shlex.join(self.overrides) or None,
        }
        return mask_record({"row": row | dict(columns), **self.context(), **metadata})

    def save(self, record: Mapping[str, Any], files: Mapping[str, str]) -> Run:
        return self.store.save(record, files) if self.keep else Run(None, complete(record), files)

    def save_failure(self, status: str, error: str, details: str = "") -> Run:
        """Store a `failed` or `unsupported` row."""
        columns, files = describe_failure(error, details)
        return self.save(self.record(status, columns), files)


def build_job(command: str, arguments: Arguments) -> Job:
    """Return the one job of a request without -m."""
    config = load_config(command, arguments)
    launched = "hydra/launcher" in overridden_keys(arguments.typed) and is_sharded(config)
    for word in arguments.typed:
        if override_key(word) == "experiment" or (
            override_key(word) == "hydra/launcher" and not launched
        ):
            raise RequestError(f"{word} is for a sweep. Add -m, even for one job.")
    if config["timeout_s"] is not None:
        raise RequestError("timeout_s limits each job of a sweep. Add -m, even for one job.")
    launcher = [word for word in arguments.typed if launched and for_hydra(word)]
    own = [word for word in arguments.typed if word not in launcher]
    return Job(config, own, [str(folder) for folder in arguments.config_dirs], launcher)


def is_sharded(config: Config) -> bool:
    return bool(config.get("shards") not in (None, 1))


def as_spec(job: Any) -> JobSpec:
    if isinstance(job, JobSpec):
        return job
    spec = JobSpec.from_config(job.config, job.overrides, job.config_dirs)
    return replace(spec, run_id=job.run_id, started_at=job.started_at)
