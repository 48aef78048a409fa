import numpy as np
import pytest

from speecheval.batching.plan import Batch, Chunk
from speecheval.measure.clock import StageClock
from speecheval.measure.timings import (
    BatchTiming,
    Pass,
    batch_records,
    latency_columns,
    median_pass,
    speed_columns,
)


class QueuedWork:
    """A device whose work takes its time only once somebody waits for it."""

    now = queued = 0.0

    def mark(self):
        self.now, self.queued = self.now + self.queued, 0.0
        return self.now

    def seconds_between(self, start, end):
        return end - start


def timing(frames=1600, real=1000, **seconds):
    return BatchTiming(Batch((Chunk("a", 0, real * 160),), 1, frames), frames, real, seconds)


def test_queued_work_is_charged_to_the_innermost_stage_that_queued_it():
    device = QueuedWork()
    clock = StageClock(device)
    device.queued = 100
    with clock.stage("decode"):
        device.queued = 1
        with clock.stage("infer"):
            device.queued = 50
        device.queued = 2
    assert clock.take() == {"decode": 3, "infer": 50}
    assert clock.take() == {}


def test_rtf_counts_real_audio_and_every_stage_but_load():
    one = Pass({}, [timing(load=9, features=0.1, infer=0.3, decode=0.1)], wall_s=9.5)
    columns = speed_columns([one], audio_s=10)
    expected = {"rtf": 0.05, "rtfx": 20, "infer_rtf": 0.03, "padding_share": 0.375, "load_s": 9}
    assert {key: columns[key] for key in expected} == pytest.approx(expected)
    assert columns["rtf_spread"] is columns["drift"] is None


def test_the_row_is_the_median_pass():
    passes = [Pass({}, [timing(infer=seconds)], seconds) for seconds in (5, 1, 2)]
    columns = speed_columns(passes, audio_s=10)
    assert (columns["infer_s"], columns["wall_s"], columns["rtf_spread"]) == (2, 2, 2)
    assert [(r["infer_s"], r["audio_s"]) for r in batch_records(passes, 16000)] == [(2, 10)]
    assert median_pass(passes[1:]) == 1


def test_percentiles():
    assert latency_columns(np.arange(101) / 1000) == pytest.approx(
        {"mean_ms": 50, "p50_ms": 50, "p90_ms": 90, "p95_ms": 95, "p99_ms": 99, "max_ms": 100}
    )


@pytest.mark.parametrize("rise", [0, 0.2])
def test_drift_allows_for_the_length_of_each_batch(rise):
    random = np.random.default_rng(0)
    frames = [4000, *random.integers(100, 4000, 119).tolist()]
    slowdown = np.linspace(1, 1 + rise, 120) * random.lognormal(0, 0.01, 120)
    timings = [
        timing(n, n, infer=(50 + n) * by / 1e4) for n, by in zip(frames, slowdown, strict=True)
    ]
    assert speed_columns([Pass({}, timings, 1)], 1)["drift"] == pytest.approx(rise, rel=0.1)
