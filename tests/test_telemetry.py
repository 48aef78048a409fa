"""No library reports usage. These tests have no network, so a fault here sends nothing."""

import subprocess
import sys

import pytest

from tests.support.cli import ROOT, read_rows

NO_NETWORK = ["unshare", "--map-root-user", "--net"]
CHILD = [sys.executable, "-c", "import onnxruntime"]


@pytest.fixture
def python(tmp_path):
    """Return a function that runs Python with an empty home and none of our variables."""
    if subprocess.run([*NO_NETWORK, "true"], check=False).returncode:
        pytest.skip("this system allows no network namespace")
    (tmp_path / "home").mkdir()
    env = {"HOME": str(tmp_path / "home"), "PATH": "/usr/bin:/bin", "PYTHONPATH": str(ROOT)}

    def run(*arguments):
        command = [*NO_NETWORK, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def files_of_other_programs(home):
    ours = home / ".cache" / "speecheval"
    return [path for path in home.rglob("*") if path.is_file() and ours not in path.parents]


@pytest.mark.slow
def test_a_sweep_over_the_cpu_runtimes_leaves_only_our_cache_in_the_home(python, tiny, tmp_path):
    python("-m", "speecheval", "-m", *tiny, "runtime=torch,onnx,openvino")
    assert [row["status"] for row in read_rows()] == ["ok"] * 3
    assert files_of_other_programs(tmp_path / "home") == []


@pytest.mark.parametrize(
    "program",
    [
        "import speecheval, onnxruntime",
        "import speecheval, openvino",
        f"import speecheval, subprocess; subprocess.check_call({CHILD!r})",
    ],
    ids=["onnxruntime", "openvino", "child"],
)
def test_importing_speecheval_is_enough(python, program, tmp_path):
    python("-c", program)
    assert files_of_other_programs(tmp_path / "home") == []


@pytest.mark.parametrize("order", ["speecheval, datasets", "datasets, speecheval"])
def test_the_hubs_libraries_are_opted_out_in_either_order_of_imports(python, order):
    program = f"""
import {order}
from huggingface_hub import constants
print(constants.HF_HUB_DISABLE_TELEMETRY, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS)
"""
    assert python("-c", program).split() == ["True", "False"]


@pytest.mark.slow
def test_ray_is_opted_out(python):
    program = """
import speecheval
from ray._common.usage.usage_lib import usage_stats_enabled
print(usage_stats_enabled())
"""
    assert python("-c", program).strip() == "False"
