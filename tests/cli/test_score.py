import json
from pathlib import Path

import pytest

from tests.support.cli import forbid, read_rows, spawn
from tests.support.corpora import write_text

REF = ["u1 Open the gate", "u2 yes, please", "u3"]
PAIRS = [("u3", "uh"), ("u1", "open a gate"), ("u2", "")]
HYPOTHESES = {
    "hyp.txt": [f"{name} {text}" for name, text in PAIRS],
    "windows.txt": ["\ufeff", *(f"{name}\t{text}\r" for name, text in PAIRS), "\r"],
    "headed.txt": ["ID Text", *(f"{name} {text}" for name, text in PAIRS)],
    "hyp.trn": [";; a comment", *(f"{text} ({name})" for name, text in PAIRS)],
    "trn.txt": [f"{text} ({name})" for name, text in PAIRS],
    "hyp.jsonl": [{"id": name, "text": text} for name, text in PAIRS],
    "array.json": [[{"utt_id": name, "hyp": text} for name, text in PAIRS]],
    "nemo.json": [{"audio_filepath": f"/a/{n}.wav", "text": "x", "pred_text": t} for n, t in PAIRS],
    "hyp.csv": ["id,reference,hypothesis", *(f'{name},x,"{text}"' for name, text in PAIRS)],
    "titled.csv": ["Our system", "", "Transcript;ID", *(f"{text};{name}" for name, text in PAIRS)],
}


@pytest.fixture
def score(cli):
    write_text("ref.txt", *REF)

    def run(name, lines, *more):
        return cli("score", "ref=ref.txt", f"hyp={write_text(name, *lines)}", "format=json", *more)

    return run


@pytest.mark.parametrize("name", HYPOTHESES)
def test_every_format_gives_the_same_counts(score, name):
    found = json.loads(score(name, HYPOTHESES[name]).out)
    keys = ("utterances", "ref_words", "substitutions", "deletions", "insertions", "wer")
    assert [found[key] for key in keys] == [3, 5, 1, 2, 1, 0.8]


def test_missing_and_extra_ids_are_refused_or_reported(score):
    lines = ["u1 open the gate", "u3", "u9 more"]
    score("h", lines).refused("ref.txt:2: u2 has no hyp", "h:3: u9 has no ref", "on_mismatch=score")
    done = score("h", lines, "on_mismatch=score")
    found = json.loads(done.out)
    assert (found["missing"], found["extra"], found["deletions"]) == (["u2"], ["u9"], 2)
    assert "u2" in done.err
    assert "u9" in done.err
    score("h", ["u7 other words"], "on_mismatch=score").refused("do not match")


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("h.txt", ["u1 a", "u1 b"], "h.txt:2: the id u1 is used twice"),
        ("h.txt", ["a (u1)", "b (u2)", "c u3"], "h.txt:3: not `text (id)`"),
        ("h.csv", ["u1,a", "u2,b"], "has no header"),
        ("h.csv", ["id,reference,ours", "u1,a,b"], "columns.hypothesis"),
        ("h.json", [{"id": "u1", "pred_text": "a"}, {"id": "u2", "text": "b"}], "2: it has no hyp"),
        ("h.json", [{"id": "u1", "text": "a"}, {"text": "b"}], "h.json:2: it has no id"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(score, name, lines, message):
    score(name, lines).refused(message)


def test_one_file_may_hold_both_sides_under_any_names(cli):
    write_text(
        "t.csv", "clip,text,ours,who", "a,yes no,yes,=ann", "b,IGNORE_TIME_SEGMENT_IN_SCORING,x,"
    )
    overrides = ["score", "ref=t.csv", "hyp=t.csv", "columns.id=clip", "columns.speaker=who"]
    cli(*overrides).refused("scored against itself", "columns.hypothesis", "ours")
    cli(*overrides, "columns.hypothesis=theirs").refused("no column for the hypothesis")
    done = cli(*overrides, "columns.hypothesis=ours", "to=out")
    assert "WER   50.00%" in done.out
    assert "1 ids are marked to be ignored: b" in done.err
    assert read_rows("out/speakers.csv")[0]["speaker"] == "'=ann"
    assert "ref: yes no" in Path("out/worst.txt").read_text()


def test_a_manifest_without_ids_names_its_rows_as_a_run_does(cli):
    rows = [{"audio_filepath": "my calls/a.wav", "offset": t, "text": "yes"} for t in (0, 1.5)]
    write_text("data/m.jsonl", *rows)
    write_text("hyp.txt", "my_calls/a.wav-0000000 yes", "my_calls/a.wav-0001500 no")
    assert "WER   50.00%" in cli("score", "ref=data/m.jsonl", "hyp=hyp.txt").out


def test_a_wrong_request(cli):
    cli("score", "ref=a").refused("ref=FILE hyp=FILE")
    cli("score", "ref=a", "hyp=b").refused("Cannot read a")
    cli("score", f"ref={write_text('a')}", "hyp=a").refused("no utterances")
    cli("score", "run=r1").refused("r1")
    write_text("a", "u1 yes")
    cli("score", "ref=a", "hyp=a", "to=a").refused("Cannot write")


def test_a_run_is_scored_again_without_torch(cli, tiny, tiny_corpus):
    assert cli(*tiny, "warmup=0").status == 0
    (row,) = read_rows()
    run, hyp = f"run={row['run_id']}", f"hyp=outputs/runs/{row['run_id']}/hyp.txt"
    for source in ([run], [f"ref={tiny_corpus}", hyp]):
        found = json.loads(spawn("score", *source, "format=json", prelude=forbid("torch")).out)
        for key in ("wer", "wer_low", "wer_high", "cer", "ref_words"):
            assert found[key] == pytest.approx(float(row[key]))
    replacements = f"normalizer.replacements={write_text('words.txt', 'the =>')}"
    found = json.loads(cli("score", run, "normalizer=none", replacements, "format=json").out)
    assert found["ref_words"] == int(row["ref_words"]) - 7
    assert found["normalizer"].startswith("none+")


def test_output_is_utf_8_under_any_locale():
    Path("ref.txt").write_text("u1 yes\n", encoding="utf-8")
    Path("hyp.txt").write_text("u1 yes\n\u00e9 no\n", encoding="utf-8")
    overrides = ["ref=ref.txt", "hyp=hyp.txt", "on_mismatch=score", "format=json"]
    done = spawn("score", *overrides, env={"PYTHONIOENCODING": "ascii"})
    assert done.status == 0, done.err
    assert '"\u00e9"' in done.out
