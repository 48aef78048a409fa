"""The padding probe: it warns about a stock wav2vec2 graph, and is quiet about ours."""

import json
import re

import numpy as np
import pytest

import speecheval
from speecheval.architectures.ctc.model import CtcRecognizer
from speecheval.evaluation.probe import probe_padding
from tests.support.data import read_waveforms
from tests.support.families import run, stock_export
from tests.support.networks import cpu_evaluator, load_model, plan_and_loader

WARNING = r"moved by up to ([\d.]+), and \d of 3 probed .* batch_size=1 padding=longest avoids it"


@pytest.fixture(scope="module")
def stock(tiny_wav2vec2, tmp_path_factory):
    folder = stock_export(tiny_wav2vec2, tmp_path_factory.mktemp("stock") / "export")
    return ["model=onnx", f"model.path={folder}"]


def probe_of(result):
    return json.loads((result.folder / "run.json").read_bytes())["padding_probe"]


@pytest.mark.parametrize(
    "words", ["batch_size=3", "padding=bucket warmup=1", "padding=fixed padding.seconds=5"]
)
def test_a_stock_graph_gets_a_warning_with_the_measured_difference(
    stock, tiny_corpus, caplog, words
):
    result = run(tiny_corpus, *stock, *words.split())
    assert result.row["padding_safe"] is False
    (shown,) = re.findall(WARNING, caplog.text)
    assert float(shown) == pytest.approx(probe_of(result)["largest_difference"], rel=0.01)


def test_a_run_that_pads_nothing_is_not_probed(stock, tiny_corpus, caplog):
    assert run(tiny_corpus, *stock).row["padding_safe"] is None
    assert "adding" not in caplog.text


def test_our_graph_passes_on_the_most_padded_utterances(tiny_wav2vec2, tiny_corpus, caplog):
    words = ["model=hf", f"model.path={tiny_wav2vec2}", "runtime=onnx", "batch_size=7"]
    result = run(tiny_corpus, *words)
    assert result.row["padding_safe"] is True
    assert probe_of(result)["utterances"] == ["u1", "u3", "u6"]
    assert "Padding changes" not in caplog.text


@pytest.mark.parametrize(
    ("frame", "by_padding", "by_rounding", "safe"),
    [
        pytest.param(1, 0.03, 0.02, True, id="rounding"),
        pytest.param(1, 0.03, 0, False, id="steady"),
        pytest.param(1, 0.5, 0.02, False, id="far beyond"),
        pytest.param(2, 0.03, 0.02, False, id="another frame"),
        pytest.param(1, 0.03, np.nan, False, id="nudged to nan"),
        pytest.param(1, np.nan, 0.02, False, id="padded to nan"),
    ],
)
def test_only_a_frame_that_rounding_moves_as_far_is_excused(
    tiny_parakeet, tiny_corpus, monkeypatch, frame, by_padding, by_rounding, safe
):
    score_frames, first_seen = CtcRecognizer.score_frames, {}

    def unsteady(self, batch, waveforms, along):
        scores = score_frames(self, batch, waveforms, along)
        if batch.size > 1:
            scores[0].log_probabilities[frame] -= by_padding
        elif (first_seen.setdefault(batch.chunks[0].id, waveforms[0]) != waveforms[0]).any():
            scores[0].log_probabilities[1] -= by_rounding
        return scores

    monkeypatch.setattr(CtcRecognizer, "score_frames", unsteady)
    evaluator = cpu_evaluator(load_model(tiny_parakeet), batch_size=7)
    with evaluator, evaluator.opened() as recognizer:
        plan, load = plan_and_loader(evaluator, read_waveforms(tiny_corpus))
        probe = probe_padding(recognizer, plan, load, padding_exact=True)
    assert probe.safe is safe
    assert probe.moved_frames == (0 if safe else 3)


@pytest.mark.weights
def test_the_published_wav2vec2(published, caplog):
    folder = stock_export(published("facebook/wav2vec2-base-960h"), "stock")
    words = ["device=cpu", "runtime=onnx", "data.limit=3", "warmup=0", "padding=bucket"]
    ours = speecheval.evaluate([*words, "model=wav2vec2"])
    assert ours.row["padding_safe"] is True
    assert "Padding changes" not in caplog.text
    theirs = speecheval.evaluate([*words, "model=onnx", f"model.path={folder}"])
    print(probe_of(ours), probe_of(theirs), caplog.text, sep="\n")
    assert theirs.row["padding_safe"] is False
    assert re.search(WARNING, caplog.text)
