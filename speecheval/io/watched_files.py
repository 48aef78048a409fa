"""Notice when a model's files change after they were hashed.

A model's files are hashed when a job starts, and read later. Some libraries never copy the weights,
and keep the file mapped into memory. If a file changed meanwhile, the run would store a hash that
does not match the weights it used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from speecheval.errors import SpeechevalError
from speecheval.io.cache import HashedFile, remembered_sha256
from speecheval.io.files import file_stamp

_ADVICE = "Evaluate a copy that nothing writes to, or start again with the new file."


@dataclass(frozen=True)
class WatchedFiles:
    files: Sequence[HashedFile] = ()

    def require_unchanged(self) -> None:
        """Raise if a file's content has changed. Call this after reading the files."""
        for file in self.files:
            if not (file.path.exists() and _has_same_content(file)):
                raise SpeechevalError(
                    f"{file.path} has changed since speecheval hashed it. {_ADVICE}"
                )

    def require_not_overwritten(self) -> None:
        """Raise if a file was overwritten while it is mapped into this process's memory.

        A file that was replaced by renaming another does no harm, as the old file stays mapped.
        """
        for file in self.files:
            if _was_touched(file) and _is_mapped(file.path) and not _has_same_content(file):
                raise SpeechevalError(
                    f"{file.path} was overwritten while the model was using it. {_ADVICE}"
                )


def _was_touched(file: HashedFile) -> bool:
    """Tell whether a file has a new size or timestamp, but was not deleted or replaced."""
    has_new_stamp = file.path.exists() and file_stamp(file.path) != file.stamp
    return has_new_stamp and file.path.stat().st_ino == file.inode


def _has_same_content(file: HashedFile) -> bool:
    return file_stamp(file.path) == file.stamp or remembered_sha256(file.path) == file.sha256


def _is_mapped(path: Path) -> bool:
    mappings = Path("/proc/self/maps").read_bytes().splitlines()
    last_field = b" " + bytes(path.resolve())
    return any(line.endswith(last_field) for line in mappings)
