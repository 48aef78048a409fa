"""What makes an engine be built again, and what a build keeps for the next."""

import signal
from dataclasses import replace

import pytest

from speecheval.errors import RequestError, UnsupportedError
from speecheval.export.graph import read_graph
from speecheval.export.network import OnnxNetwork
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import open_device
from speecheval.runtimes.tensorrt.backend import TensorRtBackend
from speecheval.tensors import ShapeRange
from tests.support.engines import write_matmul
from tests.support.standin.gpu import install

X, SCALE = ShapeRange((1, 8), (2, 8), (4, 8)), ShapeRange((1,), (2,), (4,))
PROFILE = {"x": X, "scale": SCALE}


@pytest.fixture
def build(tmp_path, empty_cache):
    def build(precision=None, profiles=(PROFILE,), **settings):
        if not (graph := tmp_path / "product.onnx").exists():
            write_matmul(graph)
        target = Target(open_device("cuda"), precision, profiles=profiles)
        return TensorRtBackend(**settings).build(OnnxNetwork(read_graph(graph)), target)

    return build


def test_everything_that_decides_an_engine_is_in_its_key(gpu, build, monkeypatch, tmp_path):
    engines = [build()]
    assert (build(), build("fp32"), len(gpu.builds)) == (engines[0], engines[0], 1)
    engines += [build("tf32"), build("fp16"), build(workspace_mb=64), build(profiles=[PROFILE] * 2)]
    tuned = {"x": replace(X, opt=(3, 8)), "scale": replace(SCALE, opt=(3,))}
    engines.append(build(profiles=[tuned]))
    gpu.card.name = "Another GPU"
    engines.append(build())
    gpu.card.capability = (9, 0)
    engines.append(build())
    install(monkeypatch, version="11.1.0")
    engines.append(build())
    install(monkeypatch, "tensorrt_rtx", "11.1.0")
    engines += [build(), build(cuda_graph=True)]
    graph = tmp_path / "product.onnx"
    graph.write_bytes(graph.read_bytes().replace(b"column", b"COLUMN"))
    engines.append(build())
    assert len(set(engines)) == len(engines)


def test_kernel_timings_pass_from_build_to_build_on_one_card(gpu, build, empty_cache):
    build(), build("tf32")
    gpu.card.name = "Another GPU"
    build()
    assert [plan["timings"] for plan in gpu.builds] == [0, 1, 0]
    for file in (empty_cache / "timings").iterdir():
        file.write_bytes(b"damaged")
    with pytest.raises(UnsupportedError, match=r"timing cache.* Delete .*timings"):
        build("fp16")


def test_rtx_targets_turing_only_when_it_has_to(rtx_gpu, build):
    build()
    rtx_gpu.card.capability = (7, 5)
    build("fp16")
    assert [plan["capabilities"] for plan in rtx_gpu.builds] == [[], ["SM75"]]


def test_an_interrupt_stops_the_build_and_caches_nothing(gpu, build, empty_cache):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    steps = []
    gpu.during_build = lambda: steps.append(signal.raise_signal(signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            build(profiles=[PROFILE] * 3)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert "cancelled" in str(caught.value.__context__)
    assert len(steps) == 1
    assert not list((empty_cache / "engines").glob("*/model.engine"))


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        ([], "needs a profile"),
        ([{"X": X, "scale": SCALE}], "names X, scale, but the graph takes x"),
        ([PROFILE | {"scale": replace(SCALE, max=(5,))}], r"\(1, 2, 5\) for rows"),
        ([PROFILE | {"x": replace(X, max=(4, 9))}], r"\(8, 8, 9\) for 8"),
        ([PROFILE | {"x": replace(X, min=(0, 8))}], r"\(0, 2, 4\) for rows"),
        ([PROFILE | {"x": SCALE}], r"the shape \[2\]"),
    ],
)
def test_profiles_that_tensorrt_would_build_and_then_fail_on(gpu, build, profiles, message):
    with pytest.raises(RequestError, match=message):
        build(profiles=profiles)
    assert not gpu.builds
