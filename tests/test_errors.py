"""The advice in error messages: the nearest names, and the command that installs an extra."""

import json
import shlex
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from speecheval.errors import UnsupportedError, import_extra, suggestion

KEYS = [
    *["batch_size", "data", "data.max_seconds", "data.min_seconds", "data.path", "data.split"],
    *["device", "model", "model.path", "padding", "padding.mode", "padding.seconds"],
    *(f"runtime.option_{number}" for number in range(78)),
]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("batchsize", "batch_size"),
        ("BATCH_SIZE", "batch_size"),
        ("model.batch_size", "batch_size"),
        ("data.pth", "data.path"),
        ("dta.path", "data.path"),
        ("data_path", "data.path"),
        ("max_seconds", "data.max_seconds"),
        ("padding.max_seconds", "data.max_seconds"),
        ("spilt", "data.split"),
        ("path", "data.path or model.path"),
    ],
)
def test_a_misspelt_or_misplaced_key_finds_its_key(typed, meant):
    assert suggestion(typed, KEYS) == f"Did you mean {meant}?"


@pytest.mark.parametrize("typed", ["zzz", "padding.qux"])
def test_many_choices_are_never_all_listed(typed):
    start, _, names = suggestion(typed, KEYS).partition(": ")
    assert start == "The nearest of the 90 choices are"
    assert len(names.split(", ")) == 3


def test_a_few_choices_are_all_listed_when_none_is_near():
    assert suggestion("gpu0x", ["cuda", "auto"]) == "Choose from: auto, cuda."


@pytest.mark.parametrize(
    ("origin", "arguments"),
    [
        ({"url": "file:///my%20code", "dir_info": {"editable": True}}, ["-e", "/my code[nemo]"]),
        ({"url": "file:///a.whl", "archive_info": {}}, ["speecheval[nemo] @ file:///a.whl"]),
        (
            {"url": "file:///repo", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            ["speecheval[nemo] @ git+file:///repo@abc"],
        ),
        (None, ["speecheval[nemo]"]),
    ],
)
def test_the_command_follows_the_installation(monkeypatch, origin, arguments):
    record = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda name: record)
    with pytest.raises(UnsupportedError, match="model=nemo needs the 'nemo' extra") as refusal:
        import_extra("a_module_that_is_not_there", "nemo", "model=nemo")
    command = shlex.split(str(refusal.value).partition("Run: ")[2])
    assert command == [sys.executable, "-m", "pip", "install", *arguments]
