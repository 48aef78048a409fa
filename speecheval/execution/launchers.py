"""Run a sweep's jobs or a job's shards, either directly or through a Hydra launcher."""

import contextlib
import logging
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from speecheval.config.arguments import Arguments, for_hydra, overridden_keys, quote
from speecheval.config.hydra_calls import compose_config, config_loader
from speecheval.config.secrets import mask_composed
from speecheval.console import counted, log, show_notes
from speecheval.errors import RequestError, first_line
from speecheval.execution.processes import Failure
from speecheval.execution.sealed import sealed
from speecheval.execution.slurm import SlurmQueue, exit_when_slurm_stops_the_job, following_slurm
from speecheval.io.files import write_atomically
from speecheval.masking import mask_message
from speecheval.results.secrets import mask_overrides
from speecheval.results.store import new_id

T = TypeVar("T")

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def launch(
    command: str,
    arguments: Arguments,
    calls: Sequence[tuple[Sequence[str], Callable[[], T]]],
    *,
    together: bool = False,
) -> list[T | Failure]:
    """Run tasks with the Hydra launcher that `arguments` select, and return their results.

    Each item of `calls` is a pair: a job's overrides, which Hydra logs, and the function that runs
    the job. A job that dies without a result gives a Failure. On the local machine the jobs run one
    after another, unless `together` is set.
    """
    jobs = [mask_overrides(overrides) for overrides, _ in calls]
    tasks = [task for _, task in calls]
    typed = [*jobs[0], *filter(for_hydra, arguments.typed)]
    overrides = Arguments(typed).overrides
    config = compose_config(command, overrides, arguments.config_dirs, with_hydra=True)
    name = config.hydra.runtime.choices["hydra/launcher"]
    if name == "basic":
        return [task() for task in tasks]
    if "hydra.sweep.dir" not in overridden_keys(typed):
        folder = Path(str(config.output.dir)).expanduser().absolute() / "sweeps" / new_id("s")
        overrides += [f"hydra.sweep.dir={quote(str(folder))}"]
    overrides += ["hydra.job.name=speecheval", "hydra/hydra_logging=none"]
    # Hydra's own copy of each job's config would hold the secrets of the user's YAML files.
    overrides += ["hydra.output_subdir=null"]
    config = compose_config(command, overrides, arguments.config_dirs, with_hydra=True)
    mask_composed(config)
    folder = Path(config.hydra.sweep.dir).expanduser().absolute()
    config.hydra.sweep.dir = str(folder).replace("${", "\\${")
    settings = config.hydra.launcher
    log.info(
        "Sending %s through %s. The logs go under %s", counted(len(tasks), "job"), name, folder
    )
    _warn_of_sharing(settings)
    # Ray keeps its tasks in memory, and its workers may not inherit our environment.
    sending = contextlib.nullcontext(tasks) if "ray" in settings else sealed(tasks)
    following = following_slurm() if _is_slurm(settings) else contextlib.nullcontext()
    with config_loader() as loader, _launcher_session(config), sending as sent, following as queue:
        remote = _Remote(
            tasks=sent,
            launch_folder=Path.cwd(),
            results_folder=folder / new_id("rows-"),
            env=_gpus_for_jobs(settings, together=together),
            on_slurm=_is_slurm(settings),
        )
        context = HydraContext(loader, Callbacks(config))
        launcher = Plugins.instance().instantiate_launcher(context, remote, config)
        dispatch = _Dispatch(launcher, config, jobs=jobs, remote=remote, slurm_queue=queue)
        if together or not _runs_here(settings):
            return dispatch.send(range(len(tasks)))
        return [dispatch.send_one(number) for number in range(len(tasks))]


def launches_here(command: str, arguments: Arguments) -> bool:
    """Tell whether the launcher that `arguments` choose runs its jobs on this machine."""
    config = compose_config(command, arguments.overrides, arguments.config_dirs, with_hydra=True)
    return _runs_here(config.hydra.launcher)


@dataclass(frozen=True)
class _Remote(Generic[T]):
    """The callable that a Hydra launcher runs for each job, possibly on another machine.

    Each result is also saved in `results_folder`, because a launcher returns no results at all if
    one job dies. `env` holds environment variables for the job. A value of None unsets one.
    """

    tasks: Sequence[Callable[[], T]]
    launch_folder: Path
    results_folder: Path
    env: Mapping[str, str | None]
    on_slurm: bool

    def __call__(self, config: DictConfig) -> T:
        mask_composed(config)  # Hydra returns this config with the result, which submitit stores.
        show_notes()
        if self.on_slurm:
            exit_when_slurm_stops_the_job()
        for name, value in self.env.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        number = HydraConfig.get().job.num
        # A scheduler may restart a job that had already finished its task.
        result = self.saved_result(number)
        if result is None:
            with contextlib.chdir(self.launch_folder):
                result = self.tasks[number]()
            write_atomically(self.results_folder / f"{number}.pickle", pickle.dumps(result))
        return result

    def saved_result(self, number: int) -> T | None:
        path = self.results_folder / f"{number}.pickle"
        return pickle.loads(path.read_bytes()) if path.exists() else None


@dataclass(frozen=True)
class _Dispatch(Generic[T]):
    """Submits jobs to a Hydra launcher. `jobs[n]` holds the overrides of job number n."""

    launcher: Launcher
    config: DictConfig
    jobs: Sequence[Sequence[str]]
    remote: _Remote[T]
    slurm_queue: SlurmQueue | None

    def send_one(self, number: int) -> T | Failure:
        return self.send(range(number, number + 1))[0]

    def send(self, numbers: range) -> list[T | Failure]:
        overrides = [Arguments(self.jobs[number]).overrides for number in numbers]
        try:
            returned = self.launcher.launch(overrides, initial_job_idx=numbers.start)
        except Exception as error:  # Each launcher has errors of its own.
            return self._recover(numbers, error)
        return [
            job.return_value if job.status == JobStatus.COMPLETED else _lost(job._return_value)
            for job in returned
        ]

    def _recover(self, numbers: range, error: Exception) -> list[T | Failure]:
        """Return each job's result or Failure, after the launcher has raised `error`.

        A launcher raises as soon as one job dies, while the other jobs may still be running.
        """
        settings = self.config.hydra.launcher
        if not _was_lost(settings, error):
            raise RequestError(
                f"hydra/launcher={self.config.hydra.runtime.choices['hydra/launcher']} cannot "
                f"run jobs: {first_line(error)}"
            ) from error
        if self.slurm_queue:
            return self._wait_for_slurm(numbers, self.slurm_queue)
        if "ray" in settings:
            _leave_ray()
            if len(numbers) > 1:  # Leaving Ray stops the other jobs, so each is sent again alone.
                return [self.remote.saved_result(n) or self.send_one(n) for n in numbers]
        return [self.remote.saved_result(number) or _lost(error) for number in numbers]

    def _wait_for_slurm(self, numbers: range, queue: SlurmQueue) -> list[T | Failure]:
        """Wait for the Slurm jobs to end, and return their results.

        A job that left no result gives a Failure that names its final Slurm state.
        """
        from submitit import SlurmJob

        results: list[T | Failure] = []
        for number, job_id in zip(numbers, queue.job_ids, strict=True):
            job: SlurmJob[object] = SlurmJob(self.config.hydra.launcher.submitit_folder, job_id)
            job.wait()
            error = f"Slurm's job {job_id} ended with no result ({job.state})."
            lost = Failure("failed", error, mask_message(job.stderr() or ""))
            results.append(self.remote.saved_result(number) or lost)
        return results


def _lost(error: BaseException) -> Failure:
    return Failure("failed", f"The launcher lost this job: {first_line(error)}", str(error))


def _was_lost(settings: DictConfig, error: Exception) -> bool:
    """Tell whether `error` means that a submitted job died, and not that submission failed."""
    if "ray" in settings:
        from ray.exceptions import RayError

        return isinstance(error, RayError)
    if "submitit_folder" in settings:
        from submitit.core.utils import FailedJobError, UncompletedJobError

        folder = Path(settings.submitit_folder.partition("%")[0])
        submitted = any(folder.glob("**/*_submitted.pkl"))
        return submitted and isinstance(error, FailedJobError | UncompletedJobError)
    return True


def _is_slurm(settings: DictConfig) -> bool:
    return str(settings._target_).endswith(".SlurmLauncher")


def _runs_here(settings: DictConfig) -> bool:
    if "ray" not in settings:
        return not _is_slurm(settings)
    return (settings.ray.init.get("address") or os.environ.get("RAY_ADDRESS", "local")) == "local"


def _gpus_for_jobs(settings: DictConfig, *, together: bool) -> dict[str, str | None]:
    """Return the environment variables that let a locally launched job see the user's GPUs.

    submitit's local launcher and older versions of Ray overwrite CUDA_VISIBLE_DEVICES, so the job
    must restore it. On a cluster the result is empty, because the scheduler assigns the GPUs.
    """
    if not _runs_here(settings) or ("ray" in settings and "num_gpus" in settings.ray.remote):
        return {}
    visible, limit = os.environ.get(_VISIBLE_GPUS), settings.get("gpus_per_node")
    # Every shard must see all the GPUs, because it selects its own GPU by index.
    if limit is None or (together and limit > 0):
        return {_VISIBLE_GPUS: visible}
    gpus = map(str, range(limit)) if visible is None else visible.split(",")[:limit]
    return {_VISIBLE_GPUS: ",".join(gpus)}


def _warn_of_sharing(settings: DictConfig) -> None:
    if "ray" not in settings or _runs_here(settings):
        return
    if not {"num_cpus", "num_gpus", "resources"} & set(settings.ray.remote):
        log.warning(
            "Ray may put several jobs on one node, which spoils their timing. "
            "Give each a whole node with +hydra.launcher.ray.remote.num_cpus=CORES."
        )


def _leave_ray() -> None:
    import ray

    ray.shutdown()


@contextlib.contextmanager
def _launcher_session(config: DictConfig) -> Iterator[None]:
    """Clean up after Ray's launcher, which changes the root logger and leaves Ray running."""
    handlers, level = logging.root.handlers[:], logging.root.level
    try:
        yield
    finally:
        if "ray" in config.hydra.launcher:
            _leave_ray()
        logging.root.handlers, logging.root.level = handlers, level
