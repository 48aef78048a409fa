"""Results under different perturbations are never pooled, and never compared as systems."""

import pytest

from speecheval.errors import RequestError
from speecheval.report.averages import has_average
from speecheval.report.by_set import BySet
from speecheval.report.methods import methods
from speecheval.report.table import build_table
from tests.support.perturbed_runs import noisy_cell
from tests.support.runs import make_cell, study_of


def test_one_test_set_under_several_perturbations_has_no_average():
    runs = [noisy_cell(m, "a", snr, wrong) for m, wrong in (("m", 20), ("n", 40)) for snr in (9, 0)]
    runs += [make_cell("m", "a", 1, rtfx=50), make_cell("n", "a", 2, rtfx=70)]
    study = study_of(runs)
    table = BySet(study).table()
    assert table.headings == ["name", "clean", "white at 9 dB", "white at 0 dB", "RTFx"]
    assert [[cell.text.rstrip("*") for cell in row.cells] for row in table.rows] == [
        ["m", "0.10", "2.00", "2.00", "50.0"],
        ["n", "0.20", "4.00", "4.00", "70.0"],
    ]
    assert [each.error_diff for each in study.comparisons] == pytest.approx([0.001, 0.02, 0.02])
    assert "average" not in BySet(study).csv() + " ".join([*table.notes, *table.footnotes])
    assert not has_average(study)
    assert methods(study).count("100 utterances") == 1
    with pytest.raises(RequestError, match="not averaged"):
        BySet(study, ["average"]).table()


def test_test_sets_are_averaged_within_each_perturbation():
    runs = [make_cell("m", "a", 10), make_cell("m", "b", 30)]
    runs += [noisy_cell("m", "a", 5, 50), noisy_cell("m", "b", 5, 90), noisy_cell("m", "a", 0, 99)]
    by_set = BySet(study_of(runs))
    averages = {column: by_set.rate("m", column).value for column in by_set.averages}
    assert averages == pytest.approx({"average": 0.02, "average + white at 5 dB": 0.07})


def test_a_changed_noise_file_is_another_perturbation():
    runs = [noisy_cell("m", "a", 5, perturbation_hash=digest) for digest in ("old", "new")]
    titles = {group.title for group in study_of(runs).groups}
    assert titles == {"a + white at 5 dB", "a + white at 5 dB (2)"}


def test_a_table_of_only_perturbed_runs_says_so():
    table = build_table(study_of([noisy_cell("m", "a", 5), noisy_cell("n", "a", 5)]))
    assert "The audio was perturbed: white at 5 dB." in table.footnotes
