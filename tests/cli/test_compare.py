import json
import shutil

import pytest

from tests.support import data
from tests.support.cli import forbid, spawn
from tests.support.runs import REFERENCES, save_run, with_errors


def compared(cli, *words):
    done = cli("compare", *words, "format=json")
    assert done.out, done.err
    return done.status, json.loads(done.out)


def test_the_exit_status_is_0_only_if_every_candidate_is_within(cli):
    baseline, same = save_run(), save_run(runtime="onnx", rtfx=25)
    unsure = save_run(with_errors(1), runtime="onnx", precision="int8")
    worse = save_run(with_errors(30), runtime="trt")
    status, found = compared(cli, "baseline=runtime:torch")
    assert status == 1
    assert [(each["candidate"], each["verdict"]) for each in found] == [
        (same.id, "within"), (unsure.id, "inconclusive"), (worse.id, "worse"),
    ]  # fmt: skip
    promised = {
        "baseline": baseline.id, "wer_diff": 0, "wer_diff_low": 0, "wer_diff_high": 0, "changed": 0,
        "speedup": 2.5,
    }  # fmt: skip
    assert {key: found[0][key] for key in promised} == promised
    statuses = [
        cli("compare", f"baseline={baseline.id}", f"candidate={run.id}").status
        for run in (same, unsure, worse)
    ]
    assert statuses == [0, 1, 1]
    assert cli("compare", f"baseline={baseline.folder}", "margin=0.1").status == 0
    assert len(compared(cli, "baseline=runtime:torch", "candidate=runtime:onnx")[1]) == 2


def test_the_text_says_which_words_changed_and_marks_another_machine(cli):
    save_run()
    save_run(with_errors(3), runtime="onnx", rtfx=20, machine={"host": "elsewhere"})
    out = cli("compare", "baseline=runtime:torch", "show=2").out
    assert "0.00% -> 0.75%: +0.75 [" in out
    assert "2.00 [2.00, 2.00] across different machines" in out
    assert "3 of 40 transcripts\n  u0 (+1)  [one -> oops] two three ...\n" in out
    assert "and 1 more: show=3" in out


def test_other_data_and_normalisers_are_refused_by_name_and_else_left_out(cli):
    baseline = f"baseline={save_run().id}"
    fewer = save_run(REFERENCES[:9], REFERENCES[:9])
    raw = save_run(normalizer="none")
    cli("compare", baseline, f"candidate={fewer.id}").refused("different data", "9 utterances")
    cli("compare", baseline, f"candidate={raw.id}").refused("different normalisers")
    cli("compare", baseline).refused("No other ok run")
    save_run(runtime="onnx")
    assert "other data or normaliser: 2" in cli("compare", baseline).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Set baseline="),
        (["baseline=r1"], "There is no run r1"),
        (["baseline=runtim:torch"], "Did you mean runtime?"),
        (["baseline=runtime:trt"], "No ok run"),
        (["baseline=precision:fp32"], "fits several runs"),
        (["baseline=runtime:torch", "margin=2"], "margin=2"),
        (["baseline=runtime:torch", "format=yaml"], "format=yaml"),
    ],
)
def test_a_wrong_request(cli, words, message):
    save_run(), save_run(runtime="onnx")
    cli("compare", *words).refused(message)


def test_compare_needs_no_torch():
    save_run(), save_run(runtime="onnx")
    done = spawn("compare", "baseline=runtime:torch", prelude=forbid("torch"))
    assert done.status == 0, done.err


@pytest.fixture
def damaged(cli, tiny, tiny_parakeet, tmp_path):
    """A run whose references are its own transcripts, and one of that model with noise added."""
    import torch
    from safetensors.torch import load_file, save_file

    import speecheval

    manifest = data.write_corpus(tmp_path / "corpus")
    words = [*tiny, "data.path=corpus/manifest.jsonl", "warmup=0"]
    hyps = speecheval.evaluate([*words, "output.dir=first"]).transcripts
    lines = [{"audio_filepath": f"{name}.wav", "text": text} for name, text in hyps.items()]
    manifest.write_text("".join(json.dumps(line) + "\n" for line in lines))
    shutil.copytree(tiny_parakeet, "damaged")
    weights = load_file(tiny_parakeet / "model.safetensors")
    head = weights["ctc_head.weight"]
    head += head.std() * torch.randn(head.shape, generator=torch.Generator().manual_seed(0))
    save_file(weights, "damaged/model.safetensors", {"format": "pt"})
    runs = [speecheval.evaluate([*words, *more]) for more in ([], ["model.path=damaged"])]
    return words, *runs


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
