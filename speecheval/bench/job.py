"""Run one benchmark from its settings, and store the result."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from speecheval.bench.spec import BenchSpec
from speecheval.bench.store import RUNTIME_KEYS, BenchStore
from speecheval.config.components import Components
from speecheval.config.failure import describe_failure
from speecheval.errors import RequestError
from speecheval.loaders.sources import bare_graph
from speecheval.results.secrets import mask_record

if TYPE_CHECKING:
    from speecheval.bench.runner import Setup


def check(job: BenchSpec) -> None:
    """Refuse an invalid `against=` setting or an unusable output folder, before work starts."""
    job.baseline()
    BenchStore(*job.output.paths()).check()


def run(job: BenchSpec) -> dict[str, Any]:
    """Run a benchmark and store the result.

    Return a dict of the benchmark's bench.csv columns and metadata. The dict also has the keys
    `folder` (where the benchmark's files are) and `format` (how to print the result).
    """
    from speecheval.bench.files import bench_files
    from speecheval.bench.measurement import measure

    parts, baseline = Components(job), job.baseline()
    setup = _setup(parts)
    measured = measure(setup, _setup(Components(baseline)) if baseline else None, job)
    job, columns, metadata = parts.job, dict(measured.columns), dict(measured.metadata)
    columns["inter_threads"] = None
    if job.runtime.get("execution") == "parallel":
        columns["inter_threads"] = job.runtime.get("inter_threads") or columns["threads"]
    metadata["engine_hash"] = columns.pop("engine_hash")
    if baseline:
        metadata["against_ran"] = {"runtime": baseline.runtime.name, **metadata["against_ran"]}
    return _save(job, columns | {"status": "ok"}, metadata, files=bench_files(measured))


def fail(job: BenchSpec, status: str, error: str, details: str = "") -> dict[str, Any]:
    """Record in bench.csv that a benchmark failed or is unsupported, with the error."""
    columns, files = describe_failure(error, details)
    return _save(job, {**dict.fromkeys(RUNTIME_KEYS), "status": status, **columns}, {}, files=files)


def _setup(parts: Components[BenchSpec]) -> "Setup":
    from speecheval.bench.runner import Setup
    from speecheval.bench.subject import Subject
    from speecheval.runtimes.abilities import CapturesGraphs

    job, target = parts.job, parts.target()
    # A graph is timed without a front end or a vocabulary, unless calibration needs the front end.
    if job.calibration is None and (graph := bare_graph(parts.source)):
        subject = Subject.of_graph(*graph, job.network)
    else:
        subject = Subject.of_model(parts.network_model("bench"), job.network)
    assert parts.backend is not None
    if subject.step and isinstance(parts.backend, CapturesGraphs) and parts.backend.cuda_graph:
        raise RequestError(
            f"The {subject.step} is captured as a CUDA graph only during decoding, which bench "
            "does not do. Leave out runtime.cuda_graph."
        )
    return Setup(subject, parts.backend, replace(target, step=subject.step))


def _save(
    job: BenchSpec,
    columns: Mapping[str, Any],
    metadata: Mapping[str, Any],
    *,
    files: Mapping[str, str | bytes],
) -> dict[str, Any]:
    """Write a benchmark's row of bench.csv and its folder of files.

    The row holds the settings in `job` and the measurements in `columns`. If both have the same
    key, such as `device`, the value in `columns` wins.
    """
    store, bench_id = BenchStore(*job.output.paths()), f"b{job.run_id[1:]}"
    options = [f"{k}={v}" for k, v in (job.runtime.get("provider_options") or {}).items()]
    keys = ("device", "precision", "threads", "warmup", "inputs", "against", "network")
    requested = {
        "bench_id": bench_id,
        "started_at": job.started_at,
        "model": job.model.name,
        "model_path": job.model.get("path"),
        "runtime": job.runtime.name,
        **{key: job.runtime.get(key) for key in RUNTIME_KEYS},
        "provider_options": shlex.join(options) or None,
        **{key: getattr(job, key) for key in keys},
        "overrides": shlex.join(job.overrides) or None,
    }
    record = {"row": {**requested, **columns}, **metadata, **job.context()}
    record = store.complete(mask_record(record))
    folder = store.write(record, files)
    return {**record["row"], **metadata, "folder": str(folder), "format": job.format}
