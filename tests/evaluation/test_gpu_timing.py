"""On the stand-in GPU: warm shapes, rounded lengths, overlapped host work and CUDA graphs."""

import threading

import pytest
import torch

import speecheval
from speecheval.architectures import network_recognizer as base
from speecheval.architectures.ctc import search as ctc
from speecheval.evaluation.journal import Journal
from speecheval.features.front_end import FrontEnd
from speecheval.runtimes.pytorch import TorchRuntime
from tests.support import data, level_model
from tests.support.engines import BANDS
from tests.support.standin.gpu import install


@pytest.fixture
def gpu(monkeypatch):
    return install(monkeypatch)


@pytest.fixture(scope="module")
def words(tiny, tmp_path_factory):
    manifest = data.write_corpus(tmp_path_factory.mktemp("many"), [0.4 + n / 9 for n in range(31)])
    return [*tiny[:3], f"data.path={manifest}", "threads=1", "batch_size=2", *BANDS]


@pytest.fixture(scope="module")
def on_cpu(words):
    return speecheval.evaluate([*words, "device=cpu"], store=False)


@pytest.mark.parametrize(
    "more",
    [
        "",
        "padding.round_lengths=false",
        "padding=bucket",
        "batch_size=8 padding.batch_seconds=6",
        "overlap=true",
    ],
)
def test_no_shape_in_the_timed_pass_is_new(gpu, words, on_cpu, monkeypatch, more):
    waveforms, timed, featurize, add = [], [], FrontEnd.__call__, Journal.add
    monkeypatch.setattr(
        FrontEnd, "__call__", lambda *given: waveforms.append(given[1].shape) or featurize(*given)
    )
    monkeypatch.setattr(Journal, "add", lambda *given: timed.append(1) or add(*given))
    result = speecheval.evaluate([*words, "runtime=trt", *more.split()])
    assert result.transcripts == on_cpu.transcripts
    for shapes in (waveforms, [(profile, each["audio_signal"]) for profile, each in gpu.runs]):
        assert set(shapes[-len(timed) :]) <= set(shapes[: -len(timed)])
    rounded = "false" not in more and "bucket" not in more
    assert result.row["padding_rounded"] is rounded
    if rounded:
        assert {shape[1] for shape in waveforms[-len(timed) :]} <= {
            8000 * n + 159 for n in range(9)
        }


def test_lengths_are_rounded_only_on_a_gpu_and_for_a_model_that_is_exact(gpu, on_cpu, tiny_corpus):
    assert on_cpu.row["padding_rounded"] is False
    own = [*level_model.as_module(), "data=manifest", f"data.path={tiny_corpus}", "device=cuda"]
    assert speecheval.evaluate(own).row["padding_rounded"] is False


def test_the_next_batch_is_uploaded_and_the_last_detokenized_while_the_gpu_works(
    gpu, words, on_cpu, monkeypatch
):
    changed, done, batches = threading.Condition(), {"upload": 0, "collapse": 0, "infer": 0}, 16

    def counting(name, function, wait=lambda: True):
        def counted(*given):
            with changed:
                assert changed.wait_for(wait, timeout=20), done
            result = function(*given)
            with changed:
                done[name] += 1
                changed.notify_all()
            return result

        return counted

    # Inference n ends only once batch n + 1 is up, and batch n's text waits for inference n + 1.
    def next_has(step, after):
        return lambda: done[step] >= min(done[after] + 2, batches)

    monkeypatch.setattr(
        base.NetworkRecognizer, "upload", counting("upload", base.NetworkRecognizer.upload)
    )
    monkeypatch.setattr(
        TorchRuntime,
        "__call__",
        counting("infer", TorchRuntime.__call__, next_has("upload", "infer")),
    )
    monkeypatch.setattr(
        ctc, "collapse", counting("collapse", ctc.collapse, next_has("infer", "collapse"))
    )
    result = speecheval.evaluate([*words, "overlap=true", "warmup=0"])
    assert (result.transcripts, result.row["overlap"]) == (on_cpu.transcripts, True)
    stages = ("features", "pad", "to_device", "infer", "to_host", "decode")
    timed_s = sum(result.row[f"{stage}_s"] for stage in stages)
    assert result.rtf == pytest.approx(timed_s / result.row["audio_s"])


def test_overlap_on_a_cpu_is_warned_of_and_not_recorded(tiny, caplog):
    assert speecheval.evaluate([*tiny, "overlap=true"]).row["overlap"] is False
    assert "overlap=true does nothing" in caplog.text


@pytest.mark.parametrize(("padding", "is_unused"), [("longest", True), ("bucket", False)])
def test_buckets_that_a_cpu_does_not_use_are_warned_of(tiny, caplog, padding, is_unused):
    speecheval.evaluate([*tiny, "device=cpu", f"padding={padding}", "padding.buckets=[2,3]"])
    assert ("padding.buckets does nothing" in caplog.text) == is_unused


def test_a_failure_in_another_thread_fails_the_run_and_leaves_no_thread(gpu, words, monkeypatch):
    monkeypatch.setattr(ctc, "collapse", lambda *_: 1 / 0)
    with pytest.raises(speecheval.SpeechevalError, match="ZeroDivisionError"):
        speecheval.evaluate([*words, "overlap=true"])
    assert [each for each in threading.enumerate() if each.name.startswith("speecheval")] == []


def test_whisper_under_overlap(gpu, tiny, tiny_whisper):
    words = [*tiny[2:4], "model=whisper", f"model.path={tiny_whisper}", "batch_size=3", "warmup=0"]
    plain, overlapped = (
        speecheval.evaluate([*words, each]) for each in ("device=cpu", "overlap=true")
    )
    assert overlapped.transcripts == plain.transcripts


def test_pytorch_replays_a_cuda_graph_for_each_shape(gpu, words, on_cpu, monkeypatch):
    captured_at, add = [], Journal.add
    monkeypatch.setattr(Journal, "add", lambda *g: captured_at.append(gpu.card.captures) or add(*g))
    result = speecheval.evaluate([*words, "runtime.cuda_graph=true"])
    assert (result.transcripts, result.row["provider"]) == (on_cpu.transcripts, "cuda-graph")
    assert set(captured_at) == {gpu.card.captures}
    assert 0 < gpu.card.captures < len(captured_at) < gpu.card.replays


def test_a_module_that_waits_for_the_gpu_cannot_be_captured(gpu, tiny):
    class Waits(torch.nn.Module):
        def forward(self, features, lengths):
            return features[:, :3].transpose(1, 2) * lengths.max().item()

    model = speecheval.CtcModel(Waits(), ["a", "b"], blank="last", features="nemo")
    with pytest.raises(speecheval.UnsupportedError, match="cannot be captured as a CUDA graph"):
        speecheval.evaluate([*tiny[2:4], "runtime.cuda_graph=true"], model=model)


def test_memory_that_the_caller_takes_between_evaluations_is_not_ours(gpu, tiny):
    with speecheval.Evaluator([*tiny[:4], "runtime=trt", *BANDS]) as evaluator:
        first = evaluator.evaluate().row["peak_gpu_mb"]
        gpu.card.foreign_bytes += 10**9
        assert evaluator.evaluate().row["peak_gpu_mb"] == pytest.approx(first, abs=100)
