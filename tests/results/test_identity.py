"""A job is the same job under a later release, and another on other hardware."""

import copy

import pytest

from speecheval.config.components import Components
from speecheval.results.identity import identify
from speecheval.results.run import Run
from tests.support.cli import ROOT
from tests.support.jobs import job_of

RELEASED = [Run.open(each) for each in sorted((ROOT / "tests/released/schema-1/runs").iterdir())]
OK = [run for run in RELEASED if run.ok]


def config_today(run):
    """Return the config that a released run's overrides give today, with its release's default."""
    job = job_of(*run.row["overrides"].split(), "padding.overflow=chunk")
    return Components(job).job.to_config()


@pytest.mark.parametrize("run", OK, ids=lambda run: run.id)
def test_a_released_run_is_the_job_that_its_overrides_name_today(run):
    today = config_today(run)
    assert today.keys() > run.record["config"].keys()
    assert identify({**run.record, "config": today}).job == run.identity.job


@pytest.mark.parametrize(
    ("place", "key", "value", "same"),
    [
        ("config", "a_later_key", None, True),
        ("config", "resume", True, True),
        ("config", "warmup", 9, False),
        ("config", "shards", 2, False),
        ("config", "decoding", {"name": "beam", "_target_": "mine.Beam"}, False),
        ("row", "model_path", "moved", True),
        ("row", "device_name", "A100", False),
        ("row", "runtime_version", "0.1", False),
        ("machine", "host", "another", True),
        ("machine", "cpu", "another", False),
    ],
)
def test_what_makes_another_job(place, key, value, same):
    changed = copy.deepcopy(OK[0].record)
    changed[place][key] = value
    assert (identify(changed).job == OK[0].identity.job) is same


def test_a_released_gpu_run_does_not_stand_in_for_one_with_warm_shapes():
    released = copy.deepcopy(OK[0].record)
    released["row"]["device"] = "cuda:0"
    assert identify({**released, "config": config_today(OK[0])}).job != identify(released).job


def test_a_function_is_another_job_beside_other_gpus():
    def identity(gpu):
        record = copy.deepcopy(OK[0].record)
        record["row"]["runtime"], record["machine"]["gpus"] = "function", [gpu]
        return identify(record).job

    assert identity("A100") == identity("A100") != identity("H100")


def test_the_name_of_a_test_set_is_part_of_the_job_but_not_of_the_unnamed_job():
    named = copy.deepcopy(OK[0].record)
    named["config"]["data"]["test_set"] = "dev"
    assert identify(named).job != OK[0].identity.job
    assert identify(named).unnamed_job == OK[0].identity.unnamed_job
