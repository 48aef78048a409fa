import json
import shutil

import pytest

from tests.support import data
from tests.support.cli import forbid, spawn
from tests.support.corpora import write_text
from tests.support.runs import REFERENCES, save_large, save_run, with_errors


def compared(cli, *arguments):
    done = cli("compare", *arguments, "format=json")
    assert done.out, done.err
    return done.status, json.loads(done.out)


def test_the_exit_status_is_0_only_if_every_candidate_is_within(cli):
    baseline, same = save_large(), save_large(runtime="onnx", rtfx=25)
    unsure = save_large(15, runtime="onnx", precision="int8")
    worse = save_large(300, runtime="trt")
    status, found = compared(cli, "baseline=runtime:torch")
    assert status == 1
    assert [(each["candidate"], each["verdict"]) for each in found] == [
        (same.id, "within"),
        (unsure.id, "inconclusive"),
        (worse.id, "worse"),
    ]
    promised = {
        "baseline": baseline.id,
        "wer_diff": 0,
        "changed": 0,
        "speedup": 2.5,
        "metric": "wer",
        "speedup_reliable": False,
    }
    assert {key: found[0][key] for key in promised} == promised
    statuses = [
        cli("compare", f"baseline={baseline.id}", f"candidate={run.id}").status
        for run in (same, unsure, worse)
    ]
    assert statuses == [0, 1, 1]
    assert cli("compare", f"baseline={baseline.folder}", "margin=5%").status == 0
    assert len(compared(cli, "baseline=runtime:torch", "candidate=runtime:onnx")[1]) == 2


def test_the_text_says_which_words_changed_and_marks_another_machine(cli):
    save_run()
    save_run(with_errors(3), runtime="onnx", rtfx=20, machine={"host": "elsewhere"})
    out = cli("compare", "baseline=runtime:torch", "show=2").out
    assert "0.00% -> 0.75%: +0.75 [" in out
    assert "2.00, from separate runs across different machines" in out
    assert "3 of 40 transcripts\n  u0 (+1)  [one -> oops] two three ...\n" in out
    assert "and 1 more: show=3" in out


def test_other_data_and_normalisers_are_refused_by_name_and_else_left_out(cli):
    baseline = f"baseline={save_run().id}"
    fewer = save_run(REFERENCES[:9], REFERENCES[:9], config={"data": {"limit": 9}})
    raw = save_run(normalizer="none")
    cli("compare", baseline, f"candidate={fewer.id}").refused("different data", "9 utterances")
    cli("compare", baseline, f"candidate={raw.id}").refused("different normalisers")
    cli("compare", baseline).refused("No other ok run")
    save_run(runtime="onnx")
    assert "another test set, perturbation or normaliser: 2" in cli("compare", baseline).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Set baseline="),
        (["baseline=r1"], "There is no run r1"),
        (["baseline=runtim:torch"], "Did you mean runtime?"),
        (["baseline=runtime:trt"], "No ok run"),
        (["baseline=precision:fp32"], "fits several runs"),
        (["baseline=runtime:torch", "margin=2"], "margin=2"),
        (["baseline=runtime:torch", "margin=half"], "or a percentage"),
        (["baseline=runtime:torch", "max_error=5"], "max_error=5"),
        (["baseline=runtime:torch", "metric=ser"], "metric=ser"),
        (["baseline=runtime:torch", "format=yaml"], "format=yaml"),
    ],
)
def test_a_wrong_request(cli, arguments, message):
    save_run(), save_run(runtime="onnx")
    cli("compare", *arguments).refused(message)


def test_compare_needs_no_torch():
    save_large(), save_large(runtime="onnx")
    done = spawn("compare", "baseline=runtime:torch", prelude=forbid("torch"))
    assert done.status == 0, done.err


@pytest.fixture
def damaged(cli, tiny, tiny_parakeet, tmp_path):
    """A run whose references are its own transcripts, and one of that model with noise added."""
    import torch
    from safetensors.torch import load_file, save_file

    import speecheval

    manifest = data.write_corpus(tmp_path / "corpus")
    arguments = [*tiny, "data.path=corpus/manifest.jsonl", "warmup=0"]
    hyps = speecheval.evaluate([*arguments, "output.dir=first"]).transcripts
    lines = [{"audio_filepath": f"{name}.wav", "text": text} for name, text in hyps.items()]
    manifest.write_text("".join(json.dumps(line) + "\n" for line in lines))
    shutil.copytree(tiny_parakeet, "damaged")
    weights = load_file(tiny_parakeet / "model.safetensors")
    head = weights["ctc_head.weight"]
    head += head.std() * torch.randn(head.shape, generator=torch.Generator().manual_seed(0))
    save_file(weights, "damaged/model.safetensors", {"format": "pt"})
    runs = [speecheval.evaluate([*arguments, *more]) for more in ([], ["model.path=damaged"])]
    return arguments, *runs


def test_a_damaged_model_is_worse_and_the_trace_agrees_with_transformers(
    cli, damaged, tiny_parakeet, tmp_path, monkeypatch
):
    from tests.support.models import Upstream

    _, good, bad = damaged
    waveforms = data.read_waveforms(tmp_path / "corpus/manifest.jsonl")
    upstream = Upstream(tiny_parakeet), Upstream("damaged")
    # The stored paths are relative to where the runs were launched.
    monkeypatch.chdir("corpus")
    status, (found,) = compared(
        cli, f"baseline={good.run_id}", "trace=true", "output.dir=../outputs"
    )
    assert (status, found["verdict"]) == (1, "worse")
    assert found["wer_diff"] == pytest.approx(bad.wer)
    trace = found["trace"]
    assert trace["same_batches"]
    assert trace["changed"] == found["changed"] > 0
    assert trace["errors_diff"] == round(bad.wer * bad.row["ref_words"])
    added = [each["errors_diff"] for each in trace["utterances"]]
    assert added == sorted(added, reverse=True)
    for each in trace["utterances"]:
        old, new = (model.log_probabilities(waveforms[each["id"]]) for model in upstream)
        assert each["frames"] == len(old)
        assert each["flipped_frames"] == (old.argmax(1) != new.argmax(1)).sum()
        assert each["largest_difference"] == pytest.approx(abs(old - new).max(), abs=1e-3)
    shutil.copy(tiny_parakeet / "model.safetensors", "../damaged")
    again = cli("compare", f"baseline={good.run_id}", "trace=true", "output.dir=../outputs")
    again.refused(f"The model of {bad.run_id} has changed")


def test_a_trace_joins_chunks_and_says_when_the_batches_differ(cli, tiny):
    windows = ["warmup=0", "padding.max_seconds=1.5", "padding.overlap_seconds=0.5"]
    for size in (1, 3):
        cli(*tiny, *windows, f"batch_size={size}")
    done = cli("compare", "baseline=batch_size:1", "trace=true")
    assert "each run's own batches" in done.out
    assert "frames flipped 0 of" in done.out
    assert "other than those stored" not in done.err


def test_logits_of_two_vocabularies_are_not_traced(cli, tiny, tiny_wav2vec2):
    cli(*tiny, "data.limit=1", "model.name=first")
    cli(*tiny, "data.limit=1", f"model.path={tiny_wav2vec2}")
    cli("compare", "baseline=model:first", "trace=true").refused("differ in vocabulary")


def test_a_margin_is_a_fraction_or_a_percentage_and_a_huge_one_is_warned_of(cli):
    save_run(), save_run(runtime="onnx")
    for typed, margin, warns in (("0.5%", 0.005, False), ("0.5", 0.5, True), ("50%", 0.5, False)):
        done = cli("compare", "baseline=runtime:torch", f"margin={typed}", "format=json")
        assert json.loads(done.out)[0]["margin"] == margin
        assert ("accepts 50 points more errors" in done.err) is warns


def test_too_little_data_says_how_much_would_do(cli):
    save_run(), save_run([text.upper() for text in REFERENCES], runtime="onnx", padding_safe=False)
    done = cli("compare", "baseline=runtime:torch")
    assert done.status == 1
    for part in ("about 9,300 words in all", "0 of 40 transcripts (40 before", "padding changed"):
        assert part in done.out


@pytest.fixture
def files():
    write_text("ref.txt", "a one two\nb three four\nc five\n")
    write_text("old.trn", "five (c)\nthree for (b)\nOne, two. (a)\n")
    write_text("new.csv", "id,hyp\na,one two\nb,tree for\nc,five\n")
    return "baseline=old.trn", "candidate=new.csv"


def test_other_systems_files_are_compared(cli, files):
    _, (found,) = compared(cli, "ref=ref.txt", *files)
    wanted = {
        "baseline_wer": 0.2,
        "wer_diff": 0.2,
        "changed": 2,
        "changed_normalized": 1,
        "speedup": None,
    }
    assert {key: found[key] for key in wanted} == wanted
    assert compared(cli, "ref=ref.txt", *files, "normalizer=none")[1][0]["wer_diff"] == -0.2
    _, (found,) = compared(cli, *files)
    assert (found["wer_diff"], found["disagreement"], found["unlabelled"]) == (None, 0.2, 3)
    for key in ("retime=true", "trace=true", "min_speedup=1", "max_error=1%"):
        cli("compare", *files, key).refused(key.partition("=")[0])
    write_text("new.csv", "id,hyp\na,one two\n")
    cli("compare", "ref=ref.txt", *files).refused("new.csv lacks", "b has no hypothesis")
    assert compared(cli, "ref=ref.txt", *files, "on_mismatch=score")[1][0]["candidate_wer"] == 0.6


def test_a_file_beside_a_run_and_references_that_came_later(cli, files):
    labelled = save_run(
        ["one two", "three four", "five"], ["one two", "three four", "five"], ids="abc"
    )
    assert compared(cli, f"baseline={labelled.id}", files[1])[1][0]["wer_diff"] == 0.4
    old, new = (
        save_run(["one two", text, "five"], [None] * 3, ids="abc") for text in ("three", "")
    )
    _, (found,) = compared(cli, f"baseline={old.id}", f"candidate={new.id}", "ref=ref.txt")
    assert (found["baseline_wer"], found["wer_diff"], found["speedup"]) == (0.2, 0.2, 1)
