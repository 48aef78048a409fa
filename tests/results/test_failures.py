"""A run that failed takes the place of the earlier runs of its request."""

import json
import shutil
from pathlib import Path

import pytest

import speecheval
from tests.support.cli import spawn
from tests.support.data import write_corpus
from tests.support.jobs import NOTHING_MEASURED, job_of
from tests.support.runs import STORE


@pytest.fixture
def tiny(tiny):
    """With references long enough for two like runs to be within a wide margin."""
    manifest = write_corpus(Path("corpus"), (0.5, 0.7, 0.9))
    manifest.write_text(manifest.read_text().replace('"text": "', '"text": "' + "word " * 50))
    return [*tiny, f"data.path={manifest}"]


@pytest.fixture
def broken(cli, tiny, tiny_parakeet, monkeypatch):
    """Run a baseline and a candidate, and return the overrides that run the candidate again."""
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda study: [])
    shutil.copytree(tiny_parakeet, "weights")
    overrides = [*tiny, "warmup=0", "model.path=weights", "label=new"]
    assert (cli(*tiny, "warmup=0", "label=old").status, cli(*overrides).status) == (0, 0)
    assert cli("compare", "baseline=old", "margin=1").status == 0
    return overrides


def fill_with_nan():
    from safetensors.torch import load_file, save_file

    weights = load_file("weights/model.safetensors")
    save_file({k: v * float("nan") if "head" in k else v for k, v in weights.items()}, "nan")
    shutil.move("nan", "weights/model.safetensors")


def truncate():
    file = Path("weights/model.safetensors")
    file.write_bytes(file.read_bytes()[:1000])


@pytest.mark.parametrize("damage", [fill_with_nan, truncate])
def test_a_candidate_that_failed_is_not_passed_from_its_older_run(
    cli, broken, damage, tiny_parakeet
):
    damage()
    assert cli(*broken).status != 0
    _, older, failure = (each.run_id for each in speecheval.load_results())
    for name in ([], ["candidate=new"], ["candidate=model.path:weights,precision:fp32"]):
        done = cli("compare", "baseline=old", "margin=1", *name)
        assert (done.status, done.out, failure in done.err) == (1, "", True)
    assert cli("compare", "baseline=old", f"candidate={older}", "margin=1").status == 0
    assert f"No result: {failure}" in cli("report").out
    assert failure in Path("outputs/report/index.html").read_text()
    assert older not in Path("outputs/report/table.csv").read_text()
    shutil.copy(tiny_parakeet / "model.safetensors", "weights")
    assert (
        cli(*broken, "resume=true").status == cli("compare", "baseline=old", "margin=1").status == 0
    )
    assert "No result" not in cli("report").out


def test_one_failed_candidate_fails_the_comparison_of_all(cli, broken, tiny):
    fill_with_nan()
    cli(*broken)
    cli(*tiny, "warmup=0", "label=other")
    done = cli("compare", "baseline=old", "margin=1", "format=json")
    assert (done.status, [each["passed"] for each in json.loads(done.out)]) == (1, [True, False])
    assert "has no result, and does not pass" in done.err


def test_a_run_that_was_killed_before_its_first_batch_counts_as_failed(cli, broken):
    prelude = "import os, speecheval.execution.run as run; run.load_corpus = lambda *_: os._exit(9)"
    assert spawn(*broken, prelude=prelude).status == 9
    done = cli("compare", "baseline=old", "candidate=new", "margin=1")
    assert (done.status, "killed before" in done.err) == (1, True)
    assert "killed before" in cli("report").out
    assert "interrupted" in cli("runs").out
    assert "Already done" in cli(*broken, "resume=true").err
    assert cli("compare", "baseline=old", "candidate=new", "margin=1").status == 0
    assert list(Path("outputs/journals").iterdir()) == []


def test_weights_that_are_missing_under_the_same_label_do_not_pass_either(cli, broken):
    cli(*broken, "model.path=./gone").refused("gone")
    for name in ([], ["candidate=new"]):
        assert cli("compare", "baseline=old", "margin=1", *name).status == 1


def test_a_failure_on_other_data_or_a_refusal_elsewhere_outdates_nothing():
    job = job_of("runtime=torch")
    record = job.record("ok", NOTHING_MEASURED)
    record["machine"] = record["machine"] | {"host": "a GPU node"}
    run = job.save(record, {})
    job.renewed().save_failure("unsupported", "No GPU.")
    job.with_settings({"data.limit": 1}).renewed().save_failure("failed", "No such file.")
    assert STORE.find("runtime:torch").id == run.id
    failure = job.renewed().save_failure("failed", "No good.")
    assert STORE.history().replaced_by(run) == failure.id


def test_a_corrected_typo_leaves_no_note_in_the_report(cli, broken):
    assert cli(*broken, "model.path=./wieghts").status != 0
    assert "wieghts" in cli("report").out
    assert cli(*broken).status == 0
    assert "No result" not in cli("report").out
