"""Reading and writing files so that an interruption damages nothing."""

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
    """Return `conf` or `data`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace a file's content in one step. Text is written as UTF-8, line ends unchanged."""
    path = path.resolve()
    draft = _draft_path(path)
    try:
        with naming_full_disk(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with naming_full_disk(path), draft.open("wb") as stream:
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
    """Yield a draft folder that takes the name `path` only once it is complete."""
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
    """Libraries report a full disk in ways of their own, so the disk itself is asked too."""
    try:
        yield
    except Exception as error:
        is_full = isinstance(error, DiskFullError) or getattr(error, "errno", None) in (
            errno.ENOSPC,
            errno.EDQUOT,
        )
        with suppress(OSError):
            is_full = is_full or disk_usage(path.parent).free < _NO_ROOM_BYTES
        if is_full:
            raise DiskFullError(path) from error
        raise


def file_stamp(path: Path) -> list[int]:
    """Return what changes whenever a file is written. Unlike mtime, ctime cannot be put back."""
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
    """Return a short, stable name for any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
