"""A job is the same job under a later release, and another on other hardware."""

import copy

import pytest

from speecheval.config.arguments import Arguments
from speecheval.config.components import Components
from speecheval.config.compose import load_config
from speecheval.results.identity import job_identity
from speecheval.results.run import Run
from tests.support.cli import ROOT

RELEASED = [Run.open(each) for each in sorted((ROOT / "tests/released/schema-1/runs").iterdir())]
OK = [run for run in RELEASED if run.ok]


@pytest.mark.parametrize("run", OK, ids=lambda run: run.id)
def test_a_released_run_is_the_job_that_its_words_name_today(run):
    words = [*run.row["overrides"].split(), "padding.overflow=chunk"]  # Its release's default.
    today = Components.of(load_config("evaluate", Arguments(words))).config
    assert today.keys() > run.record["config"].keys()
    assert job_identity({**run.record, "config": today}) == job_identity(run.record)


@pytest.mark.parametrize(
    ("place", "key", "value", "same"),
    [
        ("config", "a_later_key", None, True),
        ("config", "resume", True, True),
        ("config", "warmup", 9, False),
        ("config", "shards", 2, False),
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
    assert (job_identity(changed) == job_identity(OK[0].record)) is same


def test_a_released_gpu_run_does_not_stand_in_for_one_with_warm_shapes():
    released = copy.deepcopy(OK[0].record)
    released["row"]["device"] = "cuda:0"
    words = [*OK[0].row["overrides"].split(), "padding.overflow=chunk"]
    today = Components.of(load_config("evaluate", Arguments(words)))
    assert job_identity({**released, "config": today.config}) != job_identity(released)


def test_a_function_is_another_job_beside_other_gpus():
    def identity(gpu):
        record = copy.deepcopy(OK[0].record)
        record["row"]["runtime"], record["machine"]["gpus"] = "function", [gpu]
        return job_identity(record)

    assert identity("A100") == identity("A100") != identity("H100")
