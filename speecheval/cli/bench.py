"""`bench`: time one network, once or in a sweep."""

import shlex
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speecheval.bench.options import Options
from speecheval.bench.store import RUNTIME_KEYS, BenchStore
from speecheval.bench.summary import figure, summary
from speecheval.config.against import against_config
from speecheval.config.arguments import Arguments
from speecheval.config.compose import Config, allow_imports_from, load_config
from speecheval.config.job import (
    Job,
    Placement,
    describe_error,
    overridden_keys,
    with_default_runtime,
)
from speecheval.config.objects import build, checked, feature_choice, keys_taken, resolve_target
from speecheval.console import log
from speecheval.errors import RequestError, SpeechevalError
from speecheval.io.files import to_json
from speecheval.measure.machine import describe_machine, library_versions, usable_cores
from speecheval.results.store import flatten

if TYPE_CHECKING:
    from speecheval.bench.runner import Side

Result = dict[str, Any]


def main(arguments: Arguments) -> int:
    if arguments.multirun:
        return _sweep(arguments)
    folders = [str(folder) for folder in arguments.config_dirs]
    job = Job(load_config("bench", arguments), arguments.typed, folders)
    for key in overridden_keys(job.overrides) & {"timeout_s", "hydra/launcher"}:
        raise RequestError(f"{key} is for a sweep. Add -m, even for one job.")
    check(job)
    try:
        result = run(job)
    except RequestError:
        raise
    except Exception as error:
        message = describe_error(error)
        folder = fail(job, "failed", message, traceback.format_exc())["folder"]
        raise SpeechevalError(f"{message}\nThe traceback is in {folder}/error.txt") from error
    as_json = result.pop("format") == "json"
    print(to_json(result).rstrip() if as_json else summary(result, _store(job).csv))
    return int(result["within_tolerance"] is False)


def check(job: Job) -> None:
    """Refuse what is wrong with a request before any work is done."""
    options = _options(job)
    if options.against:
        against_config(job.config, options.against, job.config_dirs)
    _store(job).check()


def run(job: Job) -> Result:
    from speecheval.bench.files import bench_files
    from speecheval.bench.measurement import measure

    allow_imports_from(job.config_dirs)
    options, config = _options(job), _settled(job.config)
    for key in overridden_keys(job.overrides) & {f"runtime.{key}" for key in config["runtime"]}:
        name = key.removeprefix("runtime.")
        if config["runtime"][name] is None and job.config["runtime"][name] is not None:
            log.warning("runtime=%s does not use %s.", config["runtime"]["name"], key)
    second = options.against and against_config(job.config, options.against, job.config_dirs)
    measured = measure(_side(config), _side(second) if second else None, options)
    metadata = dict(measured.metadata)
    if second:
        metadata["against_ran"] = {"runtime": second["runtime"]["name"], **metadata["against_ran"]}
    columns = {"status": "ok", **measured.columns}
    if config["runtime"].get("execution") == "parallel":
        columns["inter_threads"] = config["runtime"]["inter_threads"] or columns["threads"]
    else:
        columns["inter_threads"] = None
    metadata["engine_hash"] = columns["engine_hash"]
    return _save(job, config, columns, metadata, bench_files(measured))


def fail(job: Job, status: str, error: str, details: str = "") -> Result:
    columns = {"status": status, "error": " ".join(error.split())[:1000]}
    files: dict[str, str | bytes] = {"error.txt": f"{error}\n\n{details}".strip() + "\n"}
    config = with_default_runtime(job.config)
    return _save(job, config, dict.fromkeys(RUNTIME_KEYS) | columns, {}, files)


def _sweep(arguments: Arguments) -> int:
    from speecheval.execution.sweep import Work, exit_status, outcome_table, sweep

    outcomes = sweep("bench", arguments, Work(run=run, fail=fail, check=check))
    rows = [outcome.row for outcome in outcomes]
    if "json" in {row.pop("format") for row in rows}:
        print(to_json({"runs": rows}), end="")
    else:
        shown = {"first ms": "first_ms", "p50 ms": "p50_ms", "p99 ms": "p99_ms", "RTF": "rtf"}
        shown |= {"peak MB": "peak_rss_mb", "drift": "drift_verdict", "memory": "memory_verdict"}
        shown |= {"speed-up": "speedup", "agrees": "within_tolerance"}
        cells = {
            heading: lambda row, column=column: _cell(row[column])
            for heading, column in shown.items()
            if any(row[column] not in (None, "too short") for row in rows)
        }
        print(outcome_table(outcomes, cells))
    return exit_status(outcomes) or int(any(row["within_tolerance"] is False for row in rows))


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return figure(value) if isinstance(value, float) else value or ""


def _options(job: Job) -> Options:
    config = job.config
    # A tensor's name may hold dots, which Hydra takes for nesting.
    groups = {key: config[key] for key in ("dims", "values")}
    flat = {key: flatten(node) for key, node in groups.items() if isinstance(node, dict)}
    return checked(Options, config | flat)


def _store(job: Job) -> BenchStore:
    return BenchStore(*(Path(str(job.config["output"][k])).expanduser() for k in ("dir", "csv")))


def _settled(config: Config) -> Config:
    """Name the runtime, and empty the keys that it does not use."""
    config = with_default_runtime(config)
    node = config["runtime"]
    taken = {"name", "_target_", *keys_taken(resolve_target(node, "runtime"), node)}
    return config | {"runtime": {key: node[key] if key in taken else None for key in node}}


def _side(config: Config) -> "Side":
    from speecheval.bench.runner import Side
    from speecheval.bench.subject import Subject
    from speecheval.runtimes.base import Target

    asked, backend = checked(Placement, config), build(config["runtime"], "runtime")
    device = backend.select_device(asked.device, asked.precision)
    source = build(config["model"], "model")
    if config["model"]["name"] == "onnx":
        subject = Subject.of_graph(source.path, source.revision)
    else:
        subject = Subject.of_model(source.load(feature_choice(config["features"])))
    return Side(subject, backend, Target(device, asked.precision, asked.threads or usable_cores()))


def _save(
    job: Job, config: Config, columns: Result, metadata: Result, files: dict[str, str | bytes]
) -> Result:
    """Store a benchmark. What was asked for stands wherever `columns` do not say what ran."""
    runtime, store = config["runtime"], _store(job)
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
        "overrides": shlex.join(job.overrides) or None,
    }
    context = {"config": config, "versions": library_versions(), "machine": describe_machine()}
    row = store.save(asked | columns, metadata | context, files)
    return row | metadata | {"folder": str(store.folder(bench_id)), "format": config["format"]}
