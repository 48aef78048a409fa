"""The values that an evaluation produces. All of them can be written as JSON and read back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.measure.timings import BatchTiming
from speecheval.results.schema import DecodingRecord


@dataclass(frozen=True, slots=True)
class BatchRecord:
    """The result of the plan's batch number `index`, in the timed pass number `repeat`.

    `span` runs from the end of the previous batch to the end of this one, in seconds since the
    epoch. `texts` has one entry for each chunk. `parts` maps a chunk's place in the batch to its
    whole hypothesis, for the chunks of which the summary needs more than the text. `lost_s` is the
    time that other programs took from this run since the previous record, if that was measured.
    """

    repeat: int
    index: int
    timing: BatchTiming
    span: tuple[float, float]
    texts: Sequence[str]
    parts: Mapping[int, Hypothesis]
    lost_s: float | None = None


@dataclass(frozen=True)
class Conditions:
    """What really ran, and how the corpus was batched. Most fields become columns of the row.

    All shards of a run must have equal conditions, and so must a process that resumes a run.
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


@dataclass(frozen=True)
class ShardOutcome:
    """What one process reports after its last batch. `files` are saved in the run's folder.

    `segment_wall_s` is the time spent finding pauses in long recordings, before the first batch.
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


@dataclass(frozen=True)
class Measurement:
    """The records of one shard, or of the whole run if it has no shards.

    `resumed_batches` counts the records that an earlier, interrupted process measured.
    """

    conditions: Conditions
    records: Sequence[BatchRecord]
    outcome: ShardOutcome
    resumed_batches: int = 0
