"""Divide one machine's cores and GPUs among shards, and make the shards start timing together."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from speecheval.config.spec import JobSpec
from speecheval.console import counted, log
from speecheval.errors import RequestError
from speecheval.measure.machine import usable_cores
from speecheval.runtimes.devices import gpu_count

_POLL_S = 0.005
_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Slot:
    """The cores, thread count, device and environment variables that one shard runs with.

    If `threads` or `device` is None, the shard uses the job's setting.
    """

    cores: Sequence[int] = ()
    threads: int | None = None
    device: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)

    def place(self, job: JobSpec) -> JobSpec:
        return replace(job, threads=self.threads or job.threads, device=self.device or job.device)


def divide_machine(shards: int, job: JobSpec, *, on_gpu: bool) -> list[Slot]:
    """Split the machine's cores and GPUs into one slot for each shard that can run concurrently.

    `job.threads` is the thread count of each shard, not the total.
    """
    cores = usable_cores()
    uses_several_gpus = on_gpu and shards > 1
    if uses_several_gpus and ":" in job.device:
        raise RequestError(
            f"Each shard takes a GPU of its own, so shards={shards} cannot use device="
            f"{job.device}. Use device=cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    capacity = gpu_count() if on_gpu else max(1, cores // (job.threads or 1))
    count = min(shards, capacity)
    if count < shards:
        log.warning(
            "This machine has %s for only %s at a time, so some of the %d shards have to wait.",
            "GPUs" if on_gpu else "cores",
            counted(count, "shard"),
            shards,
        )
    threads, core_ids = job.threads or max(1, cores // count), _core_ids()
    shares = [core_ids for _ in range(count)]
    if len(core_ids) >= count:
        shares = [share.tolist() for share in np.array_split(core_ids, count)]
    return [
        Slot(share, threads, f"cuda:{index}" if uses_several_gpus else None)
        for index, share in enumerate(shares)
    ]


def share_gpus(slots: Sequence[Slot]) -> list[Slot]:
    """Assign the GPUs to the slots round-robin, by setting CUDA_VISIBLE_DEVICES for each slot.

    Without this, a model supplied as a Python function would use GPU 0 in every shard.
    """
    visible = os.environ.get(_VISIBLE)
    gpus = visible.split(",") if visible else [str(index) for index in range(gpu_count())]
    gpus = gpus[: gpu_count()]
    if len(gpus) < 2:
        return list(slots)
    return [replace(slot, env={_VISIBLE: gpu}) for slot, gpu in zip(slots, itertools.cycle(gpus))]


def _core_ids() -> list[int]:
    """List the usable logical CPU ids, ordered so that hyperthreads of one core are adjacent."""

    def siblings(core: int) -> tuple[str, int]:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings")
        return path.read_text() if path.exists() else "", core

    return sorted(os.sched_getaffinity(0), key=siblings) if hasattr(os, "sched_getaffinity") else []


@contextlib.contextmanager
def take_slot(slots: Sequence[Slot], preferred: int, folder: Path) -> Iterator[Slot]:
    """Wait until one of `slots` is free, and hold it for the duration of the block.

    Slots are claimed with lock files in `folder`, which work across both threads and processes.
    """
    if not slots:
        yield Slot()
        return
    for attempt in itertools.count(preferred):
        lock = FileLock(folder / f"slot-{attempt % len(slots)}.lock")
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=10 * _POLL_S)
            break
    try:
        yield slots[attempt % len(slots)]
    finally:
        lock.release()


@dataclass(frozen=True)
class Barrier:
    """A file-based barrier at which shards wait for all other shards that are still running.

    The standard library's barriers have a fixed number of parties, so they cannot continue after
    one shard has exited.
    """

    folder: Path
    members: Sequence[int]

    def wait(self, member: int, number: int) -> None:
        (self.folder / f"{member}-{number}").touch()
        for other in self.members:
            while not any((self.folder / f"{other}-{end}").exists() for end in (number, "left")):
                time.sleep(_POLL_S)

    def leave(self, member: int) -> None:
        (self.folder / f"{member}-left").touch()
