from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
import torch

from speecheval.errors import RequestError, SpeechevalError, UnsupportedError
from speecheval.export.graph import read_graph
from speecheval.export.network import OnnxNetwork
from speecheval.runtimes.base import Target, open_runtime
from speecheval.runtimes.devices import Device
from speecheval.runtimes.ort import OrtBackend
from speecheval.runtimes.ort.providers import CPU, CUDA
from speecheval.runtimes.ort.session import SessionSettings, open_session, run_options
from tests.support.cli import read_rows
from tests.support.graphs import save_vocoder


@pytest.fixture
def graph():
    return read_graph(save_vocoder())


def feed(frames, rows=1):
    random = torch.Generator().manual_seed(frames)
    mel = torch.randn(rows, frames, 80, generator=random).transpose(1, 2)
    return {"mel": mel, "f0": torch.rand(rows, frames, generator=random)}


@pytest.mark.parametrize("bound", [False, True], ids=["run", "io-binding"])
def test_gives_what_a_bare_session_gives_at_every_shape(graph, bound):
    device = Device()
    device.is_gpu = bound
    bare = ort.InferenceSession(graph.path)
    with open_runtime(OrtBackend(), OnnxNetwork(graph), Target(device)) as runtime:
        for inputs in (feed(7), feed(30, rows=2), feed(7)):
            (expected,) = bare.run(None, {name: t.numpy() for name, t in inputs.items()})
            np.testing.assert_array_equal(runtime(inputs)["audio"], expected)
        with pytest.raises(SpeechevalError, match=r"ONNX Runtime failed.*Add"):
            runtime(feed(7) | {"f0": feed(9)["f0"]})


@pytest.mark.parametrize(
    ("changes", "read", "default", "changed"),
    [
        ({"arena": False}, lambda o: o.enable_cpu_mem_arena, True, False),
        ({"memory_pattern": True}, lambda o: o.enable_mem_pattern, False, True),
        (
            {"execution": "parallel"},
            lambda o: o.execution_mode.name,
            "ORT_SEQUENTIAL",
            "ORT_PARALLEL",
        ),
        ({"execution": "parallel"}, lambda o: o.inter_op_num_threads, 0, 2),
        ({"execution": "parallel", "inter_threads": 3}, lambda o: o.inter_op_num_threads, 0, 3),
        (
            {"optimization": "basic"},
            lambda o: o.graph_optimization_level.name,
            "ORT_ENABLE_ALL",
            "ORT_ENABLE_BASIC",
        ),
        (
            {"spinning": "never"},
            lambda o: o.get_session_config_entry("session.intra_op.allow_spinning"),
            "1",
            "0",
        ),
        (
            {"spinning": "always"},
            lambda o: o.get_session_config_entry("session.force_spinning_stop"),
            "1",
            "0",
        ),
    ],
)
def test_each_setting_reaches_the_session(graph, changes, read, default, changed):
    for settings, expected in ((SessionSettings(), default), (SessionSettings(**changes), changed)):
        session = open_session(graph, [(CPU, {})], settings, threads=2)
        options = session.get_session_options()
        assert (read(options), options.intra_op_num_threads) == (expected, 2)


def test_shrinking_gives_the_arena_back_after_a_large_input(graph):
    def held_bytes(backend):
        with open_runtime(backend, OnnxNetwork(graph), Target(Device())) as runtime:
            # A run's own output outlives it, and is given back only by the run after.
            events = runtime.trace([feed(5), feed(30000), feed(5), feed(5)])
        nodes = [event for event in events if event["cat"] == "Node"]
        return int(nodes[-1]["args"]["mem_arena_held"])

    assert held_bytes(OrtBackend(shrink_arena=True)) < held_bytes(OrtBackend()) / 2


def test_settings_that_cannot_act_are_refused(graph):
    with pytest.raises(RequestError, match=r"needs runtime.arena=true"):
        run_options(SessionSettings(arena=False, shrink_arena=True), Device())
    with pytest.raises(RequestError, match="inter_threads"):
        replace(SessionSettings(), inter_threads=0)
    with pytest.raises(RequestError, match="takes no options"):
        open_session(graph, [(CPU, {"use_tf32": 1})], SessionSettings(), threads=1)


@pytest.mark.skipif(CUDA in ort.get_available_providers(), reason="the CUDA provider may load")
def test_a_provider_that_did_not_load_is_an_error_and_no_cpu_run(graph):
    with pytest.warns(UserWarning, match=CUDA):
        assert ort.InferenceSession(graph.path, providers=[CUDA]).get_providers() == [CPU]
    with pytest.raises(UnsupportedError, match=f"{CUDA} did not load.*would have used {CPU}"):
        open_session(graph, [(CUDA, {})], SessionSettings(), threads=1)


def test_a_provider_that_took_no_node_is_an_error(graph, monkeypatch):
    session = SimpleNamespace(
        disable_fallback=lambda: None,
        get_providers=lambda: [CUDA, CPU],
        get_provider_graph_assignment_info=lambda: [SimpleNamespace(ep_name=CPU)],
    )
    monkeypatch.setattr(ort, "InferenceSession", lambda *overrides, **options: session)
    with pytest.raises(UnsupportedError, match=f"{CUDA} took no node"):
        open_session(graph, [(CUDA, {})], SessionSettings(), threads=1)


def test_int8_that_would_saturate_is_refused(graph, monkeypatch):
    monkeypatch.setattr("speecheval.export.cpu_graph.u8s8_saturates", lambda: True)
    with pytest.raises(UnsupportedError, match="saturate"):
        OrtBackend(optimization="basic").open(OnnxNetwork(graph), Target(Device(), "int8"))


def test_evaluation_takes_the_settings_and_transcribes_the_same(cli, tiny):
    settings = ["runtime.optimization=basic", "runtime.arena=false", "runtime.spinning=never"]
    for overrides in ([], settings):
        assert cli(*tiny, "runtime=onnx", *overrides).status == 0
    plain, changed = read_rows()
    assert plain["cer"] == changed["cer"]
    assert "runtime.arena=false" in changed["overrides"]
    cli(*tiny, "runtime=onnx", "runtime.optimization=extnded").refused("Did you mean extended?")
