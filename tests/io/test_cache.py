"""A cache entry is complete or absent, is built once, and is named by its content."""

import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from speecheval.errors import RequestError
from speecheval.io import cache


def test_an_interrupted_build_leaves_no_entry(empty_cache):
    def interrupted(draft):
        (draft / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached_folder("things", "key", interrupted)
    folder = cache.cached_folder("things", "key", lambda draft: (draft / "whole").touch())
    assert not list(empty_cache.rglob("half"))
    assert (folder / "whole").exists()


def test_what_a_killed_build_left_is_cleared_away(empty_cache):
    folder = cache.cached_folder("things", "key", lambda draft: None)
    left = folder.rename(folder.with_name(f".{folder.name}.0123.draft"))
    cache.cached_folder("things", "key", lambda draft: None)
    assert not left.exists()


def test_many_askers_share_one_build(empty_cache):
    builds = []
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: cache.cached_folder("things", 1, builds.append), range(8)))
    assert (len(builds), len(folders)) == (1, 1)


def test_new_bytes_under_the_same_name_size_and_date_get_a_new_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_S", -1)
    file = tmp_path / "weights"
    file.write_bytes(b"old")
    before, stat = cache.content_digest([file]), file.stat()
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.write_bytes(b"new")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert cache.content_digest([file]) != before


def test_a_cache_that_cannot_be_made_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPEECHEVAL_CACHE", str(tmp_path / "file"))
    with pytest.raises(RequestError, match="SPEECHEVAL_CACHE"):
        cache.cache_directory("graphs")


@pytest.mark.parametrize(
    ("settings", "own", "hub"),
    [
        ({}, "/xdg/speecheval", "/xdg/huggingface/hub"),
        ({"SPEECHEVAL_CACHE": "/big"}, "/big", "/big/huggingface"),
        ({"SPEECHEVAL_CACHE": "/big", "HF_HOME": "/hf"}, "/big", "/hf/hub"),
        ({"HF_HOME": "/hf", "HF_HUB_CACHE": "/models"}, "/xdg/speecheval", "/models"),
    ],
)
def test_one_setting_moves_both_caches(monkeypatch, settings, own, hub):
    for name in ("SPEECHEVAL_CACHE", "HF_HOME", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"XDG_CACHE_HOME": "/xdg", **settings}.items():
        monkeypatch.setenv(name, value)
    assert (cache.cache_root(), cache.hub_cache_dir()) == (Path(own), Path(hub))


def zero(file):
    with file.open("r+b") as stream:
        stream.write(bytes(4))


DAMAGES = {
    "zeroed": zero,
    "cut": lambda file: os.truncate(file, 2),
    "deleted": Path.unlink,
    "unlisted": lambda file: (file.parents[1] / "key.json").unlink(),
    "garbled": lambda file: zero(file.parents[1] / "key.json"),
}


def build(draft):
    (draft / "inner").mkdir()
    (draft / "inner/weights").write_text("the weights")
    time.sleep(0.02)  # A file's stamp moves in ticks of the kernel's clock.


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_entry_is_noticed_and_built_again(empty_cache, damage, caplog):
    caplog.set_level("INFO", "speecheval")
    file = cache.cached_folder("things", "key", build) / "inner/weights"
    damage(file)
    cache.cached_folder("things", "key", build)
    assert file.read_text() == "the weights"
    assert "it is damaged" in caplog.text


@pytest.mark.parametrize("kind", ["corpora", "checkpoints"])
@pytest.mark.parametrize("damage", ["unlisted", "garbled"])
def test_a_download_with_no_list_of_files_is_never_deleted(empty_cache, kind, damage):
    file = cache.cached_folder(kind, "key", build) / "inner/weights"
    DAMAGES[damage](file)
    with pytest.raises(RequestError, match="move the folder out of the cache"):
        cache.cached_folder(kind, "key", None)
    assert file.read_text() == "the weights"


def test_a_warm_entry_is_neither_read_nor_written_and_a_copy_of_it_serves(empty_cache, monkeypatch):
    def read_only(*_):
        raise PermissionError(13, "Read-only file system")

    cache.cached_folder("things", "key", build)
    for name in ("write_atomically", "FileLock"):
        monkeypatch.setattr(cache, name, read_only)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "file_sha256", None)
        cache.cached_folder("things", "key", None)
    monkeypatch.setattr(cache, "_SETTLED_S", -1)
    monkeypatch.setenv("SPEECHEVAL_CACHE", str(shutil.copytree(empty_cache, "copy")))
    assert (cache.cached_folder("things", "key", None) / "inner/weights").exists()


def test_a_full_disk_gets_one_message_with_the_path(cli, tiny, empty_cache, monkeypatch):
    def fsync(descriptor, real=os.fsync):
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith(full):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    for full in (str(empty_cache), os.path.abspath("outputs")):
        done = cli(*tiny, "data.limit=1")
        done.refused("the disk is full", Path(full).name)
        assert done.err.count("error:") == 1
