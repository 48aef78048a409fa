"""Contention, from simulated kernel counters and then on a machine that is really busy."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from speecheval.measure import contention
from speecheval.measure.cgroup import Quota
from speecheval.measure.contention import ContentionMeter
from speecheval.measure.nvml import GpuMonitor
from speecheval.measure.spinning import spin_setting
from tests.support.cli import read_rows, spawn
from tests.support.corpora import write_text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def kernel(monkeypatch):
    """`kernel(seconds, …)` sets the totals of two threads on cores 0 and 1. Core 2 is busy."""
    now = SimpleNamespace(wall=0.0, own=0.0)
    clock = SimpleNamespace(perf_counter=lambda: now.wall, process_time=lambda: now.own)
    monkeypatch.setattr(contention, "time", clock)
    monkeypatch.setattr(contention, "_PROC", Path("proc"))
    monkeypatch.setattr(contention, "cpu_quota", lambda: Quota(1, Path("group")))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1})

    def at(seconds, ran=0, waited=0, others=0, steal=0, throttled=0):
        now.wall, now.own = seconds, 2 * ran
        for name in ("schedstat", "task/1/schedstat", "task/2/schedstat"):
            write_text(f"proc/self/{name}", f"{round(ran * 1e9)} {round(waited * 1e9)} 9")
        hz = os.sysconf("SC_CLK_TCK")
        ticks = f"{round((ran + others) * hz)} 0 0 7 7 0 0 {round(steal * hz)} 0 0"
        write_text(
            "proc/stat",
            f"cpu0 {ticks}\ncpu1 {ticks}\ncpu2 {round(seconds * hz)} 0 0 0 0 0 0 0\nctxt 5",
        )
        write_text("group/cpu.stat", f"nr_periods 3\nthrottled_usec {round(2e6 * throttled)}")

    at(0)
    return at


@pytest.mark.parametrize(
    ("totals", "share", "cause"),
    [
        ({"ran": 10}, 0, None),
        ({"ran": 7, "waited": 3}, 0, None),  # Our own threads waited for each other.
        ({"ran": 2, "others": 8}, 0, None),  # Others used what we left idle.
        ({"ran": 9.7, "waited": 0.3, "others": 0.3}, 0.03, None),
        ({"ran": 4, "waited": 6, "others": 6}, 0.6, "other processes on its cores"),
        ({"ran": 8, "steal": 2}, 0.2, "steal time"),
        ({"ran": 5, "waited": 5, "throttled": 5}, 0.5, "CPU quota"),
    ],
)
def test_the_share_that_was_lost_and_its_cause(kernel, caplog, totals, share, cause):
    meter = ContentionMeter()
    kernel(10, **totals)
    assert meter.poll() == pytest.approx(10 * share)
    assert meter.share == pytest.approx(share)
    assert cause in caplog.text if cause else not caplog.text


def test_the_user_is_told_during_the_pass_and_once(kernel, caplog):
    meter, told = ContentionMeter(), []
    for seconds in (1, 3, 5):
        kernel(seconds, ran=seconds / 2, waited=seconds / 2, others=seconds / 2)
        meter.poll()
        told.append(len(caplog.records))
    assert told == [0, 1, 1]


def test_without_the_kernels_counters_nothing_is_claimed(monkeypatch):
    monkeypatch.setattr(contention, "_PROC", Path("nowhere"))
    meter = ContentionMeter()
    assert (meter.poll(last=True), meter.share) == (None, None)


@pytest.mark.parametrize(
    ("used", "reasons", "share"),
    [
        ({"own": 95}, pynvml.nvmlClocksEventReasonSwPowerCap, 0),
        ({"own": 30, 7: 60}, 0, 0.6),
        ({7: 70, 8: 25}, 0, 0.25),  # In a container, our own id is not among them.
        ({}, pynvml.nvmlClocksEventReasonHwThermalSlowdown, 0.25),
    ],
)
def test_a_gpu_that_is_shared_or_throttled(kernel, monkeypatch, used, reasons, share):
    def utilization(handle, since):
        if not used:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        sample = pynvml.c_nvmlProcessUtilizationSample_t
        return [sample(pid=os.getpid() if k == "own" else k, smUtil=v) for k, v in used.items()]

    for name, function in {
        "HandleByUUID": lambda uuid: 1,
        "ProcessUtilization": utilization,
        "CurrentClocksEventReasons": lambda handle: reasons,
        "ClockInfo": lambda *_: 1500,
        "MaxClockInfo": lambda *_: 2000,
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", function)
    meter = ContentionMeter(GpuMonitor(pynvml, "GPU-1"))
    kernel(10, ran=10)
    assert meter.poll() == pytest.approx(10 * share)


def test_openmp_spins_briefly_on_a_busy_machine_and_a_users_own_setting_stays(tiny, monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT")
    for busy in (True, False):
        prelude = f"import speecheval.measure.spinning as s; s._is_busy = lambda: {busy}"
        done = spawn(*tiny, "precision=int8", env={"OMP_DISPLAY_ENV": "verbose"}, prelude=prelude)
        assert ("GOMP_SPINCOUNT = '1000'" in done.err) is busy
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    assert spin_setting() == {}


@pytest.mark.slow
def test_beside_three_busy_processes_a_run_and_a_benchmark_say_so(tiny):
    core = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"

    def beside_load(*words):
        # The load begins with the timed pass, as loading beside it would only take long.
        start = f"""{core}
import atexit, subprocess, sys
from speecheval.measure.contention import ContentionMeter as Meter
def begin(*given, start=Meter.__init__, **keys):
    for _ in range(3):
        atexit.register(subprocess.Popen([sys.executable, "-Sc", "while True: pass"]).kill)
    start(*given, **keys)
Meter.__init__ = begin"""
        return spawn(*words, prelude=start)

    run = beside_load(*tiny)
    bench = beside_load("bench", *tiny[:2], *tiny[4:], "audio_s=1", "seconds=1")
    for done, file in ((run, "results.csv"), (bench, "bench.csv")):
        assert "The machine is busy" in done.err
        assert "lost to other work" in done.out
        assert float(read_rows(f"outputs/{file}")[0]["contention"]) > 0.3
