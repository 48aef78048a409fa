"""Measures the time that a timed run lost to other work on the machine, from kernel counters."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from speecheval.console import log
from speecheval.measure.cgroup import Quota, cpu_quota

# A timing that lost more than this share is marked, and is left out of speed rankings.
CONTENDED = 0.05
# Reading the counters takes a millisecond or more, too long to do after every GPU batch.
_READ_EVERY_S = 0.25
# Do not warn earlier than this, when one short stall is a large share of the elapsed time.
_WARN_AFTER_S = 2.0
_PROC = Path("/proc")
_WAITING = "other processes on its cores"
_STEAL = "other virtual machines on this host (steal time)"
_QUOTA = "the container's CPU quota"
_GPU = "other processes on its GPU, or throttled clocks"


def is_contended(contention: float | None) -> bool:
    return contention is not None and contention > CONTENDED


@dataclass(frozen=True)
class KernelCounters:
    """A snapshot of the kernel's cumulative CPU times, in seconds.

    `threads` maps each thread of this process to its time running and its time waiting for a core.
    `own_s` is the CPU time of this process and its children. `busy_s` and `steal_s` are summed over
    the cores that this process may use.
    """

    threads: Mapping[str, tuple[float, float]]
    own_s: float
    busy_s: float
    steal_s: float
    throttled_s: float


def read_counters(quota: Quota | None) -> KernelCounters | None:
    """Read the kernel's CPU time counters. Return None if it has none, as outside Linux."""
    if not (_PROC / "self/schedstat").exists():
        return None
    threads = {}
    for task in (_PROC / "self/task").iterdir():
        with suppress(OSError):  # A thread may end meanwhile.
            ran_ns, waited_ns, _ = map(int, (task / "schedstat").read_bytes().split())
            threads[task.name] = ran_ns / 1e9, waited_ns / 1e9
    cores, busy, steal = {f"cpu{core}" for core in os.sched_getaffinity(0)}, 0, 0
    for name, *ticks in map(str.split, (_PROC / "stat").read_text().splitlines()):
        if name in cores:
            user, nice, system, _, _, irq, softirq, stolen = map(int, ticks[:8])
            busy, steal = busy + user + nice + system + irq + softirq, steal + stolen
    tick_s, times = 1 / os.sysconf("SC_CLK_TCK"), os.times()
    own_s = time.process_time() + times.children_user + times.children_system
    return KernelCounters(
        threads=threads,
        own_s=own_s,
        busy_s=busy * tick_s,
        steal_s=steal * tick_s,
        throttled_s=quota.throttled_s() if quota else 0,
    )


class ContentionMeter:
    """Counts the seconds that this process has lost to other work since the meter was created.

    Each call of `gpu` returns the share of GPU time lost since the previous call.
    """

    def __init__(self, gpu: Callable[[], float] | None = None, *, warn: bool = True) -> None:
        self._gpu, self._quota, self._may_warn = gpu, cpu_quota(), warn
        self._first = self._last = read_counters(self._quota)
        self._started = self._read_at = time.perf_counter()
        self._causes = dict.fromkeys((_WAITING, _STEAL, _QUOTA, _GPU), 0.0)
        self._waited_s = self._lost_s = 0.0

    @property
    def share(self) -> float | None:
        return self._lost_s / (self._read_at - self._started or 1) if self._first else None

    def poll(self, *, last: bool = False) -> float | None:
        """Return the seconds lost to other work since the previous poll.

        Warn once if the machine is busy. Pass `last` at the end of a run, to force a final reading.
        """
        if not (self._first and self._last):
            return None
        now = time.perf_counter()
        if not last and now - self._read_at < _READ_EVERY_S:
            return 0.0
        reading = read_counters(self._quota)
        assert reading is not None
        self._add(self._last, reading, now - self._read_at)
        others_s = (reading.busy_s - self._first.busy_s) - (reading.own_s - self._first.own_s)
        self._last, self._read_at = reading, now
        causes = self._causes
        # Cap the wait at other processes' CPU time: our threads may also wait for each other.
        causes[_WAITING] = max(0.0, min(self._waited_s, others_s))
        before_s, elapsed_s = self._lost_s, now - self._started
        self._lost_s = max(before_s, min(elapsed_s, sum(causes.values())))
        if self._may_warn and is_contended(self.share) and (last or elapsed_s > _WARN_AFTER_S):
            self._may_warn = False
            log.warning(
                "The machine is busy: %.0f%% of the timed pass%s was lost, mostly to %s. Do not "
                "rely on these timings; accuracy is not affected.",
                100 * self._lost_s / elapsed_s,
                "" if last else " so far",
                max(causes, key=causes.__getitem__),
            )
        return self._lost_s - before_s

    def _add(self, old: KernelCounters, new: KernelCounters, elapsed_s: float) -> None:
        ran, waited = [], []
        for name, (ran_s, waited_s) in new.threads.items():
            ran_before_s, waited_before_s = old.threads.get(name, (0, 0))
            ran.append(ran_s - ran_before_s)
            waited.append(waited_s - waited_before_s)
        self._waited_s += max(waited)  # Parallel work ends when its slowest thread does.
        steal_s, busy_s = new.steal_s - old.steal_s, new.busy_s - old.busy_s
        # Steal and throttling are summed over cores, so divide by the cores that we kept busy.
        cores_used = max(1.0, sum(ran) / (max(ran) or 1))
        lost = {
            _STEAL: steal_s * min(1.0, sum(ran) / (busy_s or 1)) / cores_used,
            _QUOTA: (new.throttled_s - old.throttled_s) / cores_used,
            _GPU: self._gpu() * elapsed_s if self._gpu else 0.0,
        }
        for cause, lost_s in lost.items():
            self._causes[cause] += lost_s
