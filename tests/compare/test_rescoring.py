"""Stored runs are scored again, with another normaliser or other references."""

import json
import re
import shutil
from pathlib import Path

import pytest

from speecheval.errors import RequestError
from speecheval.report.methods import methods
from speecheval.results.store import Store
from speecheval.scoring.normalizers import built_in
from speecheval.scoring.score import score
from tests.support.cli import ROOT, read_rows
from tests.support.corpora import RATE, write_audio, write_text
from tests.support.rescoring import normalizer, rescored
from tests.support.runs import STORE, make_run, save_run, study_of

# The reference of the audio that lasts 1, 2, ... seconds, and three models' transcripts of it.
SPOKEN = [
    ("Mr. Brown paid $20.", "mister brown paid twenty dollars", "Mr Brown paid $20", "mr brow"),
    ("Um", "um", "", "and"),  # Whisper's rules leave nothing of this reference.
    ("It's a grey colour, Anna!", "it is a gray color anna", "It's a grey colour, Ana.", "its"),
    ("IŞIK açık", "ışık açık", "işik açık", "Işık"),
    ("İzmir'e git", "izmir'e git", "İzmir git", "git"),
]
# The columns in which two runs of one job differ.
VARYING = re.compile("rtf|speed|laten|_ms$|_s$|_mb$|drift|run_id|^baseline$|started_at|overrides")


def model(column):
    return lambda waveforms: [SPOKEN[len(each) // RATE - 1][column] for each in waveforms]


def write_suite():
    rows = [
        {"audio": write_audio(f"{n}.wav", seconds=n).name, "text": texts[0], "call": n % 2}
        for n, texts in enumerate(SPOKEN, 1)
    ]
    # Both manifests use the ids u0 and u1.
    for name, part in (("en", rows[:3]), ("tr", rows[3:])):
        write_text(f"{name}.jsonl", *({"id": f"u{i}", **row} for i, row in enumerate(part)))
    write_text(
        "suite.yaml",
        "en: {layout: manifest, path: en.jsonl}",
        "calls: {layout: manifest, path: en.jsonl, group_by: call}",
        "tr: {layout: manifest, path: tr.jsonl, language: tr}",
    )


def report(cli, folder, *arguments):
    """Return all that a report says about accuracy."""
    done = cli("report", f"output.dir={folder}", "keywords=names.txt", "by=call", *arguments)
    assert done.status == 0, done.err
    found = {
        file.name: [
            {k: v for k, v in row.items() if not VARYING.search(k)} for row in read_rows(file)
        ]
        for file in Path(folder, "report").glob("*.csv")
    }
    page = Path(folder, "report/index.html").read_text()
    (found["explorer"],) = re.findall(r"<script[^>]*application/json[^>]*>(.*?)</script>", page)
    return found


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).glob("runs/*/*")} | {
        "csv": Path(folder, "results.csv").read_bytes()
    }


def test_a_stored_suite_under_another_normaliser_equals_a_fresh_run(cli, monkeypatch):
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda *_, **__: [])
    write_suite()
    write_text("names.txt", "Anna", "Mr. Brown", "ışık")
    function = ["model=function", f"model._target_={__name__}.model", "warmup=0"]
    for name in ("basic", "whisper"):
        for column in (1, 2, 3):
            settings = f"+model.column={column}", f"normalizer={name}", f"output.dir={name}"
            done = cli(*function, "suite=suite.yaml", *settings)
            assert done.status == 0, done.err
    fresh = {name: report(cli, name) for name in ("basic", "whisper")}
    assert {"table.csv", "by_set.csv", "keywords.csv", "breakdown.csv"} <= fresh["basic"].keys()
    assert fresh["basic"]["by_set.csv"] != fresh["whisper"]["by_set.csv"]
    for stored, wanted in (("basic", "whisper"), ("whisper", "basic")):
        before = contents(stored)
        assert report(cli, stored, f"normalizer={wanted}") == fresh[wanted]
        assert contents(stored) == before
        assert "scored again with the normaliser" in Path(stored, "report/methods.md").read_text()
        old, new = (Store(Path(name), Path("unused.csv")).runs() for name in (stored, wanted))
        for ours, theirs in zip(rescored(old, name=wanted), new, strict=True):
            differing = {key for key, value in theirs.row.items() if ours.row[key] != value}
            assert not [key for key in differing if not VARYING.search(key)]
            assert ours.record["interval"] == theirs.record["interval"]
            assert ours.utterances() == [row | {"sclite": False} for row in theirs.utterances()]

    # A grouped run takes a reference for each group, or one for each of its segments.
    grouped = Store(Path("basic"), Path("unused.csv")).runs()[1]
    write_text("groups.txt", "1 mister brown paid twenty dollars it is a gray color", "0 um")
    write_text("parts.txt", "u0 mister brown paid twenty dollars", "u1 um", "u2 it is a gray color")
    for file in ("groups.txt", "parts.txt"):
        assert rescored([grouped], file)[0].row["wer"] == 1 / 11


def named(test_set, hyps, references, ids="ab", **columns):
    config = {"data": {"test_set": test_set}}
    return make_run(hyps, references, ids=ids, config=config, data_hash=test_set, **columns)


@pytest.fixture
def sets():
    """Runs on three test sets. `dev` and `calls` use the same ids for different utterances."""
    write_text("dev.txt", "a one too", "b three")
    write_text("test.txt", "c five", "d six seven")
    write_text("both.txt", "a one too", "b three", "c five", "d six seven", "e never run")
    return (
        named("dev", ["one two", "three"], ["one two", "three"]),
        named("test", ["five", "six"], [None, None], ids="cd"),
        named("calls", ["yes", "no"], ["yes", "no"]),
    )


@pytest.mark.parametrize("ref", ["both.txt", "dev.txt,test.txt", "test:test.txt,dev:both.txt"])
def test_each_set_finds_its_references_in_one_file_or_several(sets, ref):
    runs = rescored(sets[:2], ref)
    assert [(run.row["wer"], run.row["unlabelled"]) for run in runs] == [(1 / 3, 0), (1 / 3, 0)]


def test_ids_that_repeat_across_sets_need_the_sets_name(sets, caplog):
    with pytest.raises(
        RequestError, match=r"id a in dev.txt .* \(dev\) and .* \(calls\).*SET:FILE"
    ):
        rescored(sets, "dev.txt")
    runs = rescored(sets, "dev:dev.txt")
    assert [run.row["wer"] for run in runs] == [1 / 3, None, 0]
    assert "no references for test and calls, so the stored ones are kept" in caplog.text
    assert "scored again against the references in dev.txt (for dev)." in methods(study_of(runs))


def test_a_sample_of_a_set_takes_its_references_from_the_same_file(sets):
    sample = named("sample", ["one two"], ["one two"], ids="a")
    assert [run.row["wer"] for run in rescored([sets[0], sample], "dev.txt")] == [1 / 3, 1 / 2]


@pytest.mark.parametrize(
    ("ref", "message"),
    [
        ("deb:dev.txt", "names the test set deb, but the runs are on dev and test"),
        ("dev:test.txt", "test.txt has none of the ids of dev, such as a"),
        ("dev.txt,both.txt", "Both dev.txt and both.txt have references for dev"),
        ("dev:absent.txt", "absent.txt"),
    ],
)
def test_a_wrong_ref(sets, ref, message):
    with pytest.raises(RequestError, match=message):
        rescored(sets[:2], ref)


def test_a_missing_id_is_refused_unless_it_may_be_left_unscored(sets, caplog):
    write_text("part.txt", "a one too", "c five")
    with pytest.raises(RequestError, match="no reference for 1 of the 2 ids of dev, such as b"):
        rescored(sets[:1], "part.txt")
    (run,) = rescored(sets[:1], "part.txt", on_mismatch="score")
    assert (run.row["wer"], run.row["unlabelled"]) == (1 / 2, 1)
    assert "substitutions" not in run.utterances()[1]
    # An utterance that never had a reference needs none now.
    assert rescored(sets[1:2], "part.txt")[0].row["ref_words"] == 1
    assert "leave those ids out" in caplog.text


def test_text_on_silence_follows_the_new_normaliser_and_the_length_limit_stays():
    faults = {"a": {"faults": []}, "b": {"faults": ["length_limit"]}}
    run = make_run(["and", "one"], ["um", "one two"], ids="ab", fields=faults)
    (row,) = (each.row for each in rescored([run], name="whisper"))
    assert (row["text_on_silence"], row["length_limited"], row["fault_errors"]) == (1, 1, 2)


@pytest.mark.parametrize("schema", [1, 2])
def test_a_released_run_is_rescored_as_its_raw_texts_are(schema):
    shutil.copytree(ROOT / f"tests/released/schema-{schema}", "outputs")
    stored = [run for run in STORE.runs() if run.ok]
    entries = {entry.run.id: entry for entry in study_of(rescored(stored, name="none")).entries}
    for run in stored:
        wanted = score(run.transcripts(), built_in("none")).columns()["wer"]
        assert entries[run.id].wer.value == wanted != run.row["wer"]


def test_a_released_streaming_run_has_what_is_needed_to_measure_it_again():
    shutil.copytree(ROOT / "tests/released/schema-3", "outputs")
    (stored,) = (run for run in STORE.runs() if run.row["clock"])
    (run,) = rescored([stored], name="basic")
    assert run.row["emission_delay_p50_ms"] == stored.row["emission_delay_p50_ms"] > 0


def test_runs_that_differed_only_in_their_normaliser_become_one(cli, monkeypatch):
    monkeypatch.setattr("speecheval.report.plots.draw_plots", lambda *_, **__: [])
    save_run(label="old")
    newer = save_run(label="old", normalizer="none")
    assert cli("report", "normalizer=whisper", "baseline=old").status == 0
    assert [row["run_id"] for row in read_rows("outputs/report/table.csv")] == [newer.id]


def test_the_report_does_not_overwrite_its_references(cli):
    save_run(["one"], ["one"])
    write_text("outputs/report/table.csv", "id,text", "u0,one")
    cli("report", "ref=outputs/report/table.csv").refused("table.csv")


def scores(cli, *arguments):
    done = cli("score", "run=mine", "format=json", *arguments)
    assert done.status == 0, done.err
    return json.loads(done.out)["wer"]


def test_score_keeps_a_runs_normaliser_unless_told_otherwise(cli):
    config = {"normalizer": normalizer("whisper").to_config()}
    texts = ["the grey any one"], ["the gray anyone"]
    save_run(*texts, normalizer="whisper", label="mine", config=config)
    write_text("fixed.txt", "u0 the gray any 1")
    assert scores(cli) == 2 / 3
    assert scores(cli, "normalizer=basic") == 3 / 3
    assert scores(cli, "normalizer=none", "normalizer.merge_compounds=true") == 1 / 3
    assert scores(cli, "normalizer.merge_compounds=true") == 0
    assert scores(cli, "ref=fixed.txt", "normalizer=basic") == 2 / 4


def shout(text):
    return text.upper()


def test_a_runs_own_rules_are_rebuilt_only_if_they_are_unchanged(cli):
    write_suite()
    write_text("rules.txt", "brow => brown")
    write_text("fixed.txt", "u0 mr brown")
    function = ["model=function", f"model._target_={__name__}.model", "+model.column=3"]
    run = [*function, "data=manifest", "data.path=en.jsonl", "data.limit=1", "warmup=0"]
    cli(*run, "label=mine", "normalizer.replacements=rules.txt")
    assert (scores(cli), scores(cli, "ref=fixed.txt")) == (STORE.find("mine").row["wer"], 0)
    write_text("rules.txt", "brow => brows")
    cli("score", "run=mine").refused("have changed since")
    Path("rules.txt").unlink()
    cli("score", "run=mine").refused("cannot be loaded", "rules.txt")

    cli(*run, "label=loud", f"normalizer.function={__name__}.shout")
    assert "shout" in cli("score", "run=loud").out
    cli("report", "select=loud", "ref=fixed.txt").refused("does not run", "normalizer=")
