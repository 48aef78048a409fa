"""A run that failed takes the place of the earlier runs of its request."""

import json
import shutil
from pathlib import Path

import pytest

import speecheval


@pytest.fixture
def broken(cli, tiny, tiny_parakeet, monkeypatch):
    """Run a baseline and a candidate, and return the words that run the candidate again."""
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda study: [])
    shutil.copytree(tiny_parakeet, "weights")
    words = [*tiny, "warmup=0", "model.path=weights", "label=new"]
    assert (cli(*tiny, "warmup=0", "label=old").status, cli(*words).status) == (0, 0)
    assert cli("compare", "baseline=old", "margin=1").status == 0
    return words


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
    assert (done.status, [each["passed"] for each in json.loads(done.out)]) == (1, [True])
    assert "has no result, and does not pass" in done.err
