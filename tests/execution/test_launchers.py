import os
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import ROOT, forbid, read_rows, spawn
from tests.support.jobs import run_sweep

SUBMITIT = ["hydra/launcher=submitit_local"]
RAY = [
    "hydra/launcher=ray", "hydra.launcher.ray.init.address=local",
    "+hydra.launcher.ray.init.include_dashboard=false", "+hydra.launcher.ray.init.num_cpus=2",
]  # fmt: skip


@pytest.fixture(autouse=True)
def _workers_stay_on_this_machine(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # Without this file Ray asks the clouds' metadata services where it runs, even with its usage
    # reports turned off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # On any system, this keeps Ray to the loopback address.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Its sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [SUBMITIT, RAY], ids=["submitit", "ray"])
def test_a_real_sweep(tiny, launcher):
    done = spawn("-m", *tiny, "batch_size=0,2", "output.dir=my (runs)", *launcher)
    assert done.status == 1, done.err
    wrong, fine = read_rows("my (runs)/results.csv")
    assert "batch_size=0 cannot be used" in wrong["error"]
    assert (fine["status"], fine["utterances"]) == ("ok", "7")
    assert "hydra" not in fine["overrides"]
    assert done.out.startswith("job  batch_size  status")
    assert len(list(Path("my (runs)/sweeps").glob("*/1/.hydra/config.yaml"))) == 1
    assert os.listdir() == ["my (runs)"]


@pytest.mark.slow
def test_a_job_that_the_launcher_loses_is_a_row_and_local_jobs_take_turns():
    lost, first, second = (o.row for o in run_sweep("normalizer.name=lost,a,b", *SUBMITIT))
    assert lost["error"].startswith("The launcher lost this job")
    assert first["span"][1] < second["span"][0]
    assert sorted(row["status"] for row in read_rows()) == ["failed", "ok", "ok"]


def test_slurm_where_there_is_none(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cli("-m", "batch_size=1,2", "hydra/launcher=submitit_slurm").refused("cannot run jobs", "srun")
    assert not Path("outputs/results.csv").exists()


def test_a_launcher_that_is_not_installed_names_its_extra():
    spawn("-m", "hydra/launcher=ray", prelude=forbid("hydra_plugins")).refused("'ray' extra")
