"""Reads the limit that a container or a scheduler puts on this process's CPU time."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Quota:
    cores: float
    folder: Path

    def throttled_s(self) -> float:
        """Return how long the cgroup has been throttled, summed over the cores."""
        stat = dict(line.split() for line in (self.folder / "cpu.stat").read_text().splitlines())
        return int(stat.get("throttled_usec", 0)) / 1e6 + int(stat.get("throttled_time", 0)) / 1e9


def cpu_quota() -> Quota | None:
    """Return the smallest quota of this process's cgroup and its parents, in cgroup v1 or v2."""
    if not _MEMBERSHIP.exists():
        return None
    quotas = []
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _MOUNT / ("cpu" if controllers else "") / group
            # A container sees only some of these folders. A quota of "max" or -1 means no limit.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:
                    quotas.append(Quota(quota / period, folder))
    return min(quotas, key=lambda each: each.cores, default=None)
