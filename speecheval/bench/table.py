"""The benchmarks of an output folder, as a table small enough for a README."""

from pathlib import Path
from typing import Any

from speecheval.bench.store import read_records
from speecheval.measure.contention import is_contended

_ALWAYS = {"runtime": "runtime", "precision": "precision", "device_name": "device"}
_FIGURES = {
    "first_ms": "first ms", "p50_ms": "p50 ms", "p95_ms": "p95 ms", "p99_ms": "p99 ms",
    "throughput_per_s": "runs/s", "rtf": "RTF", "peak_rss_mb": "peak MB", "peak_gpu_mb": "GPU MB",
}  # fmt: skip


def bench_table(output_dir: Path) -> list[dict[str, Any]]:
    """Return a row for each `ok` benchmark. Other settings show where the rows differ."""
    records = [record for record in read_records(output_dir) if record["row"]["status"] == "ok"]
    settings = [_settings(record) for record in records]
    varied = [
        key
        for key in dict.fromkeys(key for each in settings for key in each)
        if len({str(each[key]) for each in settings if key in each}) > 1
    ]
    table = []
    for record, own in zip(records, settings, strict=True):
        row = record["row"]
        table.append(
            {"model": _model(record, records), "shapes": row["shapes"]}
            | {heading: row[column] for column, heading in _ALWAYS.items()}
            | {"other layers": None if row["float_precision"] == "fp32" else row["float_precision"]}
            | {"threads": row["threads"]}
            | {key: _text(own.get(key)) for key in varied}
            | {heading: _rounded(row[column]) for column, heading in _FIGURES.items()}
            | {
                "contention": f"{row['contention']:.0%}"
                if is_contended(row["contention"])
                else None
            }
            | {"drift": _drift(row), "against": row["against"]}
            | {"speed-up": _rounded(row["speedup"])}
            | {"agrees": {True: "yes", False: "no"}.get(row["within_tolerance"])}
        )
    empty = {key for key in table[0] if all(row[key] is None for row in table)} if table else ()
    return [{key: value for key, value in row.items() if key not in empty} for row in table]


def _settings(record: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that apply to this row's runtime."""
    row, config = record["row"], record["config"]
    keys = config["runtime"] | {"provider": row["provider"], "quantization": row["quantization"]}
    keys = {k: v for k, v in keys.items() if v is not None and k not in ("name", "_target_")}
    if row["execution"] == "parallel":
        keys["inter_threads"] = row["inter_threads"]
    keys |= {"implementation": row["implementation"]} if row["implementation"] else {}
    keys |= {"network": row["network"] or "encoder"}
    return keys | {"inputs": row["inputs"], "values": config["values"] or None}


def _model(record: dict[str, Any], records: list[dict[str, Any]]) -> str:
    """Name a graph by its file alone, unless another model would get the same name."""

    def short(row: dict[str, Any]) -> str:
        path = Path(row["model_path"])
        return path.name if path.suffix == ".onnx" or path.is_absolute() else row["model_path"]

    row = record["row"]
    namesakes = [each["row"] for each in records if short(each["row"]) == short(row)]
    if len({each["model_hash"] for each in namesakes}) == 1:
        return short(row)
    return f"{short(row)} ({row['model_hash'][:6]})"


def _text(value: Any) -> Any:
    if isinstance(value, dict):
        return " ".join(f"{key}={each}" for key, each in value.items()) or None
    return str(value).lower() if isinstance(value, bool) else value


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return round(value) if value >= 100 else float(f"{value:.3g}")


def _drift(row: dict[str, Any]) -> str | None:
    notes = [f"{row['drift']:+.0%}"] if row["drift"] else []
    notes += ["leak"] if "leaking" in (row["memory_verdict"], row["gpu_memory_verdict"]) else []
    return ", ".join(notes) or None
