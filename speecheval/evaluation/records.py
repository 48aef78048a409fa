"""The values that an evaluation produces. All of them can be written as JSON and read back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.evaluation.scenarios.base import Log
from speecheval.measure.timings import BatchTiming
from speecheval.results.schema import DecodingRecord


@dataclass(frozen=True, slots=True)
class BatchRecord:
    """The transcripts and timing of batch number `index`, in pass number `repeat` over the corpus.

    `span` runs from the end of the previous batch to the end of this one, in Unix time. `texts` has
    a transcript for each batch item. `parts` maps an item's index to its full hypothesis, but only
    if its tokens are needed later (for word times, say). `lost_s` is the time lost to other
    programs during `span`, or None if that was not measured. `log` is the scenario's own record.
    """

    repeat: int
    index: int
    timing: BatchTiming
    span: tuple[float, float]
    texts: Sequence[str]
    parts: Mapping[int, Hypothesis]
    lost_s: float | None = None
    log: Log = ()


@dataclass(frozen=True)
class Conditions:
    """The runtime, device, precision, decoder and batching that a run really used.

    Most fields become columns of results.csv. Shards are merged, and an interrupted run is resumed,
    only if their conditions are equal.
    """

    runtime_version: str | None
    provider: str | None
    device_name: str | None
    precision: str | None
    quantization: str | None
    float_precision: str | None
    implementation: str | None
    networks: str | None
    decoder: str | None
    decoding: DecodingRecord | None
    ran_elsewhere: str | None
    timed_apart: str | None
    padding: str | None
    padding_seconds: float | None
    padding_rounded: bool
    overlap: bool
    engine_hash: str | None
    batches: int
    plan_hash: str
    beam_size: int | None = None
    hotword_weight: float | None = None
    hotwords_hash: str | None = None
    shared_hotwords_hash: str | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None
    lm_hash: str | None = None


@dataclass(frozen=True)
class ShardOutcome:
    """The set-up time, peak memory and output checks that a shard reports after its last batch.

    `files` are saved in the run's folder. `segment_wall_s` is the time spent finding pauses in long
    recordings, before the first batch. `untimed_log` is what `Scenario.run_untimed` returned.
    """

    device: str | None
    threads: int | None
    setup_s: float
    first_batch_ms: float | None
    peak_rss_mb: float
    peak_gpu_mb: float | None
    padding_probe: Mapping[str, Any] | None
    output_errors: Sequence[float]
    chunked: Sequence[str]
    cut: Mapping[str, float]
    machine: Mapping[str, Any]
    versions: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)
    overflow: str | None = None
    segment_wall_s: float = 0.0
    untimed_log: Log = ()


@dataclass(frozen=True)
class Measurement:
    """Everything measured by one shard, or by the whole run if it is not sharded.

    `resumed_batches` counts the batch records that were taken over from an interrupted run.
    """

    conditions: Conditions
    records: Sequence[BatchRecord]
    outcome: ShardOutcome
    resumed_batches: int = 0
