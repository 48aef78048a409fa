"""Keywords, errors by a column's value, and merged compounds."""

import json
import random
from pathlib import Path

import kaldialign
import pytest

import speecheval
from tests.support.cli import read_rows
from tests.support.corpora import write_text
from tests.support.runs import save_run
from tests.support.scoring import score_pair


@pytest.mark.parametrize(
    ("reference", "hypothesis", "listed", "recall", "precision"),
    [
        ("to New York now", "to new york now", ["NEW YORK!"], 1, 1),
        ("to new york now", "to new big york now", ["new york", "york"], 1 / 2, 1),
        ("ann a b c d", "a b c d ann", ["ann"], 0, 0),
        ("ann and ann", "ann and an", ["ann", "Ann"], 1 / 2, 1),
        ("a b", "ann b", ["ann"], None, 0),
        ("annual ann", "annual", ["ann"], 0, None),
        ("東京は晴れ東京", "東京は晴れ東北", ["東京"], 1 / 2, 1),
    ],
)
def test_an_occurrence_counts_where_it_is_aligned(reference, hypothesis, listed, recall, precision):
    found = score_pair(reference, hypothesis, listed)
    assert (found.keyword_recall, found.keyword_precision) == (recall, precision)


def test_a_merged_compound_is_a_hit():
    texts = {"u": "the whitepaper"}, {"u": "the white paper"}
    found = speecheval.score(*texts, keywords=["whitepaper"], merge_compounds=True)
    assert (found.wer, found.keyword_recall, found.keyword_precision) == (0, 1, 1)


def test_the_command_lists_the_most_often_missed(cli):
    write_text("ref.txt", "u1 zoe met ann", "u2 zoe and zoe")
    write_text("hyp.txt", "u1 zoo met an", "u2 zoo and zoe")
    write_text("words.txt", "# names", "Ann", "", '"Zoe, too"', "Zoe", "[noise]")
    done = cli("score", "ref=ref.txt", "hyp=hyp.txt", "keywords=words.txt", "to=out")
    assert "recall 25.00% of 4 occurrences, precision 100.00%" in done.out
    assert "nothing of 1 keyword, such as [noise]" in done.err
    missed = [list(row.values()) for row in read_rows("out/keywords_missed.csv")]
    assert missed == [["zoe", "2", "3", "zoo"], ["ann", "1", "1", "an"]]


@pytest.mark.parametrize("text", ["ann\t2.5", "ann,zoe", "ann :2.0", "", '["ann", "zoe"]'])
def test_a_file_that_is_no_list_of_keywords_is_refused(cli, text):
    write_text("ref.txt", "u1 ann")
    write_text("words.txt", text)
    cli("score", "ref=ref.txt", "hyp=ref.txt", "keywords=words.txt").refused("words.txt")


@pytest.mark.parametrize(("system", "missed"), [("baseline", 811), ("biased", 542)])
def test_the_published_errors_on_rare_words(cli, real_data, system, missed):
    files = {"ref": "ref", "hyp": system, "keywords": "keywords"}
    overrides = [f"{key}={real_data}/systems/{name}.txt" for key, name in files.items()]
    found = json.loads(cli("score", *overrides, "format=json").out)
    assert (found["keyword_occurrences"], found["keyword_recall"]) == (5761, (5761 - missed) / 5761)


def test_the_merged_wer_of_a_published_system(cli, real_data):
    files = [f"ref={real_data}/systems/ref.txt", f"hyp={real_data}/systems/baseline.txt"]
    done = cli("score", *files, "normalizer=whisper", "normalizer.merge_compounds=true")
    assert "normalizer=whisper+compounds\nWER   3.25%" in done.out


def test_merged_counts_are_kaldialigns():
    draw, words = random.Random(0), ["a", "b", "ab", "ba", "aba", "c"]
    refs, hyps = ([draw.choices(words, k=draw.randint(0, 7)) for _ in range(500)] for _ in "rh")
    theirs = kaldialign.batch_error_rate(refs, hyps, merge_compounds=True)
    sides = (dict(enumerate(map(" ".join, side))) for side in (refs, hyps))
    ours = speecheval.score(*sides, merge_compounds=True)
    assert (ours.substitutions, ours.deletions, ours.insertions, ours.ref_words) == tuple(
        theirs[key] for key in ("sub", "del", "ins", "ref_len")
    )


def test_compare_merges_compounds_in_stored_runs_and_in_files(cli):
    references = ["any one came"] * 3
    for hyps in (references, ["anyone came", "anyone came", "anyone left"]):
        run = save_run(hyps, references, normalizer="basic@3+compounds", label=hyps[0])
    for more in ([], ["normalizer=basic", "normalizer.merge_compounds=true"]):
        done = cli("compare", "baseline=any one came", f"candidate={run.id}", "format=json", *more)
        assert json.loads(done.out)[0]["wer_diff"] == pytest.approx(1 / 9)


def test_each_value_has_the_error_and_the_interval_of_its_utterances_alone(cli):
    draw = random.Random(0)
    rows = [
        {"id": f"u{n}", "text": "a b c d", "pred_text": draw.choice(["a b c d", "a b", "x b c d"])}
        | draw.choice([{"Age group": "9"}, {"Age group": 10}, {"Age group": ""}])
        for n in range(90)
    ]
    write_text("all.jsonl", *rows)
    done = cli("score", "ref=all.jsonl", "hyp=all.jsonl", "by=age group", "format=json")
    found = json.loads(done.out)["by"]
    assert [each["value"] for each in found] == ["9", "10", None]
    for each in found:
        own = [row for row in rows if str(row["Age group"]) == (each["value"] or "")]
        alone = speecheval.score(*({r["id"]: r[k] for r in own} for k in ("text", "pred_text")))
        assert (each["error"], each["length"]) == (alone.wer, alone.ref_words)
        assert (each["error_low"], each["error_high"]) == (alone.wer_low, alone.wer_high)
    cli("score", "ref=all.jsonl", "hyp=all.jsonl", "by=age_grup").refused("mean age_group")


def test_the_paired_difference_for_each_value(cli):
    references, meta = ["a b c d"] * 200, [{"accent": "=x" if n % 2 else "y"} for n in range(200)]
    save_run(references, references, label="old", config={"label": "old"})
    save_run(
        ["a b c d", "a b c"] * 100, references, meta=meta, label="new", config={"label": "new"}
    )
    (found,) = json.loads(cli("compare", "baseline=old", "by=accent", "format=json").out)
    hurt, spared = found["by"]
    assert (hurt["error_diff"], spared["error_diff"]) == (0.25, 0)
    assert spared["error_diff_low"] < 0 < spared["error_diff_high"] < hurt["error_diff_low"]
    write_text("words.txt", "d")
    assert cli("report", "by=accent", "keywords=words.txt").status == 0
    rows = read_rows("outputs/report/breakdown.csv")
    assert [(row["name"], row["value"], row["error"], row["error_diff"]) for row in rows] == [
        ("old", "'=x", "0.0", ""),
        ("old", "y", "0.0", ""),
        ("new", "'=x", "0.25", "0.25"),
        ("new", "y", "0.0", "0.0"),
    ]
    recalls = [row["keyword_recall"] for row in read_rows("outputs/report/keywords.csv")]
    assert recalls == ["1.0", "0.5"]
    assert "d (100/200)" in Path("outputs/report/index.html").read_text()
    cli("report", "by=gender").refused("by=gender", "accent")
