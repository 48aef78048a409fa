"""Where a sweep's jobs run: here, or wherever one of Hydra's launchers sends them."""

import contextlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from speecheval.config.arguments import Arguments, for_hydra, override_key
from speecheval.config.compose import compose_config, config_loader
from speecheval.config.grid import Cell
from speecheval.config.secrets import mask_composed
from speecheval.console import counted, log, show_notes
from speecheval.errors import RequestError, first_line
from speecheval.execution.child import Failure, Row
from speecheval.execution.sealed import sealed
from speecheval.execution.slurm import SlurmQueue, exit_when_slurm_stops_the_job, following_slurm
from speecheval.io.files import to_json, write_atomically
from speecheval.masking import mask_message
from speecheval.results.secrets import mask_overrides
from speecheval.results.store import new_id

Task = Callable[[], Row]

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def launch(
    command: str,
    arguments: Arguments,
    cells: Sequence[Cell],
    tasks: Sequence[Task],
    *,
    together: bool = False,
) -> list[Row | Failure]:
    """Run each cell's task. A Failure stands for one that the launcher lost.

    On this one machine they take turns, unless they are to run `together`.
    """
    typed = [*mask_overrides(cells[0].arguments.typed), *filter(for_hydra, arguments.typed)]
    overrides = Arguments(typed).overrides
    config = compose_config(command, overrides, arguments.config_dirs, with_hydra=True)
    name = config.hydra.runtime.choices["hydra/launcher"]
    if name == "basic":
        return [task() for task in tasks]
    if "hydra.sweep.dir" not in map(override_key, typed):
        folder = Path(str(config.output.dir)).expanduser().absolute() / "sweeps" / new_id("s")
        overrides += [f"hydra.sweep.{Arguments([f'dir={folder}']).overrides[0]}"]
    overrides += ["hydra.job.name=speecheval", "hydra/hydra_logging=none"]
    # Hydra's own copy of each job's config would hold the secrets of the user's YAML files.
    overrides += ["hydra.output_subdir=null"]
    config = compose_config(command, overrides, arguments.config_dirs, with_hydra=True)
    mask_composed(config)
    folder = Path(config.hydra.sweep.dir).expanduser().absolute()
    config.hydra.sweep.dir = str(folder).replace("${", "\\${")
    env = _gpus_for_jobs(config.hydra.launcher, together=together)
    log.info(
        "Sending %s through %s. The logs go under %s", counted(len(tasks), "job"), name, folder
    )
    # Ray keeps its tasks in memory, and its workers may not inherit our environment.
    sending = contextlib.nullcontext(tasks) if "ray" in config.hydra.launcher else sealed(tasks)
    on_slurm = _is_slurm(config.hydra.launcher)
    following = following_slurm() if on_slurm else contextlib.nullcontext()
    with config_loader() as loader, _launcher_session(config), sending as sent, following as queue:
        rows = folder / new_id("rows-")
        remote = _Remote(sent, launch_folder=Path.cwd(), folder=rows, env=env, on_slurm=on_slurm)
        context = HydraContext(loader, Callbacks(config))
        launcher = Plugins.instance().instantiate_launcher(context, remote, config)
        size = 1 if _runs_here(config.hydra.launcher) and not together else len(cells)
        _warn_of_sharing(config.hydra.launcher)
        dispatch = _Dispatch(launcher, config, cells=cells, remote=remote, slurm_queue=queue)
        return [
            result
            for first in range(0, len(cells), size)
            for result in dispatch.send(range(first, first + size))
        ]


def launches_here(command: str, arguments: Arguments) -> bool:
    """Tell whether the launcher that these `hydra` words choose runs its jobs on this machine."""
    config = compose_config(command, arguments.overrides, arguments.config_dirs, with_hydra=True)
    return _runs_here(config.hydra.launcher)


@dataclass(frozen=True)
class _Remote:
    """What a launcher calls on the machine that it chose.

    Rows are noted in `folder` as they come, since a launcher that loses one job returns the results
    of none. `env` has variables to set there, with None for one to remove.
    """

    tasks: Sequence[Task]
    launch_folder: Path
    folder: Path
    env: Mapping[str, str | None]
    on_slurm: bool

    def __call__(self, config: DictConfig) -> Row:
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
        # A scheduler may start a job again that it had stopped.
        if (row := self.noted(number)) is None:
            with contextlib.chdir(self.launch_folder):
                row = self.tasks[number]()
            write_atomically(self.folder / f"{number}.json", to_json(row))
        return row

    def noted(self, number: int) -> Row | None:
        path = self.folder / f"{number}.json"
        return json.loads(path.read_bytes()) if path.exists() else None


@dataclass(frozen=True)
class _Dispatch:
    launcher: Launcher
    config: DictConfig
    cells: Sequence[Cell]
    remote: _Remote
    slurm_queue: SlurmQueue | None

    def send(self, numbers: range) -> list[Row | Failure]:
        typed = [mask_overrides(self.cells[number].arguments.typed) for number in numbers]
        overrides = [Arguments(each).overrides for each in typed]
        try:
            returned = self.launcher.launch(overrides, initial_job_idx=numbers.start)
        except Exception as error:  # Each launcher has errors of its own.
            return self._recover(numbers, error)
        return [_job_result(each) for each in returned]

    def _recover(self, numbers: range, error: Exception) -> list[Row | Failure]:
        """A launcher gives up at the first job that it loses, while the others run on."""
        settings = self.config.hydra.launcher
        if not _was_lost(settings, error):
            raise RequestError(
                f"hydra/launcher={self.config.hydra.runtime.choices['hydra/launcher']} cannot "
                f"run jobs: {first_line(error)}"
            ) from error
        if self.slurm_queue:
            return self._wait_for_slurm(numbers, self.slurm_queue)
        again = False
        if "ray" in settings:
            _leave_ray()
            again = len(numbers) > 1
        return [
            self.remote.noted(n) or (self.send(range(n, n + 1))[0] if again else _lost(error))
            for n in numbers
        ]

    def _wait_for_slurm(self, numbers: range, queue: SlurmQueue) -> list[Row | Failure]:
        """Return each job's row once it has ended, or else what Slurm says became of it."""
        from submitit import SlurmJob

        results: list[Row | Failure] = []
        for number, job_id in zip(numbers, queue.job_ids, strict=True):
            job: SlurmJob[object] = SlurmJob(self.config.hydra.launcher.submitit_folder, job_id)
            job.wait()
            error = f"Slurm's job {job_id} ended with no result ({job.state})."
            lost = Failure("failed", error, mask_message(job.stderr() or ""))
            results.append(self.remote.noted(number) or lost)
        return results


def _job_result(returned: JobReturn) -> Row | Failure:
    if returned.status == JobStatus.COMPLETED:
        return dict(returned.return_value)
    return _lost(returned._return_value)


def _lost(error: BaseException) -> Failure:
    return Failure("failed", f"The launcher lost this job: {first_line(error)}", str(error))


def _was_lost(settings: DictConfig, error: Exception) -> bool:
    """Tell a job that started and never came back from a launcher that could start none."""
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
    """Return the variable that shows a job on this machine the GPUs that the user chose.

    submitit's local launcher overwrites it with GPUs 0 to `gpus_per_node` - 1, or with none. Older
    versions of Ray empty it unless `num_gpus` is set. A cluster's scheduler sets it rightly.
    """
    if not _runs_here(settings) or ("ray" in settings and "num_gpus" in settings.ray.remote):
        return {}
    visible, limit = os.environ.get(_VISIBLE_GPUS), settings.get("gpus_per_node")
    # Each shard picks its own GPU, by its number among all that are visible.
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
    """Ray's launcher sets up the root logger, and leaves its cluster running."""
    handlers, level = logging.root.handlers[:], logging.root.level
    try:
        yield
    finally:
        if "ray" in config.hydra.launcher:
            _leave_ray()
        logging.root.handlers, logging.root.level = handlers, level
