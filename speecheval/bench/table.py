"""Summarise the benchmarks of an output folder as one table, for `report`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speecheval.bench.store import BenchStore
from speecheval.measure.contention import is_contended
from speecheval.results.formatting import without_empty_columns
from speecheval.results.settings import differing_keys

_FIGURES = {
    "first ms": "first_ms",
    "p50 ms": "p50_ms",
    "p95 ms": "p95_ms",
    "p99 ms": "p99_ms",
    "runs/s": "throughput_per_s",
    "RTF": "rtf",
    "peak MB": "peak_rss_mb",
    "GPU MB": "peak_gpu_mb",
}


def bench_table(output_dir: Path) -> list[dict[str, Any]]:
    """Return a table row for each successful benchmark in the folder.

    A minor setting, such as the provider, gets a column only if the benchmarks differ in it.
    """
    stored = BenchStore(output_dir, output_dir / "bench.csv").records()
    records = [record for record in stored if record["row"]["status"] == "ok"]
    rows = [record["row"] for record in records]
    settings = [_minor_settings(record) for record in records]
    varied = differing_keys(settings)
    table = []
    for row, own in zip(rows, settings, strict=True):
        floats, contention = row["float_precision"], row["contention"]
        speedup = _rounded(row["speedup"])
        table.append(
            {
                "model": _model_name(row, rows),
                "shapes": row["shapes"],
                "runtime": row["runtime"],
                "precision": row["precision"],
                "device": row["device_name"],
                "other layers": None if floats == "fp32" else floats,
                "threads": row["threads"],
                **{key: _text(own.get(key)) for key in varied},
                **{heading: _rounded(row[column]) for heading, column in _FIGURES.items()},
                "contention": f"{contention:.0%}" if is_contended(contention) else None,
                "drift": _drift(row),
                "against": row["against"],
                "speed-up": f"{speedup} (busy)" if row["speedup_contended"] else speedup,
                "agrees": {True: "yes", False: "no"}.get(row["within_tolerance"]),
            }
        )
    return without_empty_columns(table)


def _minor_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a benchmark's minor settings, such as the provider and the input files.

    The table shows a minor setting only if the benchmarks differ in it. Settings that the runtime
    ignored are not returned.
    """
    row, config = record["row"], record["config"]
    keys = config["runtime"] | {"provider": row["provider"], "quantization": row["quantization"]}
    keys = {k: v for k, v in keys.items() if v is not None and k not in ("name", "_target_")}
    if row["execution"] == "parallel":
        keys["inter_threads"] = row["inter_threads"]
    if row["implementation"]:
        keys["implementation"] = row["implementation"]
    keys["network"] = row["network"] or "encoder"
    return keys | {"inputs": row["inputs"], "values": config["values"] or None}


def _model_name(row: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> str:
    """Return the model's short name, plus its hash if another model in `rows` has that name."""

    def short_name(row: Mapping[str, Any]) -> str:
        path = Path(row["model_path"])
        return path.name if path.suffix == ".onnx" or path.is_absolute() else row["model_path"]

    name = short_name(row)
    hashes = {each["model_hash"] for each in rows if short_name(each) == name}
    return name if len(hashes) == 1 else f"{name} ({row['model_hash'][:6]})"


def _text(value: Any) -> Any:
    if isinstance(value, dict):
        return " ".join(f"{key}={each}" for key, each in value.items()) or None
    return str(value).lower() if isinstance(value, bool) else value


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return round(value) if value >= 100 else float(f"{value:.3g}")


def _drift(row: Mapping[str, Any]) -> str | None:
    notes = [f"{row['drift']:+.0%}"] if row["drift"] else []
    if "leaking" in (row["memory_verdict"], row["gpu_memory_verdict"]):
        notes.append("leak")
    return ", ".join(notes) or None
