"""One benchmark, from its config to its stored row."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from speecheval.bench.against_config import against_config
from speecheval.bench.options import Options
from speecheval.bench.store import RUNTIME_KEYS, BenchStore
from speecheval.config.components import Components
from speecheval.config.compose import Config, allow_imports_from
from speecheval.config.job import Job, describe_failure
from speecheval.config.objects import checked, output_paths
from speecheval.errors import RequestError
from speecheval.results.identity import flatten
from speecheval.results.secrets import mask_record

if TYPE_CHECKING:
    from speecheval.bench.runner import Side

Result = dict[str, Any]


def open_bench_store(job: Job) -> BenchStore:
    return BenchStore(*output_paths(job.config))


def check(job: Job) -> None:
    """Refuse what is wrong with a request before any work is done."""
    options = _options(job)
    if options.against:
        against_config(job.config, options.against, job.config_dirs)
    open_bench_store(job).check()


def run(job: Job) -> Result:
    from speecheval.bench.files import bench_files
    from speecheval.bench.measurement import measure
    from speecheval.runtimes.abilities import calibration_hash

    allow_imports_from(job.config_dirs)
    options, parts = _options(job), Components.of(job.config, job.overrides)
    config = parts.config
    second = options.against and against_config(job.config, options.against, job.config_dirs)
    sides = _side(parts, options), _side(Components.of(second), options) if second else None
    measured = measure(*sides, options)
    metadata = dict(measured.metadata)
    if second:
        metadata["against_ran"] = {"runtime": second["runtime"]["name"], **metadata["against_ran"]}
    columns = {"status": "ok", "inter_threads": None, **measured.columns}
    if config["runtime"].get("execution") == "parallel":
        columns["inter_threads"] = config["runtime"]["inter_threads"] or columns["threads"]
    if not sides[0].subject.step:
        columns["calibration_hash"] = calibration_hash(sides[0].subject.network, parts.backend)
    metadata["engine_hash"] = columns["engine_hash"]
    return _save(job, config, columns, metadata, bench_files(measured))


def fail(job: Job, status: str, error: str, details: str = "") -> Result:
    columns, files = describe_failure(error, details)
    return _save(
        job, job.config, {**dict.fromkeys(RUNTIME_KEYS), "status": status, **columns}, {}, files
    )


def _options(job: Job) -> Options:
    config = job.config
    # A tensor's name may hold dots, which Hydra takes for nesting.
    groups = {key: config[key] for key in ("dims", "values")}
    flat = {key: flatten(node) for key, node in groups.items() if isinstance(node, dict)}
    return checked(Options, config | flat)


def _side(parts: Components, options: Options) -> "Side":
    from speecheval.bench.runner import Side
    from speecheval.bench.subject import Subject
    from speecheval.loaders.onnx.loader import OnnxModel
    from speecheval.runtimes.abilities import CapturesGraphs

    target = parts.target()
    # Calibration needs a model's front end, which a bare graph lacks.
    if isinstance(parts.source, OnnxModel) and parts.placement.calibration is None:
        subject = Subject.of_graph(parts.source.path, parts.source.revision, options.network)
    else:
        subject = Subject.of_model(parts.network_model("bench"), options.network)
    assert parts.backend is not None
    if subject.step and isinstance(parts.backend, CapturesGraphs) and parts.backend.cuda_graph:
        raise RequestError(
            f"The {subject.step} is captured only within a search. Leave out runtime.cuda_graph."
        )
    return Side(subject, parts.backend, replace(target, step=subject.step))


def _save(
    job: Job, config: Config, columns: Result, metadata: Result, files: Mapping[str, str | bytes]
) -> Result:
    """Store a benchmark. What was asked for stands wherever `columns` do not say what ran."""
    runtime, store = config["runtime"], open_bench_store(job)
    bench_id = f"b{job.run_id[1:]}"
    options = [f"{k}={v}" for k, v in (runtime.get("provider_options") or {}).items()]
    asked = {
        "bench_id": bench_id,
        "started_at": job.started_at,
        "model": config["model"].get("name"),
        "model_path": config["model"].get("path"),
        "runtime": runtime["name"],
        **{key: runtime.get(key) for key in RUNTIME_KEYS},
        "provider_options": shlex.join(options) or None,
        **{k: config[k] for k in ("device", "precision", "threads", "warmup", "inputs", "against")},
        "network": config["network"],
        "overrides": shlex.join(job.overrides) or None,
    }
    record = mask_record({"row": asked | columns, **metadata, **job.context(), "config": config})
    row = store.save(record.pop("row"), record, files)
    return row | metadata | {"folder": str(store.folder(bench_id)), "format": config["format"]}
