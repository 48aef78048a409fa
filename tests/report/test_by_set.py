from pathlib import Path

import numpy as np
import pytest

from speecheval.compare.grid import build_grid
from speecheval.compare.significance import holm
from speecheval.report.averages import plain_average
from speecheval.report.by_set import BySet
from speecheval.report.methods import methods
from speecheval.report.study import Rate
from speecheval.results.selectors import select_runs
from tests.support.cli import read_rows
from tests.support.runs import make_cell, make_run, save_cell, save_failure, study_of

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def runs():
    return [
        save_cell("base", "a", 80, rtfx=10),
        save_cell("base", "b", 20, size=200, rtfx=40),
        save_cell("good", "a", 10, rtfx=30),
        save_cell("good", "b", 22, size=200, rtfx=30),
        save_cell("part", "a", 78, rtfx=99),
    ]


def test_the_table(runs):
    table = BySet(study_of(runs)).table()
    assert table.headings == ["name", "a", "b", "average", "RTFx"]
    assert [[c.text.split()[0] for c in r.cells] for r in table.rows] == [
        ["base", "8.00", "1.00", "4.50", "20.1"],
        ["good", "1.00*", "1.10", "1.05*", "30.0"],
        ["part", "7.80", "–", "–", "–"],
    ]
    bold = [[c.bold for c in row.cells[1:]] for row in table.rows]
    assert bold == [[False, True, False, False], [True, False, True, True], [False] * 4]
    assert "Holm's correction for 4 comparisons" in table.footnotes[0]


@pytest.mark.usefixtures("runs")
def test_one_baseline_holds_for_every_set_and_columns_choose(cli):
    assert "Differs from good" in cli("report", "baseline=good").out
    rows = read_rows("outputs/report/table.csv")
    assert [row["name"] for row in rows if row["verdict"] == "baseline"] == ["good"] * 2
    rows = read_rows("outputs/report/by_set.csv")
    assert [(row["name"], row["b"]) for row in rows] == [
        ("good", "0.011"),
        ("base", "0.01"),
        ("part", ""),
    ]
    assert (float(rows[0]["average"]), rows[2]["average"]) == (pytest.approx(0.0105), "")
    assert "part did not run on b, so no difference is tested" in cli("report", "baseline=part").out
    assert [row["b_p_value"] for row in read_rows("outputs/report/by_set.csv")] == [""] * 3
    cli("report", "columns=precision,a,average")
    assert r"name & precision & a & average \\" in Path("outputs/report/by_set.tex").read_text()
    assert read_rows("outputs/report/by_set.csv")[2]["average"] == "0.078"
    cli("report", "columns=[name,cer,threads]")
    assert r"name & CER \% & threads \\" in Path("outputs/report/table.tex").read_text()
    cli("report", "columns=avarage").refused("Did you mean average")
    cli("report", "select=test_set:a")
    assert not list(Path("outputs/report").glob("by_set.*"))


def test_a_difference_that_passes_alone_is_not_marked_among_many():
    runs = [make_cell("base", name) for name in "ab"] + [make_cell("m", "a", 28)]
    assert BySet(study_of(runs)).p_values["m", "a"] < 0.05
    runs += [make_cell(f"same{number}", name) for number in range(8) for name in "ab"]
    assert BySet(study_of(runs)).p_values["m", "a"] > 0.05


def test_holms_correction():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03}) == pytest.approx(
        {"a": 0.06, "b": 0.03, "c": 0.06}
    )


def test_one_speakers_errors_count_once():
    def run(model, name, wrong):
        return make_cell(model, name, wrong, size=200, speakers=[f"s{n // 10}" for n in range(200)])

    runs = [run("base", "a", 0), run("base", "b", 0), run("m", "a", 10), run("m", "b", 100)]
    found = BySet(study_of(runs)).p_values
    assert found["m", "b"] < 0.05 < found["m", "a"]


def test_settings_that_a_model_implies_stay_out_of_its_name():
    runs = [make_cell("ctc", "a"), make_cell("tiny", "a", padding="fixed", padding_seconds=30)]
    runs += [make_cell("api", "a", runtime="function", precision=None, device=None, threads=None)]
    assert list(build_grid(runs).systems.values()) == ["ctc", "tiny", "api"]


def test_the_averages_interval_matches_a_bootstrap_over_every_set():
    random = np.random.default_rng(0)
    sets = [random.poisson(rate, size) for rate, size in ((0.5, 200), (4, 60), (1, 400))]
    drawn = [random.choice(each, (4000, len(each))).mean(1) / 20 for each in sets]
    found = plain_average([Rate(each.mean(), *np.percentile(each, [2.5, 97.5])) for each in drawn])
    assert found[1:] == pytest.approx(np.percentile(np.mean(drawn, 0), [2.5, 97.5]), abs=0.001)


def test_runs_on_different_sets_share_a_row_only_if_they_are_one_system():
    def spoken(language):
        return {"config": {"model": {"language": language}}}

    runs = [
        make_cell("m", "a", **spoken("en")),
        make_cell("m", "b", **spoken("de"), normalizer="none"),
        make_cell("m", "b", **spoken("de"), normalizer="none", batch_size=8),
        make_cell("n", "c"),
    ]
    names = list(build_grid(runs).systems.values())
    assert names == ["m, batch 1", "m, batch 1", "m, batch 8", "n, batch 1"]


def test_a_stray_run_in_no_language_does_not_split_a_multilingual_row():
    runs = [make_cell("m", c, language=c, config={"model": {"language": c}}) for c in ("de", "fr")]
    runs += [make_cell("m", "de", config={"model": {"language": None}})]
    assert list(build_grid(runs).systems.values()) == ["m", "m", "m, model.language=null"]


def test_models_in_memory_that_cannot_be_told_apart_share_no_row(caplog):
    runs = [
        make_run(["a"], ["a"], model_hash=None, data_hash=s, test_set=s, ids=[s]) for s in "abba"
    ]
    assert len(set(build_grid(runs).systems.values())) == 4
    assert "Give each a label" in caplog.text


@pytest.mark.usefixtures("runs")
def test_a_model_that_failed_everywhere_is_a_row_of_gaps(cli):
    config = {"data": {"test_set": "a"}}
    save_failure("unsupported", "No.", config, model="hf", model_path="org/broken")
    cli("report")
    last = read_rows("outputs/report/by_set.csv")[-1]
    assert (last["name"], last["a"], last["average"]) == ("broken", "", "")


def test_each_test_set_counts_once_and_another_corpus_is_no_part_of_it():
    def run(size, path, references=None, **columns):
        texts = ["a"] * size
        return make_run(texts, references or texts, test_set="cv/test", data_path=path, **columns)

    runs = [run(9, "de"), run(3, "de", data_limit=3), run(7, "fr", data_limit=7)]
    runs += [run(2, "fr", data_limit=2), run(1, "it", [None])]
    by_set = BySet(study_of(runs))
    assert [entry.run for entry in by_set.systems["m"].values()] == [runs[0], runs[2]]
    notes = " ".join(by_set.table().footnotes)
    assert "has a larger or newer run: cv/test, limit 3; cv/test, limit 2. Left out," in notes
    assert "Left out, because there are no references" in notes


def test_a_trial_on_part_of_a_named_set_is_not_averaged_in():
    def run(size, errors, **data):
        hyps = ["b"] * errors + ["a"] * (size - errors)
        return make_run(hyps, ["a"] * size, config={"data": {"name": "manifest", **data}})

    trial = run(4, 0, path="./a.jsonl", limit=4)
    runs = [run(10, 1, path="a.jsonl", test_set="a"), run(20, 6, path="b.jsonl", test_set="b")]
    by_set = BySet(study_of([trial, *runs]))
    assert [entry.run for entry in by_set.systems["m"].values()] == runs
    assert "has a larger or newer run: a.jsonl" in " ".join(by_set.table().footnotes)


def test_one_name_for_different_data_gives_two_columns():
    runs = [
        make_run(["a"] * n, ["a"] * n, test_set="dev", data_limit=limit)
        for n, limit in ((2, 2), (5, None))
    ]
    assert list(build_grid(runs).sets) == ["dev, limit 2", "dev"]


def test_names_are_short_and_select_their_runs():
    runs = [
        make_run(model="hf", model_path="/x/first/best"),
        make_run(model="hf", model_path="/x/second/best", runtime="onnx", batch_size=8),
        make_run(model="whisper", model_path="openai/whisper-tiny"),
        make_run(model="mine", model_path="w.pt"),
        make_run(model="hf", model_path="/x/third", label="ours"),
    ]
    names = list(build_grid(runs).systems.values())
    assert names == [
        "first/best torch, batch 1",
        "second/best onnx, batch 8",
        "whisper-tiny torch, batch 1",
        "mine torch, batch 1",
        "ours",
    ]
    assert [select_runs(runs, name) for name in names] == [[run] for run in runs]


def test_the_methods_are_true_for_each_set_and_say_nothing_twice():
    whisper = {"decoder": "transformers-greedy-fp32", "runtime": "onnx", "precision": "int8"}
    whisper["ran_elsewhere"] = "the decoder in PyTorch fp32"
    german = {"language": "de", "data_sample_size": 100, "data_seed": 7, "normalizer": "none"}
    runs = [
        make_cell("ctc", "a", chunked=2, overflow="vad", data_limit=100),
        make_cell("ctc", "b", **german),
        make_cell("ctc", "c"),
        make_cell("tiny", "a", chunked=1, overflow="long-form", data_limit=100, **whisper),
        make_cell("tiny", "b", config={"model": {"language": "de"}}, **german, **whisper),
    ]
    text = methods(study_of(runs), averages=True)
    for fact in (
        "org/ctc under PyTorch 1.0 in fp32, with greedy CTC",
        "org/tiny under ONNX Runtime 1.0 in int8 with the decoder in PyTorch fp32",
        "the first 100 rows of a",
        "drawn with seed 7, of b",
        "all of c",
        "the language is de",
        "tiny had the language set to de",
        "tiny had no language set",
        "for ctc, 2 were too long for one pass, and transcribed in segments cut at the pauses",
        "for tiny, 1 was too long for one pass, and transcribed window by window",
        "tags (for a and c) and without text normalisation (for b)",
        "WER is total",
        "unweighted mean",
    ):
        assert text.count(fact) == 1, (fact, text)
    assert len(sentences := text.split(". ")) == len(set(sentences))
