"""The hub's cache, which the real client fills from a stand-in for the hub."""

import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from speecheval.loaders.hub import find_checkpoint
from speecheval.loaders.snapshots import HubError
from tests.support.hub_server import hub_server

WEIGHTS = "model.safetensors"


@pytest.fixture(params=[True, False], ids=["xet", "http"])
def hub(request, monkeypatch):
    with hub_server(monkeypatch, xet=request.param) as server:
        server.uses_xet = request.param
        yield server


def damage(file, content):
    file.chmod(0o644)
    file.write_bytes(content)


def cache_entries():
    return {path for path in Path("hub").rglob("*") if ".locks" not in path.parts}


def test_a_first_and_a_second_run_leave_another_repository_untouched(hub):
    other = Path(snapshot_download("org/other")) / WEIGHTS
    before = other.stat()
    first = find_checkpoint("org/name", None)
    hub.asked.clear()
    assert find_checkpoint("org/name", None) == first
    assert hub.asked == []
    assert other.read_bytes() == b"weights"
    assert (other.stat().st_ino, other.stat().st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


@pytest.mark.parametrize("name", [WEIGHTS, "config.json", "vocab.json"])
@pytest.mark.parametrize("fault", [lambda data: data[::-1], lambda data: b""], ids=["bytes", "cut"])
def test_a_damaged_file_is_downloaded_again(hub, name, fault):
    first = find_checkpoint("org/name", None)
    other = Path(snapshot_download("org/other"))
    damage(first.folder / name, fault(hub.files[name]))
    assert find_checkpoint("org/name", None) == first
    assert (first.folder / name).read_bytes() == hub.files[name]
    assert (other / name).read_bytes() == hub.files[name]


def test_damaged_weights_that_another_repository_shares_are_not_taken_over(hub):
    damage(Path(snapshot_download("org/other")) / WEIGHTS, b"weighty")
    assert (find_checkpoint("org/name", None).folder / WEIGHTS).read_bytes() == b"weights"


def test_nothing_is_deleted_when_the_hub_cannot_repair_a_file(hub):
    file = find_checkpoint("org/name", None).folder / "vocab.json"
    damage(file, b"[]")
    before, hub.status = cache_entries(), 403
    with pytest.raises(HubError, match=r"damaged vocab\.json.*HTTP 403"):
        find_checkpoint("org/name", None)
    assert cache_entries() == before
    assert file.read_bytes() == b"[]"


def test_damaged_weights_are_refused_and_kept_when_offline(hub, monkeypatch):
    file = find_checkpoint("org/name", None).folder / WEIGHTS
    damage(file, b"weighty")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(HubError, match=r"damaged model\.safetensors.*offline"):
        find_checkpoint("org/name", None)
    assert file.read_bytes() == b"weighty"


def test_weights_that_arrive_damaged_are_refused(hub):
    hub.garbled[b"weights"] = b"weighty"
    with pytest.raises(HubError, match=r"model\.safetensors, and a new download does not match"):
        find_checkpoint("org/name", None)


def test_weights_whose_content_was_deleted_are_downloaded_again(hub):
    file = find_checkpoint("org/name", None).folder / WEIGHTS
    os.remove(file.resolve())
    find_checkpoint("org/name", None)
    assert file.read_bytes() == b"weights"


def test_a_download_reports_no_usage(hub):
    find_checkpoint("org/name", None)
    assert any(path.startswith("/chunks/") for path in hub.asked) is hub.uses_xet
    assert not [path for path in hub.asked if "telemetry" in path]
    assert not [agent for agent in hub.agents if "torch/" in agent or "agent/" in agent]
