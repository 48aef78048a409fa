"""A name or a selector means the newest attempt, and fails if that attempt cannot be used."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import speecheval
from speecheval.compare.sources import candidates_on_test_set
from speecheval.errors import SpeechevalError
from speecheval.execution.attempts import attempting
from speecheval.features.config import FeatureChoice
from speecheval.loaders.hf.whisper import WhisperModel
from speecheval.report.by_set import BySet
from speecheval.results.settings import varying
from tests.support.cli import read_rows, spawn
from tests.support.jobs import NOTHING_MEASURED, job_of
from tests.support.project import data, model, set_errors, write_test_set
from tests.support.runs import STORE, make_cell, study_of

NEW = [*model("new"), *data("dev")]
NAMES = [[], ["candidate=runtime:function"], ["candidate=model.weights:new.weights"]]


@pytest.fixture
def gate(cli, monkeypatch):
    """Store a baseline, and return a function that runs `compare` against it."""
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda study: [])
    write_test_set("dev")
    set_errors("base", 0)
    set_errors("new", 22)
    baseline = speecheval.evaluate([*model("base"), *data("dev")]).run_id
    return lambda *more: cli("compare", f"baseline={baseline}", "margin=50%", *more)


@pytest.fixture
def older(gate):
    """The id of a candidate with a WER of 11%, which passes."""
    run_id = speecheval.evaluate(NEW).run_id
    assert gate().status == 0
    return run_id


def assert_refused(cli, gate, older, reason):
    for name in NAMES:
        done = gate(*name)
        assert (done.status > 0, reason in done.err, older in done.out) == (True, True, False)
    assert reason in cli("score", "run=model.weights:new.weights").err
    assert reason in cli("report").out
    assert older not in Path("outputs/report/table.csv").read_text()
    assert gate(f"candidate={older}").status == 0


def test_a_worse_run_that_skipped_a_file_is_not_passed_from_the_older_run(gate, older):
    set_errors("new", 178)
    write_test_set("dev", unreadable=1)
    assert speecheval.evaluate([*NEW, "data.on_error=skip"]).wer == 0.89
    for name in NAMES:
        done = gate(*name)
        assert (done.status > 0, done.out, "different data" in done.err) == (True, "", True)


def test_a_first_run_that_skipped_a_file_fails_the_gate_of_all_candidates(gate):
    write_test_set("dev", unreadable=1)
    speecheval.evaluate([*NEW, "data.on_error=skip"])
    write_test_set("dev")
    speecheval.evaluate([*NEW, "label=other"])
    done = gate()
    assert (done.status, "cannot be compared" in done.err) == (1, True)


def test_a_function_whose_process_dies_has_no_result(cli, gate, older):
    assert spawn(*NEW, env={"FATE": "exits running"}).status == 9
    assert_refused(cli, gate, older, "was interrupted")
    assert "Resuming after 2 batches" in cli(*NEW, "resume=true").err
    assert gate().status == 0
    assert list(Path("outputs/journals").iterdir()) == []


@pytest.mark.parametrize("fate", ["stopped loading", "stopped running"])
def test_ctrl_c_leaves_no_result(cli, gate, older, monkeypatch, fate):
    monkeypatch.setenv("FATE", fate)
    assert cli(*NEW, "threads=1").status == 130
    assert_refused(cli, gate, older, "was interrupted")


def test_a_run_that_is_killed_while_torch_is_imported_has_no_result(cli, gate, older):
    prelude = "import os, speecheval.execution.stored as s; s.evaluate = lambda job: os._exit(9)"
    assert spawn(*NEW, prelude=prelude).status == 9
    assert_refused(cli, gate, older, "has not started")
    assert f"Already done as {older}" in cli(*NEW, "resume=true").err
    assert gate().status == 0


def test_a_killed_function_with_other_arguments_is_still_a_function(cli, gate, older, monkeypatch):
    monkeypatch.setenv("FATE", "stopped loading")
    cli(*NEW, "+model.note=second")
    assert gate("candidate=runtime:function").status == gate().status == 1


def test_a_run_in_progress_has_no_result_yet(cli, gate, older):
    with attempting(job_of(*NEW)):
        assert_refused(cli, gate, older, "is still running")


@pytest.mark.parametrize("name", ["run.json", "utterances.jsonl"])
def test_a_damaged_run_does_not_bring_back_the_older_one(cli, gate, older, name):
    (speecheval.evaluate(NEW).folder / name).write_text("{")
    assert_refused(cli, gate, older, "damaged")


def test_the_jobs_that_a_killed_suite_or_sweep_never_reached_have_no_result(
    cli, gate, older, monkeypatch
):
    write_test_set("test")
    sets = (
        f"{name}: {{layout: manifest, path: {name}/manifest.jsonl}}" for name in ("test", "dev")
    )
    Path("suite.yaml").write_text("\n".join(sets))
    suite = [*model("new"), "suite=./suite.yaml"]
    assert cli(*suite).status == gate().status == 0
    with monkeypatch.context() as patch:
        patch.setenv("FATE", "stopped running")
        assert cli(*suite).status == 130
    assert "has not started" in gate().err
    (missing,) = json.loads(gate("format=json").out)
    assert (missing["passed"], "has not started" in missing["reason"]) == (False, True)
    assert cli(*suite, "resume=true").status == gate().status == 0

    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("speecheval.execution.sweep.launch", stop)
    assert cli("-m", *NEW, "batch_size=2,1").status == 130
    done = gate()
    assert (done.status, done.err.count("has not started")) == (1, 1)


def test_a_set_that_the_baselines_first_suite_never_reached_stays_in_the_gate(
    cli, gate, monkeypatch
):
    write_test_set("test")
    sets = (
        f"{name}: {{layout: manifest, path: {name}/manifest.jsonl}}" for name in ("dev", "test")
    )
    Path("suite.yaml").write_text("\n".join(sets))
    main = [*model("base"), "label=main"]
    with monkeypatch.context() as patch:
        patch.setenv("FATE", "stopped running")
        assert cli(*main, "suite=./suite.yaml").status == 130
    assert cli(*main, *data("dev"), "resume=true").status == 0
    assert cli(*model("new"), "label=pr", "suite=./suite.yaml").status == 0
    arguments = "compare", "baseline=main", "candidate=pr", "margin=50%"
    done = cli(*arguments)
    assert (done.status, "has not started" in done.err) == (1, True)
    assert cli(*main, "suite=./suite.yaml", "resume=true").status == cli(*arguments).status == 0
    assert list(Path("outputs/journals").iterdir()) == []


def test_new_weights_on_one_test_set_outdate_the_results_on_the_others(cli, gate, older):
    write_test_set("test")
    set_errors("new", 178)
    speecheval.evaluate([*model("new"), *data("test")])
    done = gate("candidate=model.weights:new.weights")
    assert (done.status, "Its model has changed since" in done.err) == (1, True)


def test_new_weights_in_one_language_outdate_the_results_in_the_others(gate):
    def run_in(language):
        write_test_set(language)
        return speecheval.evaluate([*model("new"), *data(language), f"+model.language={language}"])

    run_in("en"), run_in("de")
    assert [each.replaced_by for each in speecheval.load_results()] == [None] * 3
    set_errors("new", 178)
    newer = run_in("en").run_id
    assert [each.replaced_by for each in speecheval.load_results()] == [None, newer, newer, None]
    run_in("de")
    assert [each.replaced_by for each in speecheval.load_results()][3:] == [None, None]


def test_whispers_languages_share_the_hash_of_its_files(tiny_whisper):
    models = [
        WhisperModel(str(tiny_whisper), language=each).load(FeatureChoice())
        for each in ("en", "de")
    ]
    assert len({each.digest for each in models}) == 2
    assert models[0].files_digest and models[0].files_digest == models[1].files_digest


def test_a_label_that_moved_to_another_model_does_not_mean_the_earlier_one(cli, gate, monkeypatch):
    speecheval.evaluate([*NEW, "label=next"])
    set_errors("other", 1)
    monkeypatch.setenv("FATE", "stopped running")
    cli(*model("other"), *data("dev"), "label=next")
    assert gate("candidate=next").status == 1
    cli("report")
    assert len(read_rows("outputs/report/table.csv")) == 1


def test_a_reused_label_means_the_model_that_it_was_last_given_to(cli, gate):
    def candidates():
        return [each["candidate"] for each in json.loads(gate("candidate=pr", "format=json").out)]

    set_errors("bad", 178)
    speecheval.evaluate([*model("bad"), *data("dev"), "label=pr"])
    good = speecheval.evaluate([*NEW, "label=pr"]).run_id
    done = gate("candidate=pr")
    assert (done.status, "are left out" in done.err, candidates()) == (0, True, [good])
    assert STORE.find("pr").id == good

    assert cli(*model("gone"), *data("dev"), "label=pr").status == 2
    done = gate("candidate=pr")
    assert (done.status, "gone.weights" in done.err) == (1, True)

    again = speecheval.evaluate([*model("bad"), *data("dev"), "label=pr", "resume=true"]).run_id
    assert candidates() == [again]
    cli("report")
    assert len(read_rows("outputs/report/table.csv")) == 3


def test_a_reused_label_does_not_mean_the_earlier_model_on_a_set_that_the_new_one_lacks(gate):
    write_test_set("test")
    set_errors("bad", 178)
    speecheval.evaluate([*NEW, "label=pr"])
    speecheval.evaluate([*model("bad"), *data("test"), "label=pr"])
    done = gate("candidate=pr")
    assert (done.status > 0, done.out) == (True, "")


def save_labelled(path, *overrides, started_alone=True, status="ok"):
    job = replace(
        job_of("label=all", f"model.path={path}", *overrides), started_alone=started_alone
    )
    return job.save(job.record(status, NOTHING_MEASURED | {"model_hash": path}), {})


def test_a_failed_model_of_a_sweep_hides_no_other_model_with_its_label():
    good = save_labelled("a", started_alone=False)
    failure = save_labelled("b", started_alone=False, status="failed")
    assert STORE.find_with_failures("all") == ([good], [failure])
    retried = save_labelled("b", status="failed")
    assert STORE.history().newest() == [good, retried]


@pytest.mark.parametrize("started_alone", [False, True])
def test_two_models_under_one_label_can_be_compared_either_way(started_alone):
    runs = [save_labelled(path, started_alone=started_alone) for path in ("a", "b")]
    for baseline, candidate in (runs, reversed(runs)):
        found = candidates_on_test_set(
            STORE.history(), baseline, None, rescored=False, new_references=False
        )
        assert found == ([candidate], [])


def test_a_label_that_moved_to_a_model_on_another_set_fails_the_gate_of_all_candidates(gate):
    write_test_set("test")
    set_errors("bad", 178)
    speecheval.evaluate([*NEW, "label=pr"])
    newer = speecheval.evaluate([*model("bad"), *data("test"), "label=pr"]).run_id
    done = gate()
    assert (done.status, f"as {newer} shows" in done.err) == (1, True)


def test_a_damaged_attempt_without_a_row_outdates_earlier_runs_for_every_reader(cli, gate, older):
    damaged = "r29990101-000000-abcdef"
    STORE.folder(damaged).mkdir()
    (STORE.folder(damaged) / "run.json").write_text("{")
    assert speecheval.load_results()[older].replaced_by == damaged
    assert {row["replaced_by"] for row in json.loads(cli("runs", "format=json").out)} == {damaged}
    again = speecheval.evaluate([*NEW, "resume=true"]).run_id
    assert again != older
    STORE.delete([damaged])
    assert speecheval.evaluate([*NEW, "resume=true"]).run_id == again


def test_the_models_of_a_sweep_and_runs_with_other_tags_share_a_label():
    runs = [save_labelled(path, started_alone=False) for path in ("a", "b")]
    runs += [save_labelled(f"step-{step}", f"tags.step={step}") for step in (1, 2)]
    runs.append(save_labelled("c"))
    assert STORE.find_all("all") == runs


def test_ref_makes_runs_from_before_and_after_a_correction_comparable(cli, gate, older):
    write_test_set("dev", text="oops " + "word " * 199)
    speecheval.evaluate(NEW)
    assert "their references differ. Give ref=" in gate().err
    done = gate("ref=dev/manifest.jsonl", "format=json")
    (found,) = json.loads(done.out)
    assert (done.status, found["baseline_wer"], found["candidate_wer"]) == (0, 0.005, 0.105)
    assert "scored again against dev/manifest.jsonl" in found["baseline_caveats"]
    cli("report", "ref=dev/manifest.jsonl")
    assert [row["test_set"] for row in read_rows("outputs/report/table.csv")] == ["dev", "dev"]


def test_a_candidate_with_other_references_fails_on_a_set_that_ref_does_not_cover(cli, gate):
    write_test_set("test")
    for name in ("dev", "test"):
        speecheval.evaluate([*model("base"), *data(name), "label=main"])
        speecheval.evaluate([*NEW[:-3], *data(name), "label=one"])
    write_test_set("dev", text="oops " * 200)
    speecheval.evaluate([*NEW, "label=two"])
    done = cli("compare", "baseline=main", "margin=50%", "ref=test/manifest.jsonl")
    assert (done.status, "their references differ" in done.out) == (1, True)


def test_new_weights_replace_the_old_which_a_hash_still_names(cli, gate, older):
    set_errors("new", 2)
    newer = speecheval.evaluate(NEW).run_id
    assert [each["candidate"] for each in json.loads(gate("format=json").out)] == [newer]
    assert STORE.find(f"model_hash:{STORE.get(older).row['model_hash']}").id == older
    assert cli("runs").out.splitlines()[2].split()[:3] == [older, "ok", newer]
    replaced_by = speecheval.load_results().to_pandas()["replaced_by"]
    assert replaced_by.fillna("").tolist() == ["", newer, ""]


def test_one_command_in_two_folders_names_two_models(gate, older, monkeypatch):
    shutil.copytree("dev", "second/dev")
    monkeypatch.chdir("second")
    set_errors("new", 2)
    speecheval.evaluate([*NEW, "output.dir=../outputs"])
    assert [each.replaced_by for each in speecheval.load_results("../outputs")] == [None] * 3


def save(*overrides, cpu="one", **columns):
    job = job_of(*overrides)
    record = job.record("ok", NOTHING_MEASURED | {"model_hash": "w1"} | columns)
    return job.save(record | {"machine": record["machine"] | {"cpu": cpu, "host": cpu}}, {})


def test_results_from_two_machines_are_both_current_until_the_weights_change():
    runs = [save(cpu="one"), save(cpu="two"), save(cpu="two", runtime_version="2")]
    assert STORE.find_all("torch") == runs
    newer = save(cpu="three", model_hash="w2")
    assert STORE.find_all("torch") == [newer]


def test_a_refusal_on_another_machine_does_not_undo_a_failure():
    save()
    job_of().save_failure("failed", "No good.")
    job_of().save_failure("unsupported", "No GPU.")
    with pytest.raises(SpeechevalError, match="cannot be used"):
        STORE.find("torch")


def test_a_failure_fits_a_selector_on_a_setting_that_it_never_resolved():
    save(precision="fp32", device="cpu")
    job_of("batch_size=2").save_failure("failed", "No good.")
    for selector in ("precision:fp32", "device:cpu", "torch fp32"):
        with pytest.raises(SpeechevalError, match="No good"):
            STORE.find(selector)


def test_a_selector_that_only_the_older_run_fits_does_not_give_it():
    save("device=auto", device="cpu")
    save(device="cpu")
    with pytest.raises(SpeechevalError, match="was run again"):
        STORE.find("device:auto")


def test_a_switch_that_an_earlier_release_lacked_is_no_difference_while_it_is_off():
    old = make_cell("a", "dev")
    off, on = (make_cell("a", "dev", config={"later": value}) for value in (False, True))
    assert (varying([old, off]), varying([old, off, on])) == ([], ["later"])


def test_a_run_that_skipped_most_rows_neither_takes_the_column_nor_hides_its_size():
    whole = [make_cell("a", name, size=60) for name in ("dev", "test")]
    part = make_cell("b", "dev", size=6, skipped=54)
    part.record["row"]["data_hash"] = "part of dev"
    by_set = BySet(study_of([*whole, part]))
    assert [entry.run for entry in by_set.systems["a"].values()] == whole
    assert by_set.table().headings[1:3] == ["dev", "test"]
    assert "(6 utterances scored, 54 rows skipped)" in " ".join(by_set.table().footnotes)
    alone = BySet(study_of([whole[1], part])).table()
    assert "dev: 6 utterances scored, 54 rows skipped." in alone.footnotes
