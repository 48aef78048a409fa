"""A report never overwrites or removes a file that no report wrote."""

import shutil
from pathlib import Path

import pytest

from tests.support.cli import ROOT
from tests.support.corpora import write_text
from tests.support.runs import save_run


@pytest.fixture(autouse=True)
def _a_run(no_plots):
    save_run(speakers=["ann", "bob"] * 20)


@pytest.mark.parametrize("name", ["keywords.csv", "keywords_missed.csv", "table.md"])
def test_the_list_of_keywords_is_not_overwritten(cli, name):
    write_text(path := Path("outputs/report", name), "one")
    Path("link.txt").symlink_to(path)
    for given in (path, "link.txt"):
        cli("report", f"keywords={given}").refused("would overwrite the input")
    assert path.read_text() == "one\n"


def test_results_csv_is_not_overwritten(cli):
    cli("report", "output.csv=outputs/report/table.csv").refused("a file that the report writes")


def test_bench_csv_is_not_taken_for_results_csv(cli):
    source = ROOT / "tests/released/schema-2/bench.csv"
    path = Path(shutil.copy(source, "outputs"))
    cli("runs", f"delete={save_run().id}", f"output.csv={path}").refused("bench_id")
    assert cli("report", f"output.csv={path}").status == 0
    assert path.read_bytes() == source.read_bytes()


@pytest.mark.parametrize("has_list", [True, False], ids=["today", "earlier release"])
def test_only_an_earlier_reports_files_are_removed(cli, has_list):
    assert cli("report", "by=speaker").status == 0
    write_text(mine := Path("outputs/report/keywords.csv"), "mine")
    if not has_list:
        Path("outputs/report/.written").unlink()
    assert cli("report").status == 0
    assert not Path("outputs/report/breakdown.md").exists()
    write_text("terms.txt", "one\n")
    cli("report", "keywords=terms.txt").refused("keywords.csv, which no report wrote")
    assert mine.read_text() == "mine\n"
