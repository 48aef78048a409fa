"""OpenVINO against PyTorch and ONNX Runtime, and what its rows say."""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from types import SimpleNamespace

import onnx
import pytest
import torch

from speecheval.errors import UnsupportedError
from speecheval.export.cpu_graph import u8s8_saturates
from speecheval.export.graph import read_graph
from speecheval.export.network import OnnxNetwork
from speecheval.runtimes.base import Target
from speecheval.runtimes.devices import Device
from speecheval.runtimes.openvino import backend
from speecheval.runtimes.openvino.runtime import import_openvino
from tests.support.families import run

OPENVINO = "runtime=openvino"
# This prelude ends the program before it can use the network or run OpenVINO's telemetry.
OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request") or (
        event == "exec" and "openvino_telemetry" in getattr(arguments[0], "co_filename", "")
    ):
        print("stopped", event, flush=True)
        os._exit(9)

sys.addaudithook(refuse)
"""


def named(folder):
    return ["model=hf", f"model.path={folder}"]


@pytest.mark.parametrize("model", ["tiny_parakeet", "tiny_wav2vec2", "tiny_tdt"])
def test_fp32_gives_pytorchs_transcripts(request, model, tiny_corpus):
    overrides = named(request.getfixturevalue(model))
    result = run(tiny_corpus, *overrides, OPENVINO, "batch_size=3")
    assert result.transcripts == run(tiny_corpus, *overrides).transcripts
    assert (result.row["precision"], result.row["float_precision"]) == ("fp32", None)
    assert result.row["padding_safe"] is True
    assert 0 < max(json.loads((result.folder / "run.json").read_bytes())["output_errors"]) < 1e-4


def test_int8_runs_in_int8_and_is_the_same_in_any_batch(tiny_parakeet, tiny_corpus):
    overrides = [*named(tiny_parakeet), OPENVINO, "precision=int8"]
    alone, batched = (
        run(tiny_corpus, *overrides, "profile=true"),
        run(tiny_corpus, *overrides, "batch_size=7"),
    )
    assert alone.row["quantization"] == "qdq-per-frame" + "-7bit" * u8s8_saturates()
    assert (alone.row["float_precision"], batched.row["padding_safe"]) == ("fp32", True)
    kernels = (alone.folder / "operators.csv").read_text().lower().splitlines()
    assert any(line.startswith("fullyconnected") and "i8" in line for line in kernels)


@pytest.mark.parametrize(
    "overrides", ["precision=bf16", "precision=int8 runtime.float_precision=bf16"]
)
def test_bf16_runs_only_where_the_cpu_has_it(tiny_parakeet, tiny_corpus, overrides):
    overrides = [*named(tiny_parakeet), OPENVINO, *overrides.split()]
    if backend.has_bf16():
        row = run(tiny_corpus, *overrides).row
        assert (row["float_precision"] or row["precision"]) == "bf16"
    else:
        with pytest.raises(UnsupportedError, match="AVX-512 BF16"):
            run(tiny_corpus, *overrides)


def test_a_graph_that_would_not_run_in_int8_is_refused(cli, tiny_parakeet, tiny_corpus):
    small = ["padding.buckets=[]", "padding.max_seconds=2"]
    assert cli("export", *named(tiny_parakeet), "precision=int8", "to=out", *small).status == 0
    with pytest.raises(UnsupportedError, match="and not in int8"):
        run(tiny_corpus, "model=onnx", "model.path=out", OPENVINO)


@pytest.mark.parametrize(
    ("matmuls", "convolutions", "ran"),
    [({"int8": 34, "fp32": 66}, {}, "fp32"), ({"int8": 7, "fp32": 1}, {"fp32": 9}, "int8")],
)
def test_int8_is_the_label_only_of_most_matmuls(matmuls, convolutions, ran):
    layers = defaultdict(
        Counter, FullyConnected=Counter(matmuls), Convolution=Counter(convolutions)
    )
    assert backend._actual_precision(layers, SimpleNamespace(), "int8", is_step=True) == ran


# The places where an If node can stand. `nodes` holds that node, and computes `total`.
PLACES = {
    "top": "{nodes} y = Identity(total)",
    "then": "y = If(is_positive) <then_branch=outer () => ({kind} total) {{ {nodes} }},"
    " else_branch=other () => ({kind} negative) {{ negative = Neg(x) }}>",
    "else": "y = If(is_positive) <else_branch=outer () => ({kind} total) {{ {nodes} }},"
    " then_branch=other () => ({kind} negative) {{ negative = Neg(x) }}>",
    "loop": "y = Loop(one, is_positive, x) <body=outer (int64 step, bool go, {kind} carried)"
    " => (bool again, {kind} total) {{ again = Identity(go) {nodes} }}>",
}


def open_branching(folder, *, outputs, frames, place):
    """Open a graph that adds x to the outputs of an If node. Each is sin(x) if any x is above 0."""
    kind, numbers = f"float[{frames}, 64]", range(outputs)

    def branch(operator):
        declared = ", ".join(f"{kind} {operator}{number}" for number in numbers)
        nodes = " ".join(f"{operator}{number} = {operator}(x)" for number in numbers)
        return f"{operator}_branch () => ({declared}) {{ {nodes} }}"

    results = ", ".join(f"result{number}" for number in numbers)
    nodes = f"""
        {results} = If(is_positive) <then_branch={branch("Sin")}, else_branch={branch("Cos")}>
        total = Sum(x, {results})"""
    text = f"""
        <ir_version: 9, opset_import: ["": 17]>
        g ({kind} x) => ({kind} y) <float zero = {{0}}, int64 one = {{1}}> {{
            largest = ReduceMax<keepdims=0>(x)
            is_positive = Greater(largest, zero)
            {PLACES[place].format(nodes=nodes, kind=kind)}
        }}"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    network = OnnxNetwork(read_graph(folder / "model.onnx"))
    return backend.OpenVinoBackend().open(network, Target(Device(), "fp32"))


@pytest.mark.parametrize("place", PLACES)
def test_an_if_node_with_several_outputs_that_can_grow_is_refused(tmp_path, place):
    with pytest.raises(UnsupportedError, match=r"an If node .* Use runtime=onnx"):
        open_branching(tmp_path, outputs=2, frames="frames", place=place)


@pytest.mark.parametrize(
    ("outputs", "frames", "lengths"), [(1, "frames", (30, 100, 900)), (2, 100, (100, 100))]
)
@pytest.mark.parametrize("place", ["top", "then", "loop"])
def test_other_if_nodes_run_correctly(tmp_path, outputs, frames, lengths, place):
    runtime = open_branching(tmp_path, outputs=outputs, frames=frames, place=place)
    for length in lengths:
        x = torch.linspace(-1, 1, 64 * length).reshape(length, 64)
        torch.testing.assert_close(runtime({"x": x})["y"], x + outputs * x.sin())


def test_weights_that_would_saturate_are_refused(cli, monkeypatch, tiny_parakeet, tiny_corpus):
    for module in ("cpu_graph", "precision"):
        monkeypatch.setattr(f"speecheval.export.{module}.u8s8_saturates", lambda: False)
    assert cli("export", *named(tiny_parakeet), OPENVINO, "precision=int8", "to=out").status == 0
    monkeypatch.setattr("speecheval.export.cpu_graph.u8s8_saturates", lambda: True)
    with pytest.raises(UnsupportedError, match="would saturate"):
        run(tiny_corpus, "model=onnx", "model.path=out", OPENVINO)


def test_export_writes_openvinos_own_format_too(cli, tiny_parakeet, tiny_corpus):
    overrides = [*named(tiny_parakeet), OPENVINO, "precision=int8"]
    assert "model.xml with INFERENCE_PRECISION_HINT=f32" in cli("export", *overrides, "to=out").err
    model = import_openvino().Core().read_model("out/model.xml")
    assert [port.any_name for port in model.inputs] == ["audio_signal", "length"]
    found = run(tiny_corpus, "model=onnx", "model.path=out", OPENVINO)
    assert found.transcripts == run(tiny_corpus, *overrides).transcripts


def test_bench_compares_it_with_pytorch(cli, tiny_parakeet):
    overrides = [OPENVINO, "audio_s=1", "iterations=2", "threads=1", "against=torch", "format=json"]
    found = json.loads(cli("bench", *named(tiny_parakeet), *overrides).out)
    assert (found["runtime"], found["within_tolerance"]) == ("openvino", True)


@pytest.mark.parametrize(
    ("device", "precision", "message"),
    [("auto", "fp16", "has no fp16"), ("cuda", None, "runs on the CPU")],
)
def test_what_it_cannot_do_is_refused(device, precision, message):
    with pytest.raises(UnsupportedError, match=message):
        backend.OpenVinoBackend().select_device(device, precision)


def offline(program):
    done = subprocess.run([sys.executable, "-c", OFFLINE + program], capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()[-1:]


@pytest.mark.slow
def test_nothing_is_reported_over_the_network(tiny):
    assert offline("import openvino") == (9, ["stopped exec"])
    overrides = [*tiny, OPENVINO, "precision=int8"]
    program = f"import speecheval; print(speecheval.evaluate({overrides!r}).row['runtime'])"
    assert offline(program) == (0, ["openvino"])
