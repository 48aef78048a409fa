"""`score`, `compare` and `load_results` give what the commands give."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import jiwer
import numpy as np
import pandas as pd
import pytest

import speecheval
from speecheval import RequestError
from tests.support.cli import ROOT, forbid, spawn
from tests.support.runs import save_run, with_errors

REFERENCES = {"a": "Open the gate.", "b": "it is two", "c": "yes"}
HYPOTHESES = {"c": "yes yes", "a": "open a gate", "b": "it is 2"}


def as_json(value):
    return json.loads(json.dumps(asdict(value)))


@pytest.mark.parametrize("normalizer", ["basic", "none", "whisper"])
def test_score_has_the_commands_fields(cli, normalizer):
    for name, texts in (("ref", REFERENCES), ("hyp", HYPOTHESES)):
        Path(name).write_text("".join(f"{key} {text}\n" for key, text in texts.items()))
    printed = cli("score", "ref=ref", "hyp=hyp", f"normalizer={normalizer}", "format=json").out
    found = speecheval.score(REFERENCES, HYPOTHESES, normalizer=normalizer)
    assert as_json(found) == json.loads(printed)
    if normalizer == "none":
        assert found.wer == jiwer.wer([*REFERENCES.values()], [HYPOTHESES[k] for k in REFERENCES])


def test_score_refuses_ids_that_do_not_match_unless_told():
    with pytest.raises(RequestError, match="b has no hypothesis"):
        speecheval.score(REFERENCES, {"a": "open the gate", "c": "yes"})
    found = speecheval.score(REFERENCES, {"a": "open the gate", "z": ""}, on_mismatch="score")
    assert (found.deletions, found.missing, found.extra) == (4, ["b", "c"], ["z"])
    for wrong, cause in ((["yes"], "must map each id"), (HYPOTHESES | {"a": None}, "must be text")):
        with pytest.raises(RequestError, match=cause):
            speecheval.score(REFERENCES, wrong)


def test_compare_takes_results_ids_and_labels(cli):
    old, new = save_run(), save_run(with_errors(40), runtime="onnx", label="fast")
    (printed,) = json.loads(cli("compare", f"baseline={old.id}", "margin=0.01", "format=json").out)
    results = speecheval.load_results("outputs")
    for pair in (
        results,
        (old.id, new.id),
        (results[old.id], "fast"),
        (old.folder, "runtime:onnx"),
    ):
        assert as_json(speecheval.compare(*pair, margin=0.01)) == printed
    assert printed["verdict"] == "worse"


def test_runs_that_were_not_stored_are_compared_and_traced(tiny):
    one, other = (
        speecheval.evaluate([*tiny, f"runtime={r}"], store=False) for r in ("torch", "onnx")
    )
    found = speecheval.compare(one, other, trace=True)
    assert (found.changed, found.speedup_over, found.trace.flipped_frames) == (0, "batches", 0)
    assert not Path("outputs").exists()


def test_the_table_of_runs_is_the_csv():
    shutil.copytree(ROOT / "tests/released/schema-1", "old")
    results, stored = speecheval.load_results("old"), pd.read_csv("old/results.csv")
    table = results.to_pandas()
    for name in ("run_id", "status", "wer", "rtfx"):
        pd.testing.assert_series_equal(table[name], stored[name])
    assert [len(each.transcripts) for each in results] == stored["utterances"].fillna(0).tolist()
    with pytest.raises(RequestError, match="no folder of runs"):
        speecheval.load_results("old/runs")


def test_results_need_no_model_library():
    save_run()
    script = (
        "import speecheval as s; s.compare(*[s.load_results()[0]] * 2); s.score({1: 'a'}, {1: ''})"
    )
    assert spawn("runs", prelude=f"{forbid('torch', 'onnxruntime')}\n{script}").status == 0


def test_mappings_are_compared_with_speakers_and_ids_of_any_shape(caplog):
    ids = [f"call {n}" for n in range(60)]
    old = save_run(["a b"] * 60, ["a b"] * 60, ids=ids).id
    new = dict.fromkeys(ids, "a b") | {"call 7": "a c"}
    found = speecheval.compare(old, new, margin=np.float64(0.01), speakers={k: k[-2:] for k in ids})
    assert (found.wer_diff, found.drawn_by, found.changes[0].id) == (1 / 120, "speaker", "call 7")
    assert speecheval.compare(new, new, references={"call 1": "a b"}).unlabelled == 59
    assert "no reference for 59 of 60 ids" in caplog.text
