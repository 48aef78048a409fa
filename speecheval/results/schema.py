"""The columns of results.csv and the keys of run.json.

These names are public. Add new ones, but never rename or remove one.
"""

from typing import Any, Literal, NotRequired, TypedDict

from speecheval.measure.clock import STAGES

SCHEMA_VERSION = 3

# The top-level config keys that do not change what a run measures.
INCIDENTAL = ("output", "resume", "timeout_s", "on_unsupported", "on_failure", "profile")

# The column `runtime` of a Python function and of a service, which speecheval calls directly.
CALLED_DIRECTLY = ("function", "api")

# A run.json has one of the stored statuses. The others describe attempts as they are read.
STORED_STATUSES = ("ok", "failed", "unsupported")
Status = Literal[
    "ok",
    "failed",
    "unsupported",
    "pending",
    "running",
    "interrupted",
    "damaged",
    "outdated",
    "incomparable",
]


class Row(TypedDict, total=False):
    """A run's columns, in the order of a new results.csv. docs/results.md explains each.

    The types are those of a successful run. A failed run has None in every measured column.
    results.csv also has a timing column for each stage (`STAGE_COLUMNS`), which is not declared in
    this class and is read with `Run.column`.
    """

    # The main results.
    label: str | None
    model: str | None
    test_set: str | None
    runtime: str | None
    precision: str | None
    wer: float | None
    wer_low: float | None
    wer_high: float | None
    rtfx: float | None
    # The run.
    model_path: str | None
    status: Status
    run_id: str
    started_at: str
    schema_version: int
    error: str | None
    overrides: str | None
    # What ran.
    device: str | None
    device_name: str | None
    batch_size: int
    threads: int | None
    runtime_version: str | None
    provider: str | None
    quantization: str | None
    float_precision: str | None
    networks: str | None
    ran_elsewhere: str | None
    implementation: str | None
    features: str | None
    decoding: str | None
    decoder: str | None
    beam_size: int | None
    hotword_weight: float | None
    hotwords_hash: str | None
    lm_weight: float | None
    word_bonus: float | None
    lm_hash: str | None
    scenario: str | None
    timed_apart: str | None
    padding: str | None
    padding_seconds: float | None
    padding_rounded: bool | None
    overlap: bool | None
    shards: int | None
    resumed: bool | None
    reuse_encoder: bool | None
    normalizer: str
    model_hash: str | None
    calibration_hash: str | None
    calibration_overlap: int | None
    # The corpus.
    data: str | None
    data_split: str | None
    data_path: str | None
    language: str | None
    data_limit: int | None
    data_sample_size: int | None
    data_seed: int | None
    data_group_by: str | None
    data_hash: str
    utterances: int
    unlabelled: int | None
    mixed_down: int | None
    skipped: int
    chunked: int
    cut: int
    overflow: str | None
    dropped_pause_s: float | None
    audio_s: float
    padding_share: float | None
    padding_safe: bool | None
    # The perturbation.
    perturbation: str | None
    perturbation_hash: str | None
    noise_hash: str | None
    rir_hash: str | None
    clipped: int | None
    silent: int | None
    # Accuracy.
    metric: Literal["wer", "cer", "mer"] | None
    cer: float | None
    cer_low: float | None
    cer_high: float | None
    mer: float | None
    mer_low: float | None
    mer_high: float | None
    ref_words: int | None
    substitutions: int | None
    deletions: int | None
    insertions: int | None
    cased_wer: float | None
    punctuation_error_rate: float | None
    number_error_share: float | None
    with_notation: int | None
    missed_speech_s: float | None
    length_limited: int | None
    looped: int | None
    text_on_silence: int | None
    fault_errors: int | None
    # Streaming.
    chunk_s: float | None
    left_s: float | None
    right_s: float | None
    clock: str | None
    word_times: Literal["ctm", "own"] | None
    word_times_hash: str | None
    emission_delay_p50_ms: float | None
    emission_delay_p95_ms: float | None
    emission_coverage: float | None
    first_token_p50_ms: float | None
    first_token_p95_ms: float | None
    final_latency_p50_ms: float | None
    final_latency_p95_ms: float | None
    instability: float | None
    keeps_up: bool | None
    backlog_max_ms: float | None
    # Functions and services.
    failed_requests: int | None
    retries: int | None
    # Load tests.
    request_rate: float | None
    concurrency: int | None
    requests: int | None
    throughput: float | None
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    latency_p99_ms: float | None
    latency_mean_ms: float | None
    wait_mean_ms: float | None
    compute_mean_ms: float | None
    mean_batch_size: float | None
    latency_limit_ms: float | None
    latency_percentile: float | None
    latency_at_percentile_ms: float | None
    meets_latency: bool | None
    requests_needed: int | None
    overloaded: bool | None
    client_limited: bool | None
    changed_answers: int | None
    answers_without_load: int | None
    rate_search: str | None
    # Speed and memory.
    rtf: float | None
    infer_rtf: float | None
    rtf_spread: float | None
    drift: float | None
    contention: float | None
    wall_s: float | None
    wall_rtfx: float | None
    setup_s: float | None
    first_batch_ms: float | None
    peak_rss_mb: float | None
    peak_gpu_mb: float | None
    segment_s: float | None


STAGE_COLUMNS = tuple(
    f"{stage}_{figure}"
    for stage in STAGES
    for figure in ("s", "mean_ms", "p50_ms", "p90_ms", "p95_ms", "p99_ms", "max_ms")
)
COLUMNS = (*Row.__annotations__, *STAGE_COLUMNS)
PERTURBATION_COLUMNS = (
    "perturbation",
    "perturbation_hash",
    "noise_hash",
    "rir_hash",
    "clipped",
    "silent",
)
STREAMING_COLUMNS = (
    "chunk_s",
    "left_s",
    "right_s",
    "clock",
    "word_times",
    "word_times_hash",
    "emission_delay_p50_ms",
    "emission_delay_p95_ms",
    "emission_coverage",
    "first_token_p50_ms",
    "first_token_p95_ms",
    "final_latency_p50_ms",
    "final_latency_p95_ms",
    "instability",
    "keeps_up",
    "backlog_max_ms",
)
REQUEST_COLUMNS = ("failed_requests", "retries")
SERVER_COLUMNS = (
    "request_rate",
    "concurrency",
    "requests",
    "throughput",
    "latency_p50_ms",
    "latency_p95_ms",
    "latency_p99_ms",
    "latency_mean_ms",
    "wait_mean_ms",
    "compute_mean_ms",
    "mean_batch_size",
    "latency_limit_ms",
    "latency_percentile",
    "latency_at_percentile_ms",
    "meets_latency",
    "requests_needed",
    "overloaded",
    "client_limited",
    "changed_answers",
    "answers_without_load",
    "rate_search",
)
# results.csv has a group's columns only if it holds a run that has a value for one of them.
OPTIONAL_COLUMNS = (
    STREAMING_COLUMNS,
    SERVER_COLUMNS,
    REQUEST_COLUMNS,
    PERTURBATION_COLUMNS,
)


class MachineRecord(TypedDict):
    host: str
    cpu: str
    cores: int
    memory_gb: float
    gpus: NotRequired[list[str]]


class IntervalRecord(TypedDict):
    """The bootstrap's resampling unit (utterance or speaker), and the number of such units."""

    drawn_by: str
    units: int


class DecodingRecord(TypedDict):
    """A description of a run's decoding, for the report's methods paragraph.

    `description` completes the sentence "We ran the model with ...". `pads_own_input` is true if
    the model pads its audio itself and ignores the `padding` config. `detects_language` is true if
    the model detects the spoken language when the user sets none.
    """

    description: str
    pads_own_input: bool
    detects_language: bool


class RunRecord(TypedDict):
    """The keys of run.json that speecheval reads back. A failed run lacks the optional keys."""

    row: Row
    config: dict[str, Any]
    machine: MachineRecord
    versions: dict[str, str]
    config_dirs: NotRequired[list[str]]
    launch_folder: NotRequired[str]
    started_alone: NotRequired[bool]  # False for a job of a sweep.
    decoding: NotRequired[DecodingRecord | None]
    interval: NotRequired[IntervalRecord | None]
    scenario: NotRequired[dict[str, Any]]  # `summary` has the lines that the run printed.
    passes_s: NotRequired[list[float]]
    warnings: NotRequired[list[str]]
    model_revision: NotRequired[str | None]
    model_files_hash: NotRequired[str | None]  # Like `model_hash`, but without the language.
    engine_hash: NotRequired[str | None]
    shared_hotwords_hash: NotRequired[str | None]  # Covers the shared hot words only.
    unordered_data_hash: NotRequired[str]
    audio_hash: NotRequired[str]  # Like `unordered_data_hash`, but without the references.
    int8_version: NotRequired[int | None]
    code_hashes: NotRequired[dict[str, str]]
    source_hashes: NotRequired[dict[str, str]]  # Of the user's source files alone.
    launcher: NotRequired[list[str]]  # Only in the marker file of an unfinished job.
    replaced_by: NotRequired[str]  # Only in an outdated run, and never stored.
