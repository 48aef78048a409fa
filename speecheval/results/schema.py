"""The columns of results.csv. They are public: add to them, and never rename or remove one."""

from typing import Literal, TypedDict

from speecheval.measure.clock import STAGES

SCHEMA_VERSION = 3


class _Schema1(TypedDict, total=False):
    schema_version: int
    run_id: str
    started_at: str
    status: Literal["ok", "failed", "unsupported"]
    error: str | None
    # What ran.
    model: str | None
    model_path: str | None
    features: str | None
    decoder: str | None
    data: str | None
    data_split: str | None
    runtime: str | None
    runtime_version: str | None
    provider: str | None
    device: str | None
    device_name: str | None
    precision: str | None
    quantization: str | None
    batch_size: int
    threads: int | None
    padding: str | None
    padding_seconds: float | None
    normalizer: str | None
    overrides: str | None
    model_hash: str | None
    data_hash: str
    # The corpus.
    utterances: int
    skipped: int
    chunked: int
    cut: int
    audio_s: float
    padding_share: float | None
    padding_safe: bool | None
    # Accuracy.
    wer: float | None
    wer_low: float | None
    wer_high: float | None
    cer: float | None
    ref_words: int | None
    substitutions: int | None
    deletions: int | None
    insertions: int | None
    # Speed. Each stage's columns follow these.
    rtf: float | None
    rtfx: float | None
    infer_rtf: float | None
    rtf_spread: float | None
    drift: float | None
    wall_s: float
    setup_s: float
    first_batch_ms: float | None
    peak_rss_mb: float
    peak_gpu_mb: float | None


class _Schema2(TypedDict, total=False):
    label: str | None
    test_set: str | None
    data_path: str | None
    data_limit: int | None
    data_sample_size: int | None
    data_seed: int | None
    padding_rounded: bool
    overlap: bool
    shards: int
    resumed: bool
    wall_rtfx: float | None
    contention: float | None
    implementation: str | None
    unlabelled: int
    metric: str | None
    cer_low: float | None
    cer_high: float | None
    mer: float | None
    mer_low: float | None
    mer_high: float | None
    mixed_down: int
    language: str | None
    cased_wer: float | None
    punctuation_error_rate: float | None
    with_notation: int | None
    networks: str | None
    float_precision: str | None
    calibration_hash: str | None
    calibration_overlap: int | None
    timed_apart: str | None
    length_limited: int | None
    looped: int | None
    text_on_silence: int | None
    fault_errors: int | None


class _Schema3(TypedDict, total=False):
    ran_elsewhere: str | None
    data_group_by: str | None
    overflow: str | None
    segment_s: float
    dropped_pause_s: float
    missed_speech_s: float | None
    number_error_share: float | None


class Row(_Schema1, _Schema2, _Schema3, total=False):
    """A run's columns, which docs/results.md explains. One that is left out is empty."""


PER_STAGE = tuple(
    f"{stage}_{figure}"
    for stage in STAGES
    for figure in ("s", "mean_ms", "p50_ms", "p90_ms", "p95_ms", "p99_ms", "max_ms")
)
# New columns go last, so that none moves under a spreadsheet's formulas.
COLUMNS = (
    *_Schema1.__annotations__,
    *PER_STAGE,
    *_Schema2.__annotations__,
    *_Schema3.__annotations__,
)

# The keys of a config that do not change what is measured.
INCIDENTAL = ("output", "resume", "timeout_s", "on_unsupported", "profile")
