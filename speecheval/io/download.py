"""Download a large file, and resume when the connection breaks."""

import http.client
import urllib.error
import urllib.request
from pathlib import Path

from speecheval.console import log, progress
from speecheval.errors import RequestError
from speecheval.io.files import file_sha256

_TIMEOUT_S = 30
_ATTEMPTS_WITHOUT_PROGRESS = 3


def download(url: str, sha256: str | None, partial: Path) -> None:
    """Download `url` to the file `partial`. If the file is partly downloaded already, resume."""
    log.info("Downloading %s", url)
    partial.touch()
    stalls, largest_size = 0, partial.stat().st_size
    while True:
        try:
            _fetch_rest(url, partial)
            break
        except ValueError as error:
            raise RequestError(f"Cannot download {url}: {error}.") from error
        except (OSError, http.client.HTTPException) as error:
            size = partial.stat().st_size
            stalls = 0 if size > largest_size else stalls + 1
            largest_size = max(size, largest_size)
            if stalls == _ATTEMPTS_WITHOUT_PROGRESS or isinstance(error, urllib.error.HTTPError):
                raise RequestError(
                    f"Cannot download {url}: {getattr(error, 'reason', error)}. Run the command "
                    "again to resume the download, or give the path of a local copy."
                ) from error
    if sha256 and (found := file_sha256(partial)) != sha256:
        partial.unlink()
        raise RequestError(
            f"{url} came with the checksum {found}, not {sha256}, and was deleted. Try again."
        )


def _fetch_rest(url: str, partial: Path) -> None:
    start = partial.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_S)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return
        raise
    with response:
        start = start if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
        total = start + response.length if response.length else None
        with (
            partial.open("ab" if start else "wb") as file,
            progress("Downloading", total=total, initial=start, unit="B", unit_scale=True) as bar,
        ):
            while block := response.read1(1 << 20):
                bar.update(file.write(block))
    if total and partial.stat().st_size < total:
        raise ConnectionError("the connection closed early")
