"""The user's cache folder: downloads, graphs and engines, each named by what it was made from."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from shutil import rmtree
from typing import Any

from filelock import FileLock, Timeout

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.files import compute_digest, file_sha256, new_folder, to_json, write_atomically
from speecheval.measure.memory import forget_peak

# File systems round their timestamps, so a file this young may change again under the same one.
_SETTLED_S = 2.0
_private_root: ContextVar[Path | None] = ContextVar("private_root", default=None)


@contextmanager
def cache_in(folder: Path | None) -> Iterator[None]:
    """Keep what this block caches in another folder, for things that will not be met again."""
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
    """Return where the hub's downloads go.

    They follow $SPEECHEVAL_CACHE, unless the hub's own variables place them. With neither set
    they stay in the hub's usual folder, shared with other programs.
    """
    placed = os.environ.get("HF_HOME") or os.environ.get("HF_HUB_CACHE")
    if os.environ.get("SPEECHEVAL_CACHE") and not placed:
        return cache_root() / "huggingface"
    if chosen := os.environ.get("HF_HUB_CACHE"):
        return Path(chosen).expanduser()
    return Path(placed or _user_cache() / "huggingface").expanduser() / "hub"


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()


def cache_directory(kind: str) -> Path:
    """Return the cache's folder for one kind of thing, creating it if need be."""
    folder = (_private_root.get() or cache_root()) / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RequestError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Set SPEECHEVAL_CACHE to a folder that you can write to."
        ) from error
    return folder


def cached_folder(kind: str, key: Any, build: Callable[[Path], object]) -> Path:
    """Return the folder for `key`, which `build` fills once however many processes ask."""
    folder = cache_directory(kind) / compute_digest(key)
    if folder.is_dir():
        return folder
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to finish %s", folder)
        lock.acquire()
    try:
        if not folder.is_dir():
            for abandoned in folder.parent.glob(f".{folder.name}.*.draft"):
                rmtree(abandoned, ignore_errors=True)
            with new_folder(folder) as draft:
                build(draft)
                (draft / "key.json").write_text(to_json(key), encoding="utf-8")
            forget_peak()
    finally:
        lock.release()
    return folder


def cached_value(kind: str, key: Any, compute: Callable[[], Any]) -> Any:
    """Return what `compute` gave for `key`, as it comes back from JSON."""
    folder = cached_folder(
        kind, key, lambda draft: write_atomically(draft / "value.json", to_json(compute()))
    )
    return json.loads((folder / "value.json").read_bytes())


def content_digest(paths: Iterable[Path]) -> str:
    """Name files by their bytes. A file is read again only once it has been touched."""
    return compute_digest([remembered_sha256(path) for path in paths])


def remembered_sha256(path: Path) -> str:
    stat = path.stat()
    if time.time() - stat.st_ctime < _SETTLED_S:
        return file_sha256(path)
    # ctime, unlike mtime, cannot be put back by `cp -p` or `touch`.
    stamp = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    note = cache_directory("digests") / compute_digest(stamp)
    if not note.exists():
        write_atomically(note, file_sha256(path))
    return note.read_text()
