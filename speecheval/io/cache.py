"""The user's cache of downloads, graphs and engines.

Each entry is a folder that is named by a digest of its key. The entry's key.json lists its files
with their checksums, so that damage is noticed.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Any

from filelock import FileLock, Timeout

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.files import (
    compute_digest,
    file_sha256,
    file_stamp,
    naming_full_disk,
    new_folder,
    to_json,
    write_atomically,
)
from speecheval.measure.memory import forget_peak

# File systems round their timestamps, so a file modified this recently can change again unnoticed.
_SETTLED_S = 2.0
_CONTENTS = "key.json"
ENCODER_OUTPUTS = "encoder_outputs"
_DOWNLOADS = ("corpora", "checkpoints")
_private_root: ContextVar[Path | None] = ContextVar("private_root", default=None)


@dataclass(frozen=True)
class HashedFile:
    """A file's SHA-256, with its inode and its `file_stamp` from just before it was hashed."""

    path: Path
    inode: int
    stamp: list[int]
    sha256: str


_hashed: ContextVar[list[HashedFile] | None] = ContextVar("hashed", default=None)


@contextmanager
def cache_in(folder: Path | None) -> Iterator[None]:
    """Use `folder` as the cache within a `with` block. None selects the user's cache."""
    token = _private_root.set(folder)
    try:
        yield
    finally:
        _private_root.reset(token)


def cache_root() -> Path:
    """Return $SPEECHEVAL_CACHE, or `speecheval` under the user's cache folder."""
    if chosen := os.environ.get("SPEECHEVAL_CACHE"):
        return Path(chosen).expanduser()
    return _user_cache() / "speecheval"


def hub_cache_dir() -> Path:
    """Return the folder for downloads from the Hugging Face hub.

    The first of these variables that is set decides: $HF_HUB_CACHE, $HUGGINGFACE_HUB_CACHE,
    $HF_HOME, $SPEECHEVAL_CACHE. If none is set, the result is the hub's default folder.
    """
    if chosen := os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE"):
        return Path(os.path.expandvars(chosen)).expanduser()
    if hub_home := os.environ.get("HF_HOME"):
        return Path(os.path.expandvars(hub_home)).expanduser() / "hub"
    if os.environ.get("SPEECHEVAL_CACHE"):
        return cache_root() / "huggingface"
    return _user_cache() / "huggingface" / "hub"


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def cache_directory(kind: str) -> Path:
    """Return the cache's subfolder `kind`, such as `graphs`, and create it if it is missing."""
    folder = (_private_root.get() or cache_root()) / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RequestError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set SPEECHEVAL_CACHE to a folder that you can write to."
        ) from error
    return folder


def folder_size(folder: Path) -> int:
    """Count the bytes in a folder, without following links."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # Another process may be writing an entry.
                total += Path(parent, name).lstat().st_size
    return total


def cached_folder(kind: str, key: Any, build: Callable[[Path], object]) -> Path:
    """Return the cached folder for `key`. If it is missing or damaged, call `build` to fill it.

    When several processes ask for the same entry, only one builds it and the others wait.
    """
    folder = cache_directory(kind) / compute_digest(key)
    if _is_whole(folder):
        return folder
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        with naming_full_disk(folder):
            lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to finish %s", folder)
        lock.acquire()
    except OSError as error:
        raise RequestError(
            f"{folder} is {'damaged' if folder.exists() else 'missing'}, and cannot be written: "
            f"{error.strerror}. Set SPEECHEVAL_CACHE to a folder that you can write to."
        ) from error
    try:
        if not _is_whole(folder):
            _discard(folder)
            with new_folder(folder) as draft:
                build(draft)
                _list_contents(draft, key)
            forget_peak()
    finally:
        lock.release()
    return folder


def _discard(folder: Path) -> None:
    """Delete a damaged cache entry, and any temporary folders left by attempts to build it.

    If the entry is a download that has lost its list of checksums, raise and delete nothing. The
    files may be intact, and would be slow to download again.
    """
    if any(folder.glob("*")):
        if folder.parent.name in _DOWNLOADS and _listed_files(folder) is None:
            raise RequestError(
                f"The download in {folder} has no list of its files, so it cannot be checked. To "
                "keep it, move the folder out of the cache, and give its new path as data.path (a "
                "corpus) or its model file as model.path. To download it again, delete the folder."
            )
        log.warning("Building %s again: it is damaged, or of an earlier release.", folder)
    for stale in (folder, *folder.parent.glob(f".{folder.name}.*.draft")):
        rmtree(stale, ignore_errors=True)


def _list_contents(folder: Path, key: Any) -> None:
    files = {
        str(file.relative_to(folder)): [file_stamp(file), file_sha256(file)]
        for file in folder.rglob("*")
        if file.is_file() and file != folder / _CONTENTS
    }
    write_atomically(folder / _CONTENTS, to_json({"key": key, "files": files}))


def _listed_files(folder: Path) -> list[tuple[Path, list[int], str]] | None:
    """Return the path, `file_stamp` and SHA-256 of each file listed in a cache entry's key.json.

    Return None if key.json is missing or has no such list.
    """
    try:
        files = json.loads((folder / _CONTENTS).read_bytes())["files"]
        return [(folder / name, stamp, sha256) for name, (stamp, sha256) in files.items()]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_whole(folder: Path) -> bool:
    """Tell whether all of a cache entry's files still match the checksums in its key.json.

    To save time, a file is hashed only if its size or timestamps have changed.
    """
    files = _listed_files(folder)
    try:
        return files is not None and all(
            file_stamp(file) == stamp or remembered_sha256(file) == sha256
            for file, stamp, sha256 in files
        )
    except OSError:
        return False


def cached_value(kind: str, key: Any, compute: Callable[[], Any]) -> Any:
    """Return the JSON value cached for `key`. If it is not cached, call `compute` and cache it."""
    folder = cached_folder(
        kind, key, lambda draft: write_atomically(draft / "value.json", to_json(compute()))
    )
    return json.loads((folder / "value.json").read_bytes())


def content_digest(paths: Iterable[Path]) -> str:
    """Return one short digest of the contents of all these files."""
    files = [
        HashedFile(path.absolute(), path.stat().st_ino, file_stamp(path), remembered_sha256(path))
        for path in paths
    ]
    if (hashed := _hashed.get()) is not None:
        hashed += files
    return compute_digest([file.sha256 for file in files])


@contextmanager
def listing_hashed_files() -> Iterator[list[HashedFile]]:
    """Yield a list that gains each file which `content_digest` hashes within the `with` block."""
    hashed: list[HashedFile] = []
    token = _hashed.set(hashed)
    try:
        yield hashed
    finally:
        _hashed.reset(token)


def remembered_sha256(path: Path) -> str:
    """Return a file's SHA-256, which is cached until the file is modified."""
    stat = path.stat()
    if time.time() - stat.st_ctime < _SETTLED_S:
        return file_sha256(path)
    stamp = [str(path.resolve()), stat.st_ino, *file_stamp(path)]
    note = (_private_root.get() or cache_root()) / "digests" / compute_digest(stamp)
    with suppress(OSError, ValueError):
        sha256 = note.read_text()
        if re.fullmatch("[0-9a-f]{64}", sha256):
            return sha256
    sha256 = file_sha256(path)
    # If the cache is read-only or full, the file is simply read again next time.
    with suppress(OSError, RequestError):
        write_atomically(note, sha256)
    return sha256
