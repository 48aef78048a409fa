"""Shards on one machine: the cores and the GPU of each, and a common start for their timing."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from speecheval.config.job import Placement
from speecheval.console import counted, log
from speecheval.errors import RequestError
from speecheval.measure.machine import usable_cores
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import gpu_count

_POLL_S = 0.005


@dataclass(frozen=True)
class Slot:
    """`settings` go into the config of the shard that takes the slot."""

    cores: Sequence[int]
    settings: Mapping[str, Any]


def divide_machine(shards: int, target: Target, asked: Placement) -> list[Slot]:
    """Return a slot for each shard that can run at once. `threads`, if set, is each shard's."""
    cores, on_gpu = usable_cores(), target.device.is_gpu
    if on_gpu and ":" in asked.device and shards > 1:
        raise RequestError(
            f"Each shard takes a GPU of its own, so shards={shards} cannot use device="
            f"{asked.device}. Use device=cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    count = min(shards, gpu_count() if on_gpu else max(1, cores // (asked.threads or 1)))
    if count < shards:
        log.warning(
            "This machine has %s for only %s at a time, so the %d take turns.",
            "GPUs" if on_gpu else "cores", counted(count, "shard"), shards,
        )  # fmt: skip
    threads, ids = asked.threads or max(1, cores // count), _core_ids()
    shares = np.array_split(ids, count) if len(ids) >= count else [np.array(ids)] * count
    return [
        Slot(
            share.tolist(),
            {"threads": threads} | ({"device": f"cuda:{n}"} if on_gpu and shards > 1 else {}),
        )
        for n, share in enumerate(shares)
    ]


def _core_ids() -> list[int]:
    """List the cores that may be used, with those that share a physical core side by side."""

    def siblings(core: int) -> tuple[str, int]:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings")
        return path.read_text() if path.exists() else "", core

    return sorted(os.sched_getaffinity(0), key=siblings) if hasattr(os, "sched_getaffinity") else []


@contextlib.contextmanager
def take_slot(slots: Sequence[Slot], preferred: int, folder: Path) -> Iterator[Slot | None]:
    """Wait for a free slot. File locks work between threads, and between a launcher's processes."""
    if not slots:
        yield None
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
    """Shards wait here for each other, but not for one that has ended."""

    folder: Path
    members: Sequence[int]

    def wait(self, member: int, number: int) -> None:
        (self.folder / f"{member}-{number}").touch()
        for other in self.members:
            while not any((self.folder / f"{other}-{end}").exists() for end in (number, "left")):
                time.sleep(_POLL_S)

    def leave(self, member: int) -> None:
        (self.folder / f"{member}-left").touch()
