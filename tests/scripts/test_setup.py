"""`scripts/setup`, in a copy of the checkout whose pip is a stand-in."""

import os
import shutil
import subprocess

import pytest

from tests.support.cli import ROOT

# As the real ones do, the two ONNX Runtimes overwrite one folder, and either removes it.
PIP = """#!/usr/bin/env bash
cd .venv && echo "$*" >>calls && echo "WARNING: pip has something to say" >&2
[[ -n "${FAIL-}" && "$*" == *$FAIL* ]] && { echo "ERROR: no route to the index" >&2; exit 1; }
put() { [ -e "$1.dist" ] || { touch "$1.dist"; echo "$1" >folder; }; }
case "$*" in
    *" uninstall "*) for name; do [ -e "./$name.dist" ] && rm -f "$name.dist" folder; done ;;
    *--editable*) put onnxruntime ;;
    *onnxruntime-gpu*) put onnxruntime-gpu ;;
esac
exit 0
"""


class Checkout:
    def __init__(self, root):
        self.root, self.venv = root, root / ".venv"
        for folder in (root / "scripts", self.venv / "bin"):
            folder.mkdir(parents=True)
        for name in ("scripts/setup", "pyproject.toml"):
            shutil.copy(ROOT / name, root / name)
        (self.venv / "bin/python").write_text(PIP)
        (self.venv / "bin/python").chmod(0o755)

    def setup(self, *words, fail=""):
        (self.venv / "calls").write_text("")
        command, env = [self.root / "scripts/setup", *words], os.environ | {"FAIL": fail}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    @property
    def calls(self):
        return (self.venv / "calls").read_text()

    def holds_only(self, package):
        installed = [file.stem for file in self.venv.glob("*.dist")]
        return installed == (self.venv / "folder").read_text().split() == [package]


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "a checkout")


def test_a_plain_install_is_quiet_and_happens_once(checkout):
    done = checkout.setup()
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (0, "", 1)
    assert checkout.holds_only("onnxruntime")
    assert (checkout.setup().stderr, checkout.calls) == ("", "")


@pytest.mark.parametrize(("words", "extras"), [([], ".[trt]"), (["trt-rtx"], ".[trt-rtx]")])
def test_gpu_leaves_exactly_one_onnx_runtime_and_later_installs_keep_it(checkout, words, extras):
    checkout.setup()
    assert checkout.setup("gpu", *words).returncode == 0
    assert f"--editable {extras}\n" in checkout.calls
    assert ("tensorrt>=10.13.2,<11 --editable" in checkout.calls) == (extras == ".[trt]")
    assert checkout.holds_only("onnxruntime-gpu")
    assert (checkout.setup("gpu", *words).returncode, checkout.calls) == (0, "")
    checkout.setup("test")
    assert "--editable .[test]\n" in checkout.calls
    assert checkout.holds_only("onnxruntime-gpu")


def test_a_download_that_fails_shows_why_and_leaves_the_cpu_install_whole(checkout):
    checkout.setup()
    done = checkout.setup("gpu", fail="onnxruntime-gpu")
    assert done.returncode == 1
    assert "no route to the index" in done.stderr
    assert checkout.holds_only("onnxruntime")


def test_a_swap_that_is_cut_short_is_finished_by_the_next_run(checkout):
    checkout.setup()
    assert checkout.setup("gpu", fail="install onnxruntime-gpu").returncode == 1
    assert checkout.setup().returncode == 0
    assert checkout.holds_only("onnxruntime-gpu")


@pytest.mark.parametrize("word", ["cuda", "dependencies", ""])
def test_an_extra_that_does_not_exist(checkout, word):
    done = checkout.setup(word)
    assert (done.returncode, checkout.calls) == (2, "")
    assert f"there is no extra {word}." in done.stderr


def python_stand_in(folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


def test_an_unsupported_python_is_named_before_anything_is_made(checkout, tmp_path, monkeypatch):
    shutil.rmtree(checkout.venv / "bin")
    old_python = python_stand_in(tmp_path / "bin", "python3.10", "exit 1")
    monkeypatch.setenv("PYTHON", str(old_python))
    done = checkout.setup()
    assert done.returncode == 1
    assert "Python 3.11.4 to 3.13" in done.stderr
    assert "python3.10" in done.stderr
    assert not (checkout.venv / "bin").exists()


def test_a_supported_python_is_found_beside_an_unsupported_one(checkout, tmp_path, monkeypatch):
    (checkout.venv / "bin/python").rename(checkout.venv / "pip")
    python_stand_in(tmp_path / "bin", "python3", "exit 1")
    python_stand_in(
        tmp_path / "bin", "python3.13", '[ "$1" = -c ] || cp .venv/pip .venv/bin/python'
    )
    monkeypatch.delenv("PYTHON", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert checkout.setup().returncode == 0
    assert checkout.holds_only("onnxruntime")


def test_an_environment_without_pip_is_made_again(checkout, tmp_path, monkeypatch):
    """Without python3-venv, Debian's Python leaves an environment that has no pip."""
    (checkout.venv / "bin/python").rename(checkout.venv / "pip")
    script = '[ "$1" = -c ] || { cp /bin/false .venv/bin/python; exit 1; }'
    monkeypatch.setenv("PYTHON", str(python_stand_in(tmp_path / "bin", "python3", script)))
    assert "install python3-venv" in checkout.setup().stderr
    python_stand_in(tmp_path / "bin", "python3", '[ "$1" = -c ] || cp .venv/pip .venv/bin/python')
    assert checkout.setup().returncode == 0
