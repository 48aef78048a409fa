"""Shards on one machine: the cores and the GPU of each, and a common start for their timing."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from speecheval.config.job import Placement
from speecheval.console import counted, log
from speecheval.errors import RequestError
from speecheval.measure.machine import usable_cores
from speecheval.runtimes.devices import gpu_count

_POLL_S = 0.005
_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Slot:
    """`settings` go into the config of the shard that takes the slot, and `env` to its process."""

    cores: Sequence[int]
    settings: Mapping[str, Any]
    env: Mapping[str, str] = field(default_factory=dict)


def divide_machine(shards: int, asked: Placement, *, on_gpu: bool) -> list[Slot]:
    """Return a slot for each shard that can run at once. `threads`, if set, is each shard's."""
    cores = usable_cores()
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


def share_gpus(slots: Sequence[Slot]) -> list[Slot]:
    """Show each slot one GPU in turn, for a function, which would otherwise take the first."""
    listed = os.environ.get(_VISIBLE)
    gpus = (listed.split(",") if listed else [*map(str, range(gpu_count()))])[: gpu_count()]
    if len(gpus) < 2:
        return list(slots)
    return [replace(slot, env={_VISIBLE: gpus[n % len(gpus)]}) for n, slot in enumerate(slots)]


def _core_ids() -> list[int]:
    """List the cores that may be used, with those that share a physical core side by side."""

    def siblings(core: int) -> tuple[str, int]:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings")
        return path.read_text() if path.exists() else "", core

    return sorted(os.sched_getaffinity(0), key=siblings) if hasattr(os, "sched_getaffinity") else []


@contextlib.contextmanager
def take_slot(slots: Sequence[Slot], preferred: int, folder: Path) -> Iterator[Slot]:
    """Wait for a free slot. File locks work between threads, and between a launcher's processes."""
    if not slots:
        yield Slot((), {})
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
