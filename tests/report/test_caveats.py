"""Every table and summary shows the caveats on a run's figures."""

import json
from pathlib import Path

import pytest

import speecheval
from speecheval.cli.summary import error_cells, outcome_table, summary
from speecheval.execution.sweep import SweepResult
from speecheval.report.methods import methods
from speecheval.report.plots import time_by_stage, wer_against_speed
from speecheval.results.caveats import MISSED_SPEECH, RAN_ELSEWHERE, ran_elsewhere
from tests.support.cli import read_rows
from tests.support.corpora import write_audio, write_text
from tests.support.runs import STORE, make_run, save_cell, save_released, save_run, study_of

DECODER = "the decoder in PyTorch fp32"
SPLIT = {"runtime": "onnx", "precision": "int8", "ran_elsewhere": DECODER}
# Released runs stored only the decoder's name.
RELEASED_SPLIT = {"runtime": "onnx", "precision": "int8", "decoder": "transformers-greedy-fp32"}
MISSED = {"missed_speech_s": 3.5, "fields": {"u2": {"missed_speech": [[1.0, 2.5], [7.0, 9.0]]}}}

pytestmark = pytest.mark.usefixtures("no_plots")


def report_file(name):
    return Path("outputs/report", name).read_text()


@pytest.mark.parametrize(
    ("columns", "parts"),
    [
        (SPLIT, DECODER),
        (SPLIT | {"float_precision": "bf16"}, f"{DECODER} and the other layers in bf16"),
        ({"precision": "int8", "networks": "encoder=int8 decoder=int8"}, None),
        ({"precision": "fp16", "networks": "encoder=fp16 joint=fp32"}, "the joint in fp32"),
        ({"precision": "int8", "float_precision": "bf16"}, "the other layers in bf16"),
    ],
)
def test_which_parts_ran_elsewhere(columns, parts):
    assert ran_elsewhere(columns) == parts
    assert ran_elsewhere(columns | {"ran_elsewhere": parts}) == parts


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({}, DECODER),
        ({"precision": "fp32"}, DECODER),
        ({"runtime": "torch", "precision": "bf16"}, DECODER),
        ({"runtime": "torch", "precision": "fp32"}, None),
        ({"decoder": "greedy-attention"}, None),
    ],
)
def test_where_a_released_runs_decoder_ran(changes, parts):
    run = save_released(**RELEASED_SPLIT | changes, networks=None)
    assert run.row["ran_elsewhere"] == parts


@pytest.mark.parametrize("schema", [1, 2])
def test_the_terminal_says_where_an_earlier_runs_decoder_ran(cli, schema):
    baseline = save_released(schema)
    split = save_released(schema, **RELEASED_SPLIT, label=None, networks=None)
    assert DECODER in summary(split, STORE)
    assert "elsewhere" not in summary(baseline, STORE)
    heading, cell = error_cells([split.row])
    sweep = outcome_table([SweepResult({}, split.row, False)], {heading: cell})
    for table in (sweep, cli("runs").out, cli("report").out):
        assert table.count(RAN_ELSEWHERE) > 1
        assert f"Under onnx int8, part of the model ran elsewhere: {DECODER}." in table
    assert DECODER in cli("compare", f"baseline={baseline.id}").out
    (found,) = json.loads(cli("compare", f"baseline={baseline.id}", "format=json").out)
    assert (found["baseline_ran_elsewhere"], found["candidate_ran_elsewhere"]) == (None, DECODER)
    assert [row["ran_elsewhere"] for row in read_rows()] == ["", DECODER]


@pytest.mark.parametrize("columns", ["null", "name,rtfx"])
def test_every_file_of_a_report_says_where_the_decoder_ran(cli, columns):
    for name in ("calls", "books"):
        save_cell("a", name, 2, size=4, speakers="sstt")
        save_cell("b", name, 3, size=4, speakers="sstt", **SPLIT)
    write_text("terms.txt", "one\n")
    assert cli("report", "by=speaker", "keywords=terms.txt", f"columns={columns}").status == 0
    for table in ("table", "by_set", "breakdown", "keywords"):
        assert DECODER in report_file(f"{table}.csv")
        markdown, latex = report_file(f"{table}.md"), report_file(f"{table}.tex")
        assert DECODER in markdown
        assert markdown.count(RAN_ELSEWHERE) > 1
        assert latex.count(r"$\|$") > 1
        assert "PyTorch" in latex.partition(r"\bottomrule")[2]
    assert report_file("index.html").count(f"ran elsewhere: {DECODER}") == 4
    assert f"in int8 with {DECODER}" in report_file("methods.md")


def test_a_plots_own_labels_say_where_the_decoder_ran():
    study = study_of([make_run(), make_run(**SPLIT)])
    legend = wer_against_speed(study).legends[0].get_texts()
    bars = time_by_stage(study).axes[0].get_yticklabels()
    for labels in (legend, bars):
        assert [DECODER in label.get_text() for label in labels[:2]] == [False, True]


def test_missed_speech_is_in_the_summary_the_tables_and_the_explorer(cli):
    save_run(missed_speech_s=0.0)
    run = save_run(**MISSED, runtime="onnx")
    assert cli("report").status == 0
    assert [row["missed_speech_s"] for row in read_rows("outputs/report/table.csv")] == [
        "0.0",
        "3.5",
    ]
    heading, _, quiet, missing = report_file("table.md").splitlines()[:4]
    assert "missed speech s" in heading
    assert MISSED_SPEECH not in quiet
    assert f"{MISSED_SPEECH} |" in missing
    assert '"missed":{"2":[[1.0,2.5],[7.0,9.0]]}' in report_file("index.html")
    assert f"{run.id}  onnx\n           the model gave no words for 3.5 s of speech" in (
        cli("compare", "baseline=runtime:torch").out
    )


@pytest.mark.slow
def test_the_explorer_finds_missed_speech_and_gives_its_times(cli, browser):
    from selenium.webdriver.support.ui import Select

    save_run(**MISSED)
    assert cli("report").status == 0
    browser.get(Path("outputs/report/index.html").absolute().as_uri())
    Select(browser.find_element("id", "kind")).select_by_visible_text("missed speech")
    (shown,) = browser.find_elements("css selector", ".utterance")
    assert shown.text.startswith("u2 ")
    assert "A gave no words for speech at 1.0\u20132.5 s, 7.0\u20139.0 s" in shown.text


def test_the_summary_gives_long_audio_and_number_errors():
    long = {"chunked": 2, "overflow": "vad", "segment_s": 0.25, "dropped_pause_s": 12.0}
    run = save_released(**long, missed_speech_s=3.5, number_error_share=0.4)
    printed = " ".join(summary(run, STORE).split())
    for part in ("2 split at pauses, 12.0 s of pauses", "3.5 s of speech", "segment 0.250", "40%"):
        assert part in printed
    assert "normalizer=whisper" in printed


def test_an_adapter_is_named_beside_its_base_model():
    run = save_released(config={"model": {"adapter": "org/lora"}})
    for text in (summary(run, STORE), methods(study_of([run]))):
        assert " with the adapter org/lora under " in text


def test_grouped_and_ungrouped_scores_are_told_apart_and_never_paired(cli):
    apart = save_cell("a", "calls", 2, size=4)
    grouped = save_run(
        test_set="calls", data_group_by="call", config={"data": {"test_set": "calls"}}
    )
    cli("compare", f"baseline={apart.id}", f"candidate={grouped.id}").refused("data.group_by=call")
    assert "0.00% by call" in cli("runs").out
    assert cli("report").status == 0
    titles = [row["test_set"] for row in read_rows("outputs/report/table.csv")]
    assert titles == ["calls", "calls grouped by call"]
    assert "joined by call and scored whole" in report_file("methods.md")


def test_a_warning_is_kept_with_its_run_and_shown_in_the_page(cli):
    audio = write_audio("a.wav", [300])
    data = [speecheval.Utterance("a", audio, "one"), speecheval.Utterance("b", audio, None)]
    result = speecheval.evaluate(model=lambda batch: ["one"] * len(batch), data=data)
    stored = json.loads((result.folder / "run.json").read_text())["warnings"]
    assert any("have no reference" in message for message in stored)
    assert cli("report").status == 0
    assert "have no reference" in report_file("index.html").partition("<h2>Warnings</h2>")[2]
