"""bench.csv, and a folder for each benchmark, which is the source of truth. No torch here."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.results.folders import FolderStore
from speecheval.results.secrets import mask_record

SCHEMA_VERSION = 1

# These are public: add to them, and never rename or remove one.
RUNTIME_KEYS = (
    "inter_threads", "spinning", "execution", "optimization", "arena", "memory_pattern",
    "shrink_arena", "provider_options",
)  # fmt: skip
COLUMNS = (
    "schema_version", "bench_id", "started_at", "status", "error",
    "model", "model_path", "runtime", "runtime_version", "provider", "device", "device_name",
    "precision", "quantization", "threads", *RUNTIME_KEYS, "batch_size", "shapes", "inputs",
    "overrides", "model_hash",
    "load_s", "first_ms", "warmup", "iterations", "mean_ms", "std_ms", "min_ms", "p50_ms", "p90_ms",
    "p95_ms", "p99_ms", "max_ms", "to_device_ms", "to_host_ms", "throughput_per_s", "rows_per_s",
    "audio_s", "rtf", "rtfx", "base_rss_mb", "peak_rss_mb", "peak_gpu_mb",
    "drift", "drift_verdict", "stalls", "memory_verdict", "memory_growth_mb", "gpu_memory_verdict",
    "gpu_memory_growth_mb",
    "against", "paired_p50_ms", "against_p50_ms", "speedup", "max_abs_diff", "max_rel_diff",
    "tolerance", "within_tolerance", "contention", "implementation", "network",
    "float_precision", "calibration_hash",
)  # fmt: skip


class BenchStore(FolderStore):
    subfolder, record_name, columns = "bench", "bench.json", COLUMNS

    def rows(self) -> list[dict[str, Any]]:
        return [record["row"] for record in read_records(self.dir)]

    def save(
        self,
        columns: Mapping[str, Any],
        metadata: Mapping[str, Any],
        files: Mapping[str, str | bytes],
    ) -> dict[str, Any]:
        """Write the folder in one step and then the row, and return the row."""
        row = {name: columns.get(name) for name in COLUMNS} | {"schema_version": SCHEMA_VERSION}
        self.write({"row": row, **metadata}, files)
        return row


def read_records(output_dir: Path) -> list[dict[str, Any]]:
    """Return every bench.json under an output folder, oldest first."""
    records = []
    for path in output_dir.glob("bench/[!.]*/bench.json"):
        try:
            record = mask_record(json.loads(path.read_bytes()))
            record["row"] = dict.fromkeys(COLUMNS) | record["row"]
            later = record["row"]["schema_version"] > SCHEMA_VERSION
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("%s is damaged (%s), and is left out.", path, error)
            continue
        if later:
            raise RequestError(f"{path} was written by a later speecheval. Upgrade to read it.")
        records.append(record)
    return sorted(records, key=lambda record: record["row"]["started_at"])
