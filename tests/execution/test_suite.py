import shlex
from pathlib import Path

import pytest

import speecheval
from speecheval.config.arguments import Arguments
from speecheval.config.job import build_job
from speecheval.config.suite import expand_suite
from speecheval.evaluation import evaluator
from tests.support.cli import read_rows
from tests.support.corpora import write_audio, write_text

MODEL = ["model=function", "model._target_=tests.support.functions.Counted"]
SUITE = ["suite=sets/all.yaml", "warmup=0"]


@pytest.fixture(autouse=True)
def _sets():
    for number, name in enumerate("abc", 1):
        write_audio(f"sets/{name}.wav", seconds=number)
    write_text("sets/a.csv", "id,audio,said", "1,a.wav,Samples!", "2,a.wav,Samples!")
    write_text("sets/b.stm", "b 1 s 0 2 SAMPLES")
    write_text("sets/c.jsonl", {"audio": "c.wav", "text": "Simples"})
    write_text(
        "sets/all.yaml",
        "2019: {layout: manifest, path: a.csv, columns: {text: said}, language: no}",
        "calls, long: {layout: stm, path: b.stm, normalizer: none}",
        "tr:\n  layout: manifest\n  path: c.jsonl\n  language: tr\n  metric: cer",
    )


def columns(*names):
    return [tuple(row[name] for name in names) for row in read_rows()]


def loads():
    return len(Path("log").read_text().split())


def test_each_set_is_a_row_with_its_own_settings_and_the_model_loads_once(cli):
    done = cli(*MODEL, *SUITE)
    assert (done.status, loads()) == (0, 1), done.err
    assert columns("test_set", "data", "language", "normalizer", "metric", "wer") == [
        ("2019", "manifest", "no", "basic@3", "wer", "0.0"),
        ("calls, long", "stm", "", "none", "wer", "1.0"),
        ("tr", "manifest", "tr", "basic@3:tr", "cer", "1.0"),
    ]
    assert "CER 14.29%" in done.out


def test_a_rows_overrides_run_its_set_alone_and_resume_skips_it(cli):
    cli(*MODEL, *SUITE)
    first = speecheval.load_results()[0]
    cli("runs", f"delete={speecheval.load_results()[1].run_id}")
    assert cli(*MODEL, *SUITE, "resume=true").out.count("ok, earlier") == 2
    assert len(read_rows()) == 3
    words = shlex.split(first.row["overrides"])
    assert f"Already done as {first.run_id}" in cli(*words, "resume=true").err


def test_the_same_data_under_two_names_is_two_rows_and_two_columns(cli):
    write_text(
        "two.yaml", "x: &x {layout: stm, path: sets/b.stm}", "y: {<<: *x, metric: cer}", "z: *x"
    )
    cli(*MODEL, "suite=two.yaml", "resume=true")
    assert "share their data" in cli("report").out
    assert list(read_rows("outputs/report/by_set.csv")[0])[:5] == ["name", *"xyz", "average"]


def test_a_set_that_fails_leaves_the_others_and_a_gap_in_the_table(cli):
    Path("sets/b.wav").write_bytes(b"")
    done = cli(*MODEL, *SUITE)
    assert (done.status, loads()) == (1, 1)
    assert dict(columns("test_set", "status")) == {
        "2019": "ok",
        "calls, long": "failed",
        "tr": "ok",
    }
    cli("report")
    (row,) = read_rows("outputs/report/by_set.csv")
    assert (row["2019"], row["calls, long"], row["average"]) == ("0.0", "", "")


def test_earlier_plain_runs_and_trials_stay_out_of_the_table(cli):
    cli(*MODEL, "warmup=0", "data=stm", "data.path=sets/b.stm", "normalizer=none")
    cli(*MODEL, *SUITE, "data.limit=1")
    cli(*MODEL, *SUITE)
    assert "run of the same set: 2019, limit 1" in cli("report").out
    (row,) = read_rows("outputs/report/by_set.csv")
    assert (row["2019"], float(row["average"])) == ("0.0", pytest.approx((1 + 1 / 7) / 3))
    assert read_rows()[0]["run_id"] not in Path("outputs/report/table.csv").read_text()


@pytest.mark.slow
def test_a_sweep_loads_once_for_each_job_and_goes_on_after_a_crash(cli):
    done = cli("-m", *MODEL, *SUITE, "+model.fatal=1,32000")
    assert (done.status, loads()) == (1, 3)
    assert [status for (status,) in columns("status")] == ["ok"] * 4 + ["failed", "ok"]
    assert [name for (name,) in columns("test_set")] == ["2019", "calls, long", "tr"] * 2


@pytest.mark.slow
def test_shards(cli):
    write_text("sets/two.yaml", *Path("sets/all.yaml").read_text().splitlines()[:2])
    assert cli(*MODEL, "suite=sets/two.yaml", "shards=2").status == 0
    assert columns("shards", "wer") == [("2", "0.0"), ("2", "1.0")]


def test_whisper_changes_language_without_loading_again(cli, tiny_whisper, monkeypatch):
    opened, load = [], evaluator.load_recognizer
    monkeypatch.setattr(evaluator, "load_recognizer", lambda *a: opened.append(a) or load(*a))
    write_text(
        "two.yaml",
        *(f"{c}: {{layout: stm, path: sets/b.stm, language: {c}}}" for c in ("en", "de-AT")),
    )
    model = ["model=whisper", f"model.path={tiny_whisper}", "warmup=0", "threads=1"]
    assert cli(*model, "suite=two.yaml").status == 0
    assert len(opened) == 1
    english, german = speecheval.load_results()
    alone = speecheval.evaluate(
        [*model, "model.language=de", "data=stm", "data.path=sets/b.stm"], store=False
    )
    assert english.transcripts != german.transcripts == alone.transcripts
    assert german.row["model_hash"] == alone.row["model_hash"]
    cli("report")
    assert len(read_rows("outputs/report/by_set.csv")) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no test sets"),
        ("- {layout: stm}", "names no test sets"),
        ("a: sets/a.csv", "no layout"),
        (
            "a: {layout: sample}\na: {layout: sample}",
            "bad.yaml:2: this is not valid YAML: a is there twice",
        ),
        ("a:\n\tlayout: sample", "bad.yaml:2"),
        ("a: {layout: sample}\nb: {layout: smt}", "test set b: data=smt is unknown"),
        ("a: {layout: sample}\nb: {layout: stm, path: lost.stm}", "lost.stm does not exist"),
        ("a: {layout: librispeech, spilt: dev-clean}", "Did you mean data.split"),
        ("a: {layout: sample, metric: per}", "metric=per is unknown"),
        ("a: {layout: sample, language: German}", "language's code"),
        ("a: {layout: sample, limit: [1, 2]}", "one value"),
        ("average: {layout: sample}", "Choose another"),
    ],
)
def test_a_wrong_suite_is_refused_before_anything_runs(cli, text, cause):
    write_text("bad.yaml", text)
    cli(*MODEL, "suite=bad.yaml").refused(cause)
    assert not Path("log").exists()


def test_words_that_a_suite_would_ignore(cli):
    cli("suite=lost.yaml").refused("lost.yaml", "leaderboard, librispeech")
    cli(*SUITE, "data=sample").refused("Leave out data=sample")
    done = cli(*MODEL, *SUITE, "normalizer=whisper", "data.limit=1")
    assert "takes the place of normalizer=whisper for calls, long." in done.err
    assert columns("normalizer", "utterances") == [
        ("whisper", "1"),
        ("none", "1"),
        ("whisper", "1"),
    ]
    with pytest.raises(speecheval.RequestError, match="once for each test set"):
        speecheval.evaluate(SUITE)


def test_the_shipped_suites_compose():
    def configs(*words):
        arguments = Arguments(words)
        return [
            j.config for j in expand_suite("evaluate", arguments, build_job("evaluate", arguments))
        ]

    splits = [
        (c["data"]["split"], c["data"]["path"])
        for c in configs("suite=librispeech", "data.path=sets")
    ]
    assert splits == [(f"{a}-{b}", "sets") for a in ("dev", "test") for b in ("clean", "other")]
    board = configs("suite=leaderboard")
    assert len({(c["data"]["subset"], c["data"]["split"]) for c in board}) == 7
    assert {(c["normalizer"]["name"], c["normalizer"]["merge_compounds"]) for c in board} == {
        ("whisper", True)
    }


def test_a_set_in_another_language_is_not_run_with_mmss_english_adapter(cli):
    write_text("sets/all.yaml", "german: {layout: manifest, path: c.jsonl, language: de}")
    cli("model=hf", "model.path=facebook/mms-1b-all", *SUITE).refused("german", "target_lang")
