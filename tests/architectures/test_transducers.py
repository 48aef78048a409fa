"""transformers' RNN-T and TDT, against its `generate`, with all that a run can do with them."""

import json
import shutil
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

import speecheval
from speecheval.architectures.transducer.steps import NetworkSteps
from speecheval.errors import SpeechevalError
from speecheval.export.precision import in_precision
from speecheval.export.verify import verify
from speecheval.loaders.hf.loader import HfModel
from tests.support import families
from tests.support.data import read_waveforms
from tests.support.families import load, run
from tests.support.standin.compute import rounding_session
from tests.support.standin.gpu import install
from tests.support.transducers import Upstream

SMALL_ENGINE = ["padding.buckets=[]", "padding.max_seconds=4"]


@cache
def upstream(folder, corpus):
    theirs = Upstream(folder)
    found = {name: theirs.decode(audio) for name, audio in read_waveforms(corpus).items()}
    assert all(text for text, _ in found.values())
    return found


def texts(folder, corpus):
    return {name: text for name, (text, _) in upstream(folder, corpus).items()}


def named(folder):
    return ["model=hf", f"model.path={folder}"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("rnnt", "runtime=torch batch_size=3"),
        ("tdt", "runtime=torch"),
        ("tdt", "runtime=torch batch_size=7 model.implementation=stock"),
        ("rnnt", "runtime=torch model.implementation=stock"),
        ("tdt", "runtime=onnx"),
        ("tdt", "runtime=onnx batch_size=4 padding=fixed padding.seconds=6"),
    ],
)
def test_transcripts_are_transformers_own(request, tiny_corpus, kind, words):
    folder = request.getfixturevalue(f"tiny_{kind}")
    result = run(tiny_corpus, *named(folder), *words.split())
    assert result.transcripts == texts(folder, tiny_corpus)
    assert result.row["decoder"] == f"greedy-{kind}"
    assert result.row["networks"] == "encoder=fp32 predictor=fp32 joint=fp32"
    assert result.row["padding_safe"] is (True if "batch_size" in words else None)


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
def test_word_times_are_those_of_transformers_tokens(request, tiny_corpus, kind):
    folder = request.getfixturevalue(f"tiny_{kind}")
    result = run(tiny_corpus, *named(folder), "timestamps=true", "batch_size=4")
    for each in map(json.loads, (result.folder / "utterances.jsonl").read_text().splitlines()):
        words = []
        for token in upstream(folder, tiny_corpus)[each["id"]][1]:
            if token["token"].startswith(" ") or not words:
                words.append([token["start"], None])
            words[-1][1] = token["end"]
        found = [[word["start"], word["end"]] for word in each["words"]]
        np.testing.assert_allclose(found, np.minimum(words, each["duration"]), atol=1e-3)


def test_int8_covers_every_network_and_no_step_depends_on_its_batch_mates(tiny_tdt, tiny_corpus):
    row = run(tiny_corpus, *named(tiny_tdt), "runtime=onnx", "precision=int8").row
    assert row["networks"] == "encoder=int8 predictor=int8 joint=int8"
    for name in ("predictor", "joint"):
        network = load(HfModel(str(tiny_tdt))).networks[name]
        example = network.examples()[2]
        session = rounding_session(in_precision(network.graph(), "int8", on_gpu=False).path)
        feed = {spec.name: each.numpy() for spec, each in zip(network.inputs, example, strict=True)}
        alone = {k: v[:, :1] if "states" in k else v[:1] for k, v in feed.items()}
        together, own = (session.run(None, each)[0] for each in (feed, alone))
        np.testing.assert_array_equal(together[:1], own)


def test_every_output_of_an_export_is_checked(tiny_tdt, tmp_path):
    networks = load(HfModel(str(tiny_tdt))).networks
    for name, output in [("encoder", "encoded_lengths"), ("predictor", "output_states_2")]:
        graph = networks[name].graph()
        model = onnx.load(graph.path)
        for node in model.graph.node:
            node.output[:] = ["right" if each == output else each for each in node.output]
        model.graph.node.append(onnx.helper.make_node("Add", ["right", "right"], [output]))
        onnx.save(model, tmp_path / "wrong.onnx")
        with pytest.raises(SpeechevalError, match=f"in {output} they differ"):
            verify(tmp_path / "wrong.onnx", graph.path.parent)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_export_reads_back_and_onnx_asr_reads_it(cli, tiny_tdt, tiny_corpus, precision):
    import onnx_asr

    words = [*named(tiny_tdt), f"precision={precision}"]
    outcome = cli("export", *words, "to=out", "padding.buckets=[]", "padding.max_seconds=2")
    assert outcome.status == 0, outcome.err
    wanted = run(tiny_corpus, *words, "runtime=onnx")
    found = run(tiny_corpus, "model=onnx", "model.path=out")
    assert (found.transcripts, found.row["networks"]) == (
        wanted.transcripts,
        wanted.row["networks"],
    )
    if precision == "fp32":
        theirs = onnx_asr.load_model("nemo-conformer-tdt", "out")
        waveforms = read_waveforms(tiny_corpus)
        assert {k: theirs.recognize(v) for k, v in waveforms.items()} == wanted.transcripts


@pytest.mark.parametrize("runtime", ["trt", "torch"])
@pytest.mark.parametrize("words", [[], ["runtime.cuda_graph=true", "overlap=true"]])
def test_the_stand_in_gives_the_same_transcripts(
    monkeypatch, tiny_tdt, tiny_corpus, runtime, words
):
    gpu = install(monkeypatch)
    result = on_gpu(tiny_tdt, tiny_corpus, f"runtime={runtime}", "batch_size=3", *words)
    assert result.transcripts == texts(tiny_tdt, tiny_corpus)
    assert len(json.loads((result.folder / "run.json").read_bytes())["output_errors"]) == 3
    if words:
        tokens = max(len(each) for _, each in upstream(tiny_tdt, tiny_corpus).values())
        assert gpu.card.replays > 2 * tokens > gpu.card.captures
    if runtime == "trt":
        assert {shapes["targets"] for _, shapes in gpu.runs if "targets" in shapes} == {(3, 1)}


def on_gpu(folder, corpus, *words):
    data = ["data=manifest", f"data.path={corpus}", "device=cuda", "threads=1"]
    return speecheval.evaluate([*named(folder), *data, *SMALL_ENGINE, *words])


@pytest.mark.parametrize("search", ["greedy", "beam"])
def test_hot_words_and_beams_give_the_same_text_under_every_runtime(
    monkeypatch, tiny_tdt, tiny_corpus, tmp_path, search
):
    (tmp_path / "names.txt").write_text("tea\nsea set\n")
    decoding = [f"decoding={search}", f"decoding.hotwords={tmp_path / 'names.txt'}"]
    decoding += ["decoding.hotword_weight=3"]
    wanted = run(tiny_corpus, *named(tiny_tdt), *decoding, "runtime=torch", "timestamps=true")
    assert wanted.row["decoder"] == f"{search}-tdt-hotwords"
    assert any("tea" in text.split() for text in wanted.transcripts.values())
    for each in map(json.loads, (wanted.folder / "utterances.jsonl").read_text().splitlines()):
        assert " ".join(word["word"] for word in each["words"]) == wanted.transcripts[each["id"]]
    found = run(tiny_corpus, *named(tiny_tdt), *decoding, "runtime=openvino", "batch_size=4")
    assert found.transcripts == wanted.transcripts
    gpu, options = install(monkeypatch), ["runtime.cuda_graph=true", "overlap=true", "warmup=0"]
    found = on_gpu(tiny_tdt, tiny_corpus, *decoding, "runtime=trt", "batch_size=3", *options)
    assert found.transcripts == wanted.transcripts
    rows = 3 * (found.row["beam_size"] or 1)
    assert {shapes["targets"] for _, shapes in gpu.runs if "targets" in shapes} == {(rows, 1)}


def test_a_gpu_that_computes_a_step_wrongly_is_caught(monkeypatch, tiny_tdt, tiny_corpus):
    gpu = install(monkeypatch)
    gpu.corrupt = lambda profile, output: -output if output.ndim == 4 else output
    with pytest.raises(SpeechevalError, match="wrongly in fp32: in the joint"):
        on_gpu(tiny_tdt, tiny_corpus, "runtime=trt")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_exported_engines_are_found_beside_the_encoders(
    cli, monkeypatch, tiny_tdt, tiny_corpus, precision
):
    gpu, words = install(monkeypatch), ["runtime=trt", "batch_size=2"]
    outcome = cli(
        "export", *named(tiny_tdt), *words, *SMALL_ENGINE, f"precision={precision}", "to=out"
    )
    assert outcome.status == 0, outcome.err
    gpu.builds.clear()
    row = on_gpu(tiny_tdt, tiny_corpus, *words, "runtime.engine=out/model.engine").row
    assert row["networks"] == f"encoder={precision} predictor={precision} joint={precision}"
    assert not gpu.builds


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_its_graphs_build_under_tensorrt_rtx(cli, tiny_tdt, tmp_path, precision):
    families.assert_builds_under_tensorrt_rtx(
        cli, tmp_path, *named(tiny_tdt), f"precision={precision}"
    )
    assert {file.stem for file in tmp_path.glob("engine/*.engine")} == {
        "model",
        "predictor",
        "joint",
    }


def test_trace_follows_the_baselines_tokens(cli, tiny_tdt, tiny_corpus):
    settings = [
        ["runtime=torch"],
        ["runtime=onnx", "batch_size=3"],
        ["runtime=onnx", "precision=int8"],
    ]
    baseline, *others = (run(tiny_corpus, *named(tiny_tdt), *each) for each in settings)
    found = []
    for other in others:
        ids = f"baseline={baseline.run_id}", f"candidate={other.run_id}"
        found.append(json.loads(cli("compare", *ids, "trace=true", "format=json").out))
    same, int8 = (each[0]["trace"] for each in found)
    assert (same["flipped_frames"], same["changed"]) == (0, 0)
    assert 0 < same["largest_difference"] < 1e-3
    # If each run followed its own tokens, the scores would differ by tens after the first change.
    assert int8["changed"]
    assert 0.01 < int8["largest_difference"] < 2


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_profile_and_bench_take_each_network(cli, tiny_tdt, tiny_corpus, runtime):
    words = [*named(tiny_tdt), f"runtime={runtime}"]
    folder = run(tiny_corpus, *words, "profile=true").folder
    assert "One step of the joint. Costliest" in (folder / "profile.txt").read_text()
    assert "sigmoid" in (folder / "predictor-operators.csv").read_text().lower()
    options = ["device=cpu", "threads=1", "iterations=2", "batch_size=5", "format=json"]
    found = json.loads(cli("bench", *words, *options, "network=predictor").out)
    assert (found["network"], found["batch_size"]) == ("predictor", 5)
    assert "2x5x32" in found["shapes"]
    cli("bench", *words, "network=joiner").refused("no network=joiner")


def test_chunks_are_joined_alike_from_any_batches(tiny_tdt, tiny_corpus):
    words = [
        *named(tiny_tdt),
        "padding.overflow=chunk",
        "padding.max_seconds=1.6",
        "padding.overlap_seconds=0.6",
        "timestamps=true",
    ]
    alone, batched = (run(tiny_corpus, *words, f"batch_size={size}") for size in (1, 5))
    assert alone.row["chunked"] > 0
    assert alone.transcripts == batched.transcripts
    for each in map(json.loads, (alone.folder / "utterances.jsonl").read_text().splitlines()):
        starts = [word["start"] for word in each["words"]]
        assert " ".join(word["word"] for word in each["words"]) == alone.transcripts[each["id"]]
        assert starts == sorted(starts)
        assert starts[-1] > each["duration"] - 1.2


def test_a_beam_boosts_hot_words_in_every_chunk(tiny_tdt, tiny_corpus, tmp_path):
    (tmp_path / "names.txt").write_text("tea\nsea\n")
    decoding = ["decoding=beam", "decoding.hotwords=names.txt", "decoding.hotword_weight=3"]
    chunks = ["padding.overflow=chunk", "padding.max_seconds=1.6", "padding.overlap_seconds=0.6"]
    options = ["timestamps=true", "batch_size=5"]
    result = run(tiny_corpus, *named(tiny_tdt), *decoding, *chunks, *options)
    after_first_chunk = []
    for each in map(json.loads, (result.folder / "utterances.jsonl").read_text().splitlines()):
        assert " ".join(word["word"] for word in each["words"]) == result.transcripts[each["id"]]
        after_first_chunk += [word["word"] for word in each["words"] if word["start"] > 1.6]
    assert {"tea", "sea"} & set(after_first_chunk)


def test_a_joint_that_gives_nan_names_the_utterances(tiny_tdt, tiny_corpus, tmp_path):
    copy = shutil.copytree(tiny_tdt, tmp_path / "copy")
    weights = load_file(copy / "model.safetensors")
    weights["joint.head.bias"] = torch.full_like(weights["joint.head.bias"], torch.nan)
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(SpeechevalError, match="NaN or infinite values for"):
        run(tiny_corpus, *named(copy))


@pytest.mark.parametrize(("runtime", "wanted"), [("torch", 2), ("onnx", 1)])
def test_the_search_leaves_the_cores_to_the_runtime(
    tiny_tdt, tiny_corpus, monkeypatch, runtime, wanted
):
    seen, advance = [], NetworkSteps.advance

    def watched(steps, tokens):
        seen.append(torch.get_num_threads())
        advance(steps, tokens)

    monkeypatch.setattr(NetworkSteps, "advance", watched)
    result = run(tiny_corpus, *named(tiny_tdt), f"runtime={runtime}", "threads=2")
    assert result.transcripts == texts(tiny_tdt, tiny_corpus)
    assert seen[-1] == wanted
