"""What an evaluation yields as it goes. All of it can be written as JSON, and read back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.measure.timings import BatchTiming


@dataclass(frozen=True, slots=True)
class BatchRecord:
    """The batch at `index` of the plan, in the timed pass `repeat`.

    `span` is the elapsed time that it accounts for, in seconds since the epoch. `texts` has an
    entry for each chunk. `parts` keeps, by place in the batch, the hypotheses that are still to be
    joined, timed, or searched for faults or missed speech.
    `lost_s` is the time found lost to other work since the last record, where that is measured.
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
    """What ran, and how the corpus was planned. These fields are columns, but for the last three.

    Every shard of a run has the same, and so has every process that continues a journal.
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
    timed_apart: str | None
    padding: str | None
    padding_seconds: float | None
    padding_rounded: bool
    overlap: bool
    engine_hash: str | None
    batches: int
    plan_hash: str


@dataclass(frozen=True)
class Outcome:
    """What one process has to say once its batches are done. `files` go into the run's folder.

    `segment_wall_s` elapsed while it found the pauses of long recordings, before the first batch.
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
    """One shard's part of a run, or all of an unsplit one.

    `resumed_batches` of the records were measured by an earlier process.
    """

    conditions: Conditions
    records: Sequence[BatchRecord]
    outcome: Outcome
    resumed_batches: int = 0
