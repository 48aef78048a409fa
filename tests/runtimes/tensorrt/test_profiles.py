"""Engines for large batches: profiles that follow the plan, and the limits of a build."""

import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speecheval.architectures.input_layout import InputLayout
from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeRules
from speecheval.batching.planner import build_plan
from speecheval.errors import UnsupportedError
from speecheval.export import shapes
from speecheval.export.graph import read_graph
from speecheval.tensors import ShapeRange
from tests.support.engines import BANDS, last_run, write_graph
from tests.support.networks import load_model

pytestmark = pytest.mark.usefixtures("own_engines")


@pytest.fixture(scope="module")
def model(tiny_model):
    return load_model(tiny_model)


def test_each_band_gets_the_batch_size_that_can_occur_in_it(model):
    def batch_sizes(**padding):
        profiles = model.profiles(Padding(**padding), 256)
        return [(each["length"].opt[0], each["length"].max[0]) for each in profiles]

    assert batch_sizes() == [(256, 256)] * 5
    assert batch_sizes(batch_seconds=600) == [(256, 256), (100, 149), (50, 74), (30, 37), (18, 24)]
    assert [n for n, _ in batch_sizes(name="bucket", batch_seconds=600)] == [150, 75, 37, 25, 15]


@given(
    st.lists(st.floats(0.1, 45), min_size=1, max_size=60),
    st.integers(1, 40),
    st.sampled_from(["longest", "bucket"]),
    st.none() | st.floats(1, 300),
    st.booleans(),
)
def test_profiles_never_change_the_plan(model, durations_s, batch_size, name, budget_s, rounded):
    padding, spec = Padding(name, batch_seconds=budget_s, round_lengths=rounded), model.spec
    layout = InputLayout.of(model.encoder.inputs, spec.front_end, spec.layout)
    lengths = {str(n): round(seconds * 16000) for n, seconds in enumerate(durations_s)}
    free, bounded = (
        build_plan(
            lengths,
            padding,
            batch_size,
            ShapeRules(16000, spec.front_end.rule, spec.rule, layout.bounds(each)),
        )
        for each in ((), model.profiles(padding, batch_size))
    )
    assert bounded == free


def test_the_largest_tensor_is_the_largest_that_onnx_runtime_makes(model, tmp_path):
    import numpy as np
    import onnx

    graph, signal = model.encoder.graph(), model.encoder.inputs[0]
    shape = (3, 80, 3001) if len(signal.shape) == 3 else (3, 160_123)
    proto = onnx.load(graph.path)
    made = {name for node in proto.graph.node for name in node.output}
    proto.graph.output.extend(each for each in proto.graph.value_info if each.name in made)
    inputs = {signal.name: np.zeros(shape, "float32"), "length": np.full(3, shape[-1])}
    values = ort.InferenceSession(proto.SerializeToString()).run(None, inputs)
    found = shapes.largest_tensor(graph, {name: each.shape for name, each in inputs.items()})
    assert found == max(np.size(value) for value in values)


def test_a_profile_is_cut_down_to_the_element_limit(tmp_path, caplog):
    text = """g (float[rows, n, 1] x) => (float[rows, n, n] y) {
        t = Transpose<perm = [0, 2, 1]>(x)
        y = MatMul(x, t)
    }"""
    graph = read_graph(write_graph(tmp_path / "outer.onnx", text))

    def limited(rows, n):
        profile = {"x": ShapeRange((1, 1, 1), (rows, 1, 1), (rows, n, 1))}
        return shapes.within_element_limit(graph, profile)["x"]

    assert (limited(31, 2**13).max, caplog.text) == ((31, 2**13, 1), "")
    assert limited(99, 2**13) == ShapeRange((1, 1, 1), (31, 1, 1), (31, 2**13, 1))
    assert "will hold at most 31" in caplog.text
    with pytest.raises(UnsupportedError, match="4,294,967,296 elements"):
        limited(1, 2**16)


def test_the_planner_uses_every_profile_of_a_limited_engine(gpu, cli, tiny, monkeypatch):
    _, wanted = last_run(cli(*tiny))
    monkeypatch.setattr(shapes, "MAX_ELEMENTS", 200_000)
    done = cli(*tiny[:4], "runtime=trt", "batch_size=4", *BANDS)
    assert last_run(done)[1] == wanted
    assert [profile["length"][2] for profile in gpu.builds[0]["profiles"]] == [[4], [4], [2], [1]]
    assert "2 batches hold fewer utterances than batch_size=4" in done.err
    fixed = ["padding=fixed", "padding.seconds=3.5"]
    cli(*tiny[:4], "runtime=trt", "batch_size=4", *fixed).refused("batches of at most 1")
    assert len(gpu.builds) == 1


@pytest.mark.parametrize(
    ("overrides", "needed_mb", "named"),
    [
        (["runtime.workspace_mb=64"], 65, "runtime.workspace_mb=64 allows"),
        (["runtime.workspace_mb=64"], 32, "No memory is left on cuda:0"),
        ([], 65, "No memory is left on cuda:0"),
    ],
)
def test_a_build_that_runs_out_of_memory_names_the_limit(
    gpu, cli, tiny, overrides, needed_mb, named
):
    gpu.build_error = f"OutOfMemory (Requested size was {needed_mb << 20} bytes.)"
    done = cli(*tiny[:4], "runtime=trt", *overrides)
    assert (done.status, named in done.err) == (1, True)
    assert ("workspace_mb" in done.err) == ("workspace_mb" in named)


def test_a_driver_that_is_too_old_is_named(gpu, cli, tiny, monkeypatch):
    gpu.card.driver = 12040
    monkeypatch.setattr("torch.version.cuda", "13.0")
    cli(*tiny[:4], "runtime=trt").refused("driver is too old", "CUDA 12.4", "580 or later")
    cli(*tiny[:4], "device=cuda", "runtime=torch").refused("install torch, torchaudio,")
    for runtime in ("torch", "onnx"):
        assert "Using the CPU, since the NVIDIA driver" in cli(*tiny[:4], f"runtime={runtime}").err


def test_a_home_folder_can_be_written_as_a_tilde_in_every_path(
    gpu, cli, tiny, tmp_path, monkeypatch
):
    import shutil

    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    shutil.copytree(tiny[1].partition("=")[2], home / "model")
    shutil.copytree(tiny[3].partition("=")[2].rpartition("/")[0], home / "corpus")
    model = ["model=hf", "model.path=~/model", "runtime=trt", *BANDS]
    assert cli("export", *model, "to=~/out").status == 0
    overrides = [
        "runtime.engine=~/out/model.engine",
        "data=manifest",
        "data.path=~/corpus",
        "resume=true",
    ]
    assert cli(*model, *overrides, "output.dir=~/results").status == 0
    (run,) = (home / "results/runs").iterdir()
    assert cli("score", f"run=~/results/runs/{run.name}").status == 0
    assert not (tmp_path / "~").exists()
