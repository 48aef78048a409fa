"""Downloads, against a local stand-in for the hub."""

import io
import socket

import pytest
from huggingface_hub.utils import enable_progress_bars

from speecheval.loaders.hub import find_checkpoint
from speecheval.loaders.onnx.files import find_graphs
from speecheval.loaders.snapshots import HubError
from tests.support.hub_server import COMMITS, SETTINGS, hub_server, point_at


@pytest.fixture
def hub(monkeypatch):
    with hub_server(monkeypatch) as server:
        yield server


def test_one_set_of_weights_is_fetched_and_the_commit_recorded(hub):
    hub.files |= {"pytorch_model.bin": b"1", "model.fp16.safetensors": b"2", "lm/words.txt": b"3"}
    checkpoint = find_checkpoint("org/name", "v1")
    assert {file.name for file in checkpoint.folder.rglob("*")} == {*SETTINGS, "model.safetensors"}
    assert checkpoint.revision == COMMITS["v1"]


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_a_model_fetched_earlier_asks_the_hub_nothing(hub, weights):
    hub.files = SETTINGS | {weights: b"weights"}
    first = find_checkpoint("org/name", None)
    hub.asked.clear()
    assert find_checkpoint("org/name", None) == first
    assert hub.asked == []


def test_a_copy_that_another_program_fetched_is_used_if_it_is_whole(hub):
    from huggingface_hub import hf_hub_download

    for repo, names in [("org/whole", hub.files), ("org/part", ["model.safetensors"])]:
        for name in names:
            hf_hub_download(repo, name)
    hub.asked.clear()
    find_checkpoint("org/whole", None)
    assert hub.asked == []
    assert (find_checkpoint("org/part", None).folder / "vocab.json").is_file()


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx"])
def test_a_graph_comes_with_its_external_weights(hub, name):
    hub.files = SETTINGS | {name: b"graph", f"{name}_data": b"weights"}
    assert (
        find_graphs("org/name")[0]["encoder"].with_name("model.onnx_data").read_bytes()
        == b"weights"
    )


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(hub, monkeypatch, terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    # The switch is global, and whatever quietens transformers turns it off.
    enable_progress_bars()
    monkeypatch.setattr("sys.stderr", screen := Screen())
    find_checkpoint("org/name", None)
    assert ("\r" in screen.getvalue()) is terminal


def test_a_hub_that_refuses_parakeet_names_the_smaller_model(hub, cli):
    hub.status = 403
    cli("device=cpu").refused("refused nvidia/parakeet-ctc-0.6b (HTTP 403)", "model=wav2vec2")


def test_a_repository_without_weights_is_named(hub):
    hub.files = SETTINGS
    with pytest.raises(HubError, match=r"gave no model\.safetensors or pytorch_model\.bin"):
        find_checkpoint("org/name", None)


def test_a_hub_out_of_reach_is_named(hub, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(monkeypatch, closed.getsockname()[1])
        with pytest.raises(HubError, match="offline or out of reach"):
            find_checkpoint("org/name", None)


WHISPER = {
    "config.json": b'{"model_type": "whisper"}',
    "generation_config.json": b"{}\n",
    "merges.txt": b"m",
    "added_tokens.json": b"{}\t",
    "model.safetensors.index.json": b"{}\r",
    "model-00001-of-00002.safetensors": b"1",
    "model-00002-of-00002.safetensors": b"2",
}


@pytest.mark.parametrize("left_out", SETTINGS | WHISPER)
def test_any_file_that_another_program_left_out_is_fetched(hub, left_out):
    from huggingface_hub import hf_hub_download

    hub.files = SETTINGS | WHISPER
    for name in hub.files.keys() - {left_out}:
        hf_hub_download("org/name", name)
    hub.status = 403
    with pytest.raises(HubError, match=left_out):
        find_checkpoint("org/name", None)
    hub.status = 200
    (find_checkpoint("org/name", None).folder / left_out).unlink()
    assert (find_checkpoint("org/name", None).folder / left_out).is_file()
