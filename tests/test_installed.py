"""The wheel, installed with no extras and run by an ordinary user with an empty home."""

import subprocess
import sys
import zipfile

import pytest

from tests.support.cli import ROOT, read_rows
from tests.support.fresh_user import User, install_without_extras
from tests.support.hub_server import hub_server

pytestmark = pytest.mark.slow


def build_wheel(folder):
    # This goes through the source archive, so that is proved whole as well.
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def hub(monkeypatch, tiny_parakeet):
    with hub_server(monkeypatch) as server:
        server.files = {file.name: file.read_bytes() for file in tiny_parakeet.iterdir()}
        yield server


def test_a_new_user_can_run_the_first_commands(tmp_path, hub):
    wheel = build_wheel(tmp_path / "dist")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"speecheval"}
    assert "speecheval/py.typed" in names

    install_without_extras(wheel, tmp_path / "venv")
    user = User(tmp_path / "my home", tmp_path / "venv", hub.url)
    user.home.mkdir()
    if (started := user.run("python", "-c", "")).err.startswith("unshare:"):
        pytest.skip(f"root cannot give up its privileges here: {started.err}")

    def succeed(*arguments):
        outcome = user.run("speecheval", *arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    assert "No module named 'pytest'" in user.run("python", "-c", "import pytest").err
    succeed()
    (weights,) = user.home.glob(".cache/huggingface/hub/*/snapshots/*/model.safetensors")
    assert weights.resolve().parents[2].name == "hub"  # Xet's store, which repositories share.

    hub.asked.clear()
    succeed("runtime=onnx")
    assert hub.asked == []

    weights.chmod(0o644)
    weights.write_bytes(weights.read_bytes()[::-1])
    assert "damaged model.safetensors" in succeed().err

    rows = read_rows(user.home / "outputs" / "results.csv")
    assert [(row["data"], row["status"]) for row in rows] == [("sample", "ok")] * 3
    assert len({(row["model_hash"], row["wer"]) for row in rows}) == 1

    succeed("report")
    succeed("doctor")
    succeed("--help")
    user.run("speecheval", "runtime=openvino").refused("pip install", "[openvino]")
    assert {entry.name for entry in user.home.iterdir()} <= {".cache", ".config", "outputs"}
    caches = {entry.name for entry in (user.home / ".cache").iterdir()}
    assert caches <= {"huggingface", "matplotlib", "speecheval"}
