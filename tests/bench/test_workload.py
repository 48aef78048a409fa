from pathlib import Path

import numpy as np
import pytest

from speecheval.bench.sizes import by_name, choose_sizes
from speecheval.bench.workload import from_files, seeded
from speecheval.errors import RequestError
from speecheval.tensors import ShapeRange, TensorSpec

MEL = TensorSpec("mel", "float32", ("batch", 80, "frames"))
LENGTH = TensorSpec("length", "int64", ("batch",))


def workload(*specs, dims=None, values=None, seed=0, batch_size=None):
    sizes = choose_sizes(specs, dims or {"frames": 50}, batch_size, hint="give inputs")
    return seeded(specs, sizes, values or {}, seed=seed)


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "expected"),
    [
        ("length", "int64", ("batch",), [50, 50]),
        ("x_lens", "int32", ("batch",), [50, 50]),
        ("seqlen", "int64", (), 50),
        ("attention_mask", "int64", ("batch", "frames"), 1),
        ("padding_mask", "bool", ("batch", "frames"), False),
        ("token_type_ids", "int64", ("batch", "frames"), 0),
        ("position_ids", "int64", ("batch", "frames"), [range(50)] * 2),
        ("sid", "int64", ("batch",), 0),
        ("sr", "int64", (), 16000),
        ("length_scale", "float32", (1,), 1),
        ("speed", "float16", (1,), 1),
        ("use_cache_branch", "bool", (1,), False),
    ],
)
def test_an_input_gets_values_that_suit_its_name(name, dtype, shape, expected):
    values = workload(MEL, TensorSpec(name, dtype, shape), batch_size=2).case(0)[name]
    assert (values.dtype, values.ndim) == (dtype, len(shape))
    assert (values == np.array(expected)).all()


def test_pitch_is_voiced_and_ids_are_small():
    f0, ids = TensorSpec("f0", "float32", (1, "frames")), TensorSpec("ids", "int64", (1, "frames"))
    case = workload(f0, ids, dims={"frames": 500}).case(0)
    assert (case["f0"].min(), case["f0"].max()) == pytest.approx((110, 220), abs=1)
    assert set(case["ids"].ravel()) == set(range(1, 10))


@pytest.mark.parametrize("shape", [("batch", "frames", 80), ("frames", "batch", 80), (1, 8, 50)])
def test_a_length_follows_the_time_axis_of_its_namesake(shape):
    specs = [TensorSpec("text", "int64", (1, 7)), TensorSpec("speech", "float32", shape)]
    specs += [TensorSpec(f"{name}_lengths", "int64", (1,)) for name in ("speech", "text")]
    case = workload(*specs, TensorSpec("other", "float32", ("frames",))).case(0)
    assert (case["speech_lengths"][0], case["text_lengths"][0]) == (50, 7)


def test_the_seed_alone_decides_the_values():
    first, again, other = (workload(MEL, seed=seed).case(3)["mel"] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("given", "frames"), [("4..6", {4, 5, 6}), ([9, 2], {2, 9})])
def test_shapes_vary_and_the_largest_comes_first(given, frames):
    varied = workload(MEL, LENGTH, dims={"frames": given})
    cases = [varied.case(index) for index in range(40)]
    assert {case["mel"].shape[2] for case in cases} == frames
    assert all(case["length"][0] == case["mel"].shape[2] for case in cases)
    assert cases[0]["mel"].shape == varied.bounds["mel"].max == (1, 80, max(frames))


def test_names_that_are_no_keys_can_still_be_set():
    names = ["input.1_0", "past + 1", "0_1"]
    given = {"input_1_0": 1, "past_1": 2, "_0_1": 3}
    assert by_name("dims", given, names) == dict(zip(names, (1, 2, 3), strict=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"frame": 5}}, "Did you mean frames?"),
        ({"dims": {"frames": -5}}, "is not a size"),
        ({"dims": {"frames": 2.5}}, "is not a size"),
        ({"dims": {"frames": "9..3"}}, "is not a size"),
        ({"dims": {"frames": 5, "batch": 2}, "batch_size": 4}, "dims sets it already"),
        ({"values": {"length": 1.5}}, "does not fit"),
        ({"values": {"length": "long"}}, "does not fit"),
        ({"values": {"length": [1, 2, 3]}}, r"cannot fill \[1\]"),
    ],
)
def test_wrong_sizes_and_values_are_refused(options, message):
    with pytest.raises(RequestError, match=message):
        workload(MEL, LENGTH, **options).case(0)


def test_a_folder_of_files_is_fed_whole_and_in_the_graphs_types(caplog):
    Path("real").mkdir()
    for frames in (3, 5, 9):
        np.savez(f"real/{frames}.npz", mel=np.full((1, 80, frames), 0.5), length=[frames], text=[1])
    real = from_files([MEL, LENGTH], Path("real"), {}, seed=0)
    cases = [real.case(index) for index in range(6)]
    assert sorted(case["length"][0] for case in cases) == [3, 3, 5, 5, 9, 9]
    assert (cases[0]["mel"].dtype, cases[0]["mel"].shape) == ("float32", (1, 80, 9))
    assert real.bounds["mel"] == ShapeRange((1, 80, 3), (1, 80, 5), (1, 80, 9))
    assert "go unused: text" in caplog.text


def test_values_stand_in_for_what_a_file_lacks():
    np.savez("x.npz", mel=np.zeros((2, 80, 4)))
    real = from_files([MEL, LENGTH], Path("x.npz"), {"length": 4}, seed=0)
    assert (real.case(0)["length"].tolist(), real.batch_size) == ([4, 4], 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": [1]}, "has no array mel, only: arr_0"),
        ({"mel": np.zeros((80, 4))}, r"has the shape \[80, 4\]"),
        ({"mel": np.zeros((1, 80, 4)), "length": [3.5]}, "Save it as int64"),
        ({"mel": np.full((1, 80, 4), 1e300)}, "Save it as float32"),
        ({"mel": np.array([{}])}, "cannot be read as .npz"),
    ],
)
def test_a_wrong_file_is_named(arrays, message):
    np.savez("x.npz", **arrays)
    with pytest.raises(RequestError, match=f"x.npz.*{message}"):
        from_files([MEL, LENGTH], Path("x.npz"), {}, seed=0)


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_cut_file_is_refused(keep):
    np.savez("x.npz", mel=np.zeros((1, 80, 4)))
    whole = Path("x.npz").read_bytes()
    Path("x.npz").write_bytes(whole[: int(len(whole) * keep)])
    with pytest.raises(RequestError, match="cannot be read"):
        from_files([MEL], Path("x.npz"), {}, seed=0)
