"""The user's cache folder: downloads, graphs and engines, each named by what it was made from."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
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

# File systems round their timestamps, so a file this young may change again under the same one.
_SETTLED_S = 2.0
_CONTENTS = "key.json"
_DOWNLOADS = ("corpora", "checkpoints")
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
    """Return the folder for `key`, which `build` fills once however many processes ask.

    An entry lists its files' digests, and is built again if any is gone or has changed.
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
            if folder.exists():
                log.info("Building %s again: it is damaged, or of an earlier release.", folder)
            for stale in (folder, *folder.parent.glob(f".{folder.name}.*.draft")):
                rmtree(stale, ignore_errors=True)
            with new_folder(folder) as draft:
                build(draft)
                _list_contents(draft, key)
            forget_peak()
    finally:
        lock.release()
    return folder


def _list_contents(folder: Path, key: Any) -> None:
    files = {
        str(file.relative_to(folder)): [file_stamp(file), file_sha256(file)]
        for file in folder.rglob("*")
        if file.is_file() and file != folder / _CONTENTS
    }
    write_atomically(folder / _CONTENTS, to_json({"key": key, "files": files}))


def _is_whole(folder: Path) -> bool:
    """A file is read only if it has been touched since it was listed."""
    try:
        listed = json.loads((folder / _CONTENTS).read_bytes())
        if isinstance(listed, list):
            # Release 0.1 listed no files. Its downloads are kept, and their readers check them.
            return folder.parent.name in _DOWNLOADS
        return all(
            file_stamp(folder / name) == stamp or remembered_sha256(folder / name) == sha256
            for name, (stamp, sha256) in listed["files"].items()
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False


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
    stamp = [str(path.resolve()), stat.st_ino, *file_stamp(path)]
    note = (_private_root.get() or cache_root()) / "digests" / compute_digest(stamp)
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", sha256 := note.read_text()):
            return sha256
    sha256 = file_sha256(path)
    # A cache that is read-only or full only costs the time of reading the file again.
    with suppress(OSError, RequestError):
        write_atomically(note, sha256)
    return sha256
