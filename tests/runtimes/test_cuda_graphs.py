"""The lifetime of CUDA graphs. Destroying one graph breaks the other graphs of its stream."""

import gc

import pytest
import torch

import speecheval
from speecheval.errors import UnsupportedError
from speecheval.runtimes.cuda_graphs import capture
from speecheval.runtimes.devices import open_device
from tests.support.data import write_corpus
from tests.support.standin.cuda import CUDAGraph
from tests.support.standin.gpu import install


@pytest.fixture
def device(monkeypatch):
    install(monkeypatch)
    device = open_device("cuda")
    with device.activate():
        yield device


@pytest.fixture
def counter(device):
    return torch.zeros(1, device=device.place)


def test_a_graph_still_replays_after_another_is_dropped(device, counter):
    kept = device.capture(lambda: counter.add_(1))
    device.capture(lambda: counter.add_(10))
    counter.zero_()
    kept()
    assert counter.item() == 1


def test_a_graph_still_replays_after_a_capture_has_failed(device, counter):
    kept = device.capture(lambda: counter.add_(1))
    with pytest.raises(UnsupportedError, match="cannot be captured"):
        capture(device, counter.item, "network")
    gc.collect()
    counter.zero_()
    kept()
    assert counter.item() == 1


def test_the_graphs_are_freed_with_the_last_replay(device, counter, monkeypatch):
    gc.collect()
    destroyed = []
    monkeypatch.setattr(CUDAGraph, "__del__", lambda graph: destroyed.append(id(graph)))
    replays = [device.capture(lambda: counter.add_(1)) for _ in range(3)]
    del replays[:2]
    assert not destroyed
    replays.clear()
    assert len(destroyed) == 3


def test_a_transducers_search_may_be_outgrown_by_a_later_batch(monkeypatch, tiny_tdt, tmp_path):
    """The largest batch is run first, and here it has the shortest utterances."""
    corpus = write_corpus(tmp_path / "corpus", (0.9, 0.9, 0.9, 0.9, 2.4))
    overrides = [
        "model=hf",
        f"model.path={tiny_tdt}",
        "data=manifest",
        f"data.path={corpus}",
        "runtime=torch",
        "batch_size=4",
        "padding.batch_seconds=4",
        "threads=1",
    ]
    on_cpu = speecheval.evaluate([*overrides, "device=cpu"])
    card = install(monkeypatch).card
    graphed = speecheval.evaluate([*overrides, "device=cuda", "runtime.cuda_graph=true"])
    assert graphed.transcripts == on_cpu.transcripts
    assert card.captures >= 6  # Two shapes of the encoder, and two searches of two steps each.
