"""`shards=N`: one evaluation as N processes, here or through a launcher, merged into one run."""

import pickle
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from speecheval.batching.shards import Shard
from speecheval.config.arguments import Arguments
from speecheval.config.components import Components
from speecheval.config.grid import Cell
from speecheval.config.job import Job
from speecheval.console import NO_PROGRESS, counted, log
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError
from speecheval.evaluation.records import Measurement
from speecheval.evaluation.session import Session
from speecheval.evaluation.summary import Summary, summarize
from speecheval.execution.child import Failure, Row, run_in_child
from speecheval.execution.launchers import launch, launches_here
from speecheval.execution.slots import Barrier, Slot, divide_machine, share_gpus, take_slot
from speecheval.results.journals import Journals
from speecheval.results.run import Run
from speecheval.results.warnings import collect_warnings
from speecheval.runtimes.devices import gpu_count

# How many times a shard's process may be lost before the run fails.
MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class _Order:
    """What a shard's process is told. With no `slots`, it has whatever the launcher gave it."""

    index: int
    count: int
    scratch: Path
    journals: Journals
    slots: Sequence[Slot]
    barrier: Barrier | None
    may_skip: bool


class ShardedRun:
    """The corpus is read and checked once, here. Each shard plans it, and takes its share."""

    def __init__(self, job: Job, session: Session) -> None:
        if session.live is not None:
            raise RequestError(
                "shards starts new processes, which cannot reach a model in memory. Save it, and "
                "name it with model=custom or model=function."
            )
        self._job, self._session, self._count = job, session, session.options.shards
        self._arguments = Arguments(job.launcher, config_dirs=[*map(Path, job.config_dirs)])
        is_here = not job.launcher or launches_here("evaluate", self._arguments)
        self._slots = self._divide_machine() if is_here else []
        # Other nodes see the output folder, and not this one's temporary folder.
        parent = None if is_here else job.store.journals.dir.absolute()
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(prefix=f"{job.run_id}.", dir=parent)
        self.scratch = Path(self._folder.name)
        self.warnings: list[str] = []  # What the shards' processes have printed.
        self._journals = Journals(job.store.journals.dir.absolute() if job.keep else self.scratch)

    def evaluate(self, corpus: Corpus) -> Summary | Run:
        """Return the merged summary, or the earlier run that `resume=true` found."""
        model = self._session.model
        (self.scratch / "corpus.pickle").write_bytes(pickle.dumps(corpus))
        results = self._run_all(range(self._count), may_skip=True)
        done = {row.get("done") for row in results.values()}
        if len(done) == 1 and (run_id := done.pop()) and (run := self._job.store.get(run_id)):
            return run
        if skipped := [index for index, row in results.items() if "done" in row]:
            results |= self._run_all(skipped, may_skip=False)
        self.warnings = [message for row in results.values() for message in row["warnings"]]
        shards = [
            msgspec.convert(results[index], Measurement, str_keys=True)
            for index in range(self._count)
        ]
        return summarize(
            corpus, model, self._session.scoring, shards, self._session.options.timestamps
        )

    def close(self) -> None:
        self._folder.cleanup()

    def _divide_machine(self) -> list[Slot]:
        session, asked = self._session, self._session.options
        if session.components.backend is None:
            return share_gpus(divide_machine(self._count, asked, on_gpu=False))
        if asked.device == "cpu" or not gpu_count():
            return divide_machine(self._count, asked, on_gpu=session.target.device.is_gpu)
        # A CUDA context in this process would hold memory on the first shard's GPU throughout.
        found = run_in_child(_find_device, self._job)
        if isinstance(found, Failure):
            raise found.exception("")
        return divide_machine(self._count, asked, on_gpu=found["is_gpu"])

    def _run_all(self, indices: Sequence[int], *, may_skip: bool) -> dict[int, Row]:
        rows: dict[int, Row] = {}
        for attempt in range(1, MAX_ATTEMPTS + 1):
            pending = [index for index in indices if index not in rows]
            for index, result in zip(pending, self._launch(pending, may_skip), strict=True):
                if not isinstance(result, Failure):
                    rows[index] = result
                elif result.kind == "lost" and attempt < MAX_ATTEMPTS:
                    log.warning("Shard %d was lost, and will be run again. %s", index, result.error)
                else:
                    raise result.exception(f"Shard {index} of {self._count}: ")
            if len(rows) == len(indices):
                break
        return rows

    def _launch(self, indices: Sequence[int], may_skip: bool) -> list[Row | Failure]:
        barrier, stop = None, threading.Event()
        if not self._job.launcher and 1 < len(indices) <= len(self._slots):
            barrier = Barrier(Path(tempfile.mkdtemp(dir=self.scratch)), indices)
        orders = [
            _Order(i, self._count, self.scratch, self._journals, self._slots, barrier, may_skip)
            for i in indices
        ]
        log.info("Running %s", counted(len(orders), "shard"))
        if self._job.launcher:
            own = replace(self._arguments, typed=self._job.overrides)
            tasks = [partial(_supervise, self._job, order) for order in orders]
            cells = [Cell(own, {})] * len(tasks)
            results = launch("evaluate", self._arguments, cells, tasks, together=True)
        else:
            with ThreadPoolExecutor(len(orders)) as pool:
                try:
                    results = list(pool.map(partial(_supervise, self._job, stop=stop), orders))
                finally:
                    stop.set()
        return [
            Failure(**each["failure"]) if isinstance(each, dict) and "failure" in each else each
            for each in results
        ]


def _find_device(job: Job) -> Row:
    return {"is_gpu": Components.of(job.config).target().device.is_gpu}


def _supervise(job: Job, order: _Order, stop: threading.Event | None = None) -> Row:
    """Run a shard in a process of its own, once a slot is free."""
    try:
        with take_slot(order.slots, order.index, order.scratch) as slot:
            job = replace(job, config={**job.config, **slot.settings})
            env = {**slot.env, **({NO_PROGRESS: "1"} if order.index else {})}
            # A scheduler may start a shard again by itself, and its journal is then taken up.
            result = run_in_child(
                partial(_run_shard, order), job, stop=stop, cores=slot.cores, env=env
            )
    finally:
        if order.barrier:
            order.barrier.leave(order.index)
    return {"failure": asdict(result)} if isinstance(result, Failure) else result


def _run_shard(order: _Order, job: Job) -> dict[str, Any]:
    since = time.perf_counter()
    corpus: Corpus = pickle.loads((order.scratch / "corpus.pickle").read_bytes())
    shard = Shard(order.index, order.count, shared_folder=order.scratch)
    if order.barrier:
        shard = replace(shard, wait_for_others=partial(order.barrier.wait, order.index))
    # The parent has warned of any key that goes unused.
    with collect_warnings() as warnings, closing(Session(replace(job, overrides=()))) as session:
        job = session.settle(job)
        if order.may_skip and (done := session.find_done(job, corpus)):
            return {"done": done.id}
        rate, journal = (
            session.model.sample_rate,
            session.journal(job, corpus, order.journals, shard),
        )
        measurement = session.evaluator.measure(
            corpus.lengths(rate), corpus.loader(rate), journal, shard, since
        )
    return {**msgspec.to_builtins(measurement), "warnings": warnings}
