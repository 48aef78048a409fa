"""Where benchmarks are stored: a row in bench.csv, and a folder under bench/."""

from speecheval.results.folders import FolderStore

# The settings of ONNX Runtime, each of which has a column.
RUNTIME_KEYS = (
    "inter_threads",
    "spinning",
    "execution",
    "optimization",
    "arena",
    "memory_pattern",
    "shrink_arena",
    "provider_options",
)
# The columns are public. Add new ones, but never rename or remove one.
COLUMNS = (
    "schema_version",
    "bench_id",
    "started_at",
    "status",
    "error",
    "model",
    "model_path",
    "runtime",
    "runtime_version",
    "provider",
    "device",
    "device_name",
    "precision",
    "quantization",
    "threads",
    *RUNTIME_KEYS,
    "batch_size",
    "shapes",
    "inputs",
    "overrides",
    "model_hash",
    "load_s",
    "first_ms",
    "warmup",
    "iterations",
    "mean_ms",
    "std_ms",
    "min_ms",
    "p50_ms",
    "p90_ms",
    "p95_ms",
    "p99_ms",
    "max_ms",
    "to_device_ms",
    "to_host_ms",
    "throughput_per_s",
    "rows_per_s",
    "audio_s",
    "rtf",
    "rtfx",
    "base_rss_mb",
    "peak_rss_mb",
    "peak_gpu_mb",
    "drift",
    "drift_verdict",
    "stalls",
    "memory_verdict",
    "memory_growth_mb",
    "gpu_memory_verdict",
    "gpu_memory_growth_mb",
    "against",
    "paired_p50_ms",
    "against_p50_ms",
    "speedup",
    "max_abs_diff",
    "max_rel_diff",
    "tolerance",
    "within_tolerance",
    "contention",
    "implementation",
    "network",
    "float_precision",
    "calibration_hash",
    "speedup_low",
    "speedup_high",
    "speedup_contended",
)


class BenchStore(FolderStore):
    subfolder = "bench"
    record_name = "bench.json"
    id_column = "bench_id"
    columns = COLUMNS
    schema_version = 1
