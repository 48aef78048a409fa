"""The check that keeps a command from writing over a file that it reads."""

from collections.abc import Iterable
from pathlib import Path

from speecheval.errors import RequestError


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raise a RequestError if an output file is also an input file, even through a link."""
    existing = {_file_id(output): output for output in outputs if output.is_file()}
    if not existing:
        return
    for path in inputs:
        if path.is_file() and (output := existing.get(_file_id(path))):
            raise RequestError(
                f"Writing {output} would overwrite the input {path}. "
                "Choose another place for the output, or move the input."
            )


def _file_id(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino
