import os
from pathlib import Path

import pytest

from tests.support.cli import forbid, read_rows, spawn
from tests.support.jobs import RAY, SUBMITIT, run_sweep


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [SUBMITIT, RAY], ids=["submitit", "ray"])
def test_a_real_sweep(tiny, launcher):
    done = spawn("-m", *tiny, "padding.max_seconds=0,20", "output.dir=my (runs)", *launcher)
    assert done.status == 1, done.err
    wrong, fine = read_rows("my (runs)/results.csv")
    assert "padding.max_seconds must be above 0" in wrong["error"]
    assert (fine["status"], fine["utterances"]) == ("ok", "7")
    assert "hydra" not in fine["overrides"]
    assert done.out.startswith("job  padding.max_seconds  status")
    assert len(list(Path("my (runs)/sweeps").glob("*/1"))) == 1
    assert os.listdir() == ["my (runs)"]


@pytest.mark.slow
def test_a_job_that_the_launcher_loses_is_a_row_and_local_jobs_take_turns():
    lost, first, second = (o.row for o in run_sweep("normalizer.name=lost,a,b", *SUBMITIT))
    assert lost["error"].startswith("The launcher lost this job")
    assert first["span"][1] < second["span"][0]
    assert sorted(row["status"] for row in read_rows()) == ["failed", "ok", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("visible", "overrides", "seen"),
    [
        ("2,3", [], "2,3"),
        (None, [], None),
        ("2,3", ["hydra.launcher.gpus_per_node=1"], "2"),
        ("", ["hydra.launcher.gpus_per_node=1"], ""),
    ],
)
def test_a_local_job_sees_the_gpus_that_the_user_chose(monkeypatch, visible, overrides, seen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    (outcome,) = run_sweep("normalizer.name=a", *SUBMITIT, *overrides)
    assert outcome.row["gpus"] == seen


def test_slurm_where_there_is_none(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cli("-m", "batch_size=1,2", "hydra/launcher=submitit_slurm").refused("cannot run jobs", "srun")
    assert not Path("outputs/results.csv").exists()


def test_a_launcher_that_is_not_installed_names_its_extra():
    spawn("-m", "hydra/launcher=ray", prelude=forbid("hydra_plugins")).refused("'ray' extra")
