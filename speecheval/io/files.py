"""Atomic writes, which an interruption cannot damage, and digests of files and values."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shutil import disk_usage, rmtree
from typing import Any

from speecheval.errors import RequestError

_NO_ROOM_BYTES = 1 << 16


def packaged(name: str) -> Path:
    """Return the path of the `conf` or `data` folder, in an installed wheel or in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file's content atomically. Text is written as UTF-8, with line ends unchanged."""
    path = path.resolve()
    draft = _draft_path(path)
    try:
        with naming_full_disk(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
                stream.flush()
                os.fsync(stream.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder, which is renamed to `path` if the `with` block succeeds."""
    draft = _draft_path(path)
    try:
        with naming_full_disk(path):
            draft.mkdir(parents=True)
            yield draft
            draft.rename(path)
    finally:
        rmtree(draft, ignore_errors=True)


class DiskFullError(RequestError):
    def __init__(self, path: Path | str) -> None:
        super().__init__(
            f"Cannot write {path}: the disk is full. Make room, or choose another folder."
        )


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Turn an exception in the `with` block into DiskFullError if a full disk caused it.

    Some libraries raise an unrelated error on a full disk, so the free space at `path` is checked
    as well as the error code.
    """
    try:
        yield
    except Exception as error:
        code = getattr(error, "errno", None)
        is_full = isinstance(error, DiskFullError) or code in (errno.ENOSPC, errno.EDQUOT)
        with suppress(OSError):
            is_full = is_full or disk_usage(path.parent).free < _NO_ROOM_BYTES
        if is_full:
            raise DiskFullError(path) from error
        raise


def file_stamp(path: Path) -> list[int]:
    """Return a file's size, mtime and ctime, for detecting that the file has changed.

    ctime is included because a program can restore mtime after writing.
    """
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _draft_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")


def to_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str) + "\n"


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_digest(value: Any) -> str:
    """Return a short, stable hash of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
