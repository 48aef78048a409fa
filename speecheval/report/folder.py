"""The report's folder: replace what an earlier report wrote there, and nothing else."""

from collections.abc import Mapping
from pathlib import Path

from speecheval.errors import RequestError
from speecheval.io.files import write_atomically

TABLES = ("table", "by_set", "breakdown", "keywords", "bench")
_PLOTS = ("wer_vs_speed", "stages", "throughput", "latency")
FILE_NAMES = (
    "index.html",
    "methods.md",
    "keywords_missed.csv",
    *(f"{table}.{kind}" for table in TABLES for kind in ("md", "tex")),
    *(f"{table}.csv" for table in TABLES if table != "bench"),
    *(f"{plot}.{kind}" for plot in _PLOTS for kind in ("png", "pdf")),
)
# Lists the files that the last report wrote.
_WRITTEN = ".written"


def replace_report(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Write a report's files, and remove those that only the previous report had."""
    previous = _previous_files(folder)
    for name in files:
        if name not in previous and (folder / name).exists():
            raise RequestError(
                f"The report would overwrite {folder / name}, which no report wrote. "
                "Move that file."
            )
    # If the writing is interrupted, the next report must recognise the files of both.
    write_atomically(folder / _WRITTEN, "\n".join(sorted({*previous, *files})))
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in previous - files.keys():
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / _WRITTEN, "\n".join(sorted(files)))


def _previous_files(folder: Path) -> set[str]:
    if (listing := folder / _WRITTEN).exists():
        return set(listing.read_text(encoding="utf-8").split()) & set(FILE_NAMES)
    page = folder / "index.html"
    if not (page.exists() and b"<title>speecheval report</title>" in (html := page.read_bytes())):
        return set()
    # A report with no list: its page shows whether it had the tables that are made on request.
    absent = tuple(
        name for name in ("breakdown", "keywords") if f'id="{name}"'.encode() not in html
    )
    return {name for name in FILE_NAMES if not name.startswith(absent)}
