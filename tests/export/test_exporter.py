"""An export is checked at shapes it has not seen, and cached by content."""

import shutil
import weakref
from dataclasses import replace

import pytest
import torch

from speecheval.errors import SpeechevalError
from speecheval.export.network import TorchNetwork
from speecheval.tensors import TensorSpec
from tests.support.cli import ROOT
from tests.support.models import save_parakeet
from tests.support.networks import load_model


class TracedWrongly(torch.nn.Module):
    """It is right at the traced length of 100 alone."""

    def forward(self, x):
        return x / (100 if torch.compiler.is_exporting() else x.shape[1])


def test_a_graph_that_is_right_at_the_traced_shape_alone_is_refused(empty_cache):
    spec = TensorSpec("x", "float32", ("batch", "frames"))
    network = TorchNetwork(
        "wrong",
        (spec,),
        (TensorSpec("y", "float32", spec.shape),),
        lambda: TracedWrongly().eval(),
        lambda: [(torch.ones(shape),) for shape in ((2, 100), (1, 37), (3, 250))],
    )
    with pytest.raises(SpeechevalError, match=r"does not match PyTorch .* shape \[1, 37\]"):
        network.graph()
    assert list(empty_cache.rglob("*.onnx")) == []


@pytest.mark.slow
def test_no_weight_outlives_the_export(tiny_parakeet, empty_cache):
    """Those that did would count in the run's peak_rss_mb."""
    network, weights = load_model(tiny_parakeet).encoder, []

    def load():
        module = network.load()
        weights.extend(map(weakref.ref, module.parameters()))
        return module

    replace(network, load=load).graph()
    assert weights
    assert sum(weight() is not None for weight in weights) == 0


def test_a_mel_models_graph_follows_nemos_convention(tiny_parakeet):
    graph = load_model(tiny_parakeet).encoder.graph()
    assert [str(spec) for spec in graph.inputs] == [
        "audio_signal float32[batch, 80, frames]",
        "length int64[batch]",
    ]
    assert [spec.name for spec in graph.outputs] == ["logprobs"]


def test_a_graph_holds_no_path_of_this_machine(tiny_model):
    assert str(ROOT).encode() not in load_model(tiny_model).encoder.graph().path.read_bytes()


def test_the_cache_knows_weights_by_content_and_not_by_name(tiny_parakeet, tmp_path):
    copy = shutil.copytree(tiny_parakeet, tmp_path / "model")
    original = load_model(tiny_parakeet).encoder
    assert load_model(copy).encoder.graph().path == original.graph().path
    save_parakeet(copy, seed=1)
    assert load_model(copy).encoder.digest != original.digest
