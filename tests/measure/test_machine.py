import mmap
import os
import sys
from pathlib import Path

import pytest

from speecheval.measure import cgroup, machine
from speecheval.measure.memory import forget_peak, peak_rss_mb, rss_mb
from tests.support.corpora import write_text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_the_peak_outlives_the_memory_until_it_is_forgotten():
    forget_peak()
    before = rss_mb()
    with mmap.mmap(-1, 80_000_000) as block:
        for _ in range(80):
            block.write(b"x" * 1_000_000)
        assert rss_mb() - before == pytest.approx(80, abs=8)
    assert rss_mb() - before < 8
    assert peak_rss_mb() - before == pytest.approx(80, abs=8)
    forget_peak()
    assert peak_rss_mb() - before < 8


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "300000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 2),
        (
            "2:cpuset:/\n1:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_usable_cores_heed_a_containers_quota(monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(cgroup, "_MEMBERSHIP", write_text("membership", membership))
    monkeypatch.setattr(cgroup, "_MOUNT", Path("mount"))
    for name, text in files.items():
        write_text(f"mount/{name}", text)
    assert machine.usable_cores() == cores


def test_the_cpu_is_described_by_its_first_core(monkeypatch):
    cpuinfo = "model name\t: Fast: 9000\nflags\t: fpu avx512_vnni avx2\n\nmodel name\t: Other\n"
    monkeypatch.setattr(Path, "read_text", lambda path: cpuinfo)
    assert (machine.cpu_name(), machine.cpu_features()) == ("Fast: 9000", ["avx2", "avx512_vnni"])
