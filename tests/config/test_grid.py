import pytest
import yaml

from speecheval.config.arguments import parse_arguments
from speecheval.config.compose import load_config
from speecheval.config.grid import expand_grid
from speecheval.config.spec import JobSpec
from speecheval.io.files import packaged


def cells(*overrides):
    return expand_grid("evaluate", parse_arguments(["-m", *map(str, overrides)]))


def test_the_last_key_changes_fastest_and_a_cell_is_a_command_line():
    found = cells("runtime=torch,onnx", "threads=1", "batch_size=range(1,3)")
    assert [" ".join(cell.arguments.typed) for cell in found] == [
        "runtime=torch threads=1 batch_size=1",
        "runtime=torch threads=1 batch_size=2",
        "runtime=onnx threads=1 batch_size=1",
        "runtime=onnx threads=1 batch_size=2",
    ]
    assert found[1].swept == {"runtime": "torch", "batch_size": "2"}


@pytest.mark.parametrize(
    ("typed", "paths"),
    [
        ("run/ep=3.onnx,calls (1)/t.onnx", ["run/ep=3.onnx", "calls (1)/t.onnx"]),
        ("'a,b',it's,007,é\\", ["a,b", "it's", "007", "é\\"]),
        ("'a,b'", ["a,b"]),
        ("null,'null'", [None, "null"]),
    ],
)
def test_unquoted_commas_sweep_and_paths_stay_as_typed(typed, paths):
    configs = [load_config("evaluate", cell.arguments) for cell in cells(f"model.path={typed}")]
    assert [config["model"]["path"] for config in configs] == paths


def test_lists_and_open_ended_keys_sweep():
    found = cells("padding.buckets=[4,8],[16]", "runtime.provider_options.level=1,2")
    config = load_config("evaluate", found[1].arguments)
    assert len(found) == 4
    assert config["padding"]["buckets"] == [4, 8]
    assert config["runtime"]["provider_options"] == {"level": 2}


def test_a_glob_takes_a_groups_options():
    assert sorted(cell.swept["padding"] for cell in cells("padding=glob(*)")) == [
        "bucket",
        "fixed",
        "longest",
    ]


@pytest.mark.parametrize(
    "file", sorted(packaged("conf").glob("experiment/*")), ids=lambda f: f.stem
)
def test_each_experiment_composes(file):
    found = cells(f"experiment={file.stem}")
    assert len(found) >= 10
    for cell in (found[0], found[-1]):
        assert "hydra" not in JobSpec.compose(cell.arguments, in_sweep=True).to_config()


def test_a_typed_key_replaces_the_experiments():
    found = cells("experiment=trt_vs_torch", "batch_size=2", "precision=fp16", "repeats=1")
    config = load_config("evaluate", found[-1].arguments)
    assert [list(cell.swept.values()) for cell in found] == [
        [seconds, runtime] for seconds in ("8", "16", "32") for runtime in ("torch", "trt")
    ]
    assert (config["padding"]["name"], config["batch_size"], config["repeats"]) == ("fixed", 2, 1)


def test_an_experiment_from_the_users_own_folder(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(
        "# @package _global_\nhydra:\n  sweeper:\n    params:\n"
        "      threads: 1, 2\n      batch_size: [4, 8]\n      model.path: a b,c\n      warmup: 0\n"
    )
    found = cells("--config-dir", tmp_path, "experiment=mine")
    assert len(found) == 8
    assert found[-2].swept == {"threads": "2", "batch_size": "8", "model.path": "a b"}


def test_cfg_shows_every_job_and_runs_none(cli, tmp_path):
    shown = cli("-m", "batch_size=1,8", "--cfg")
    assert [job["batch_size"] for job in yaml.safe_load_all(shown.out)] == [1, 8]
    assert not any(tmp_path.iterdir())
