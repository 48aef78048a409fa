"""Download models from the hub, and check that a copy in the hub's cache is complete.

Other programs share that cache, so only the hub's own client ever changes it.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

from speecheval.console import log, quiet_libraries
from speecheval.errors import RequestError
from speecheval.io.cache import hub_cache_dir, remembered_sha256

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class HubError(RequestError):
    """The hub refused a model, or could not be reached."""


def matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())


def download(
    repo: str,
    revision: str | None,
    *,
    settings: list[str],
    weights: Sequence[list[str]],
    advice: str = "",
    lacking: Callable[[Path], list[str]] = lambda folder: [],
) -> Path:
    """Download a model from the hub, unless it is cached, and return its folder.

    Files that match the patterns in `settings` are always downloaded. `weights` has one list of
    patterns for each weight format, and only the first format that the repository has is
    downloaded.

    A complete copy in the cache is used without contacting the hub, so a sweep stays on one commit
    and an offline machine does not wait. An incomplete copy is completed from the same commit.

    `lacking(folder)` names the files that a cached copy is missing. It is called only if the hub's
    client has no cached list of the repository's files to check the copy against.
    """
    from huggingface_hub.errors import IncompleteSnapshotError

    if not _HUB_ID.fullmatch(repo):
        raise RequestError(
            f"model.path={repo} does not exist, and is not a hub id such as org/name."
        )
    missing = ""
    for choice in weights:
        try:
            folder = _snapshot(repo, revision, settings + choice, local_files_only=True)
        except IncompleteSnapshotError as error:
            revision, missing = Path(error.snapshot_path).name, "Its cached copy lacks files. "
            continue
        except (OSError, ValueError):  # It is not in the cache.
            continue
        if matching(folder, choice):
            names = [] if _is_listed(folder) else lacking(folder)
            if not names:
                _repair(repo, folder, settings + choice)
                return folder
            revision, missing = folder.name, f"Its cached copy lacks {', '.join(names)}. "
            break
    log.info("Fetching %s from the hub", repo)
    for choice in weights:
        try:
            folder = _snapshot(repo, revision, settings + choice)
        except Exception as error:  # The hub's client raises its HTTP library's errors too.
            raise HubError(f"{_why_not(repo, error)} {missing}{advice}".strip()) from error
        if matching(folder, choice):
            # With no network, the hub's client gives back the copy that it has.
            names = [] if _is_listed(folder) else lacking(folder)
            if names:
                raise HubError(
                    f"The hub is out of reach, and the copy of {repo} lacks {', '.join(names)}."
                )
            _repair(repo, folder, settings + choice)
            return folder
    wanted = " or ".join(choice[0] for choice in weights)
    raise HubError(f"The hub gave no {wanted} for {repo}. {missing}{advice}".strip())


def _is_listed(folder: Path) -> bool:
    """Tell whether the hub's client has cached the list of files for the snapshot in `folder`."""
    return (folder.parents[1] / "trees" / f"{folder.name}.json").is_file()


def _repair(repo: str, folder: Path, patterns: list[str]) -> None:
    """Download again each file that does not match the hub's checksum."""
    from huggingface_hub import hf_hub_download

    damaged = [file for file in matching(folder, patterns) if _is_damaged(file)]
    if not damaged:
        return
    names = [str(file.relative_to(folder)) for file in damaged]
    problem = f"The cached copy of {repo} has a damaged {' and '.join(names)}"
    log.warning("%s, which will be downloaded again.", problem)
    try:
        for name in names:
            with quiet_libraries():
                hf_hub_download(
                    repo,
                    name,
                    revision=folder.name,
                    cache_dir=hub_cache_dir(),
                    force_download=True,
                    tqdm_class=_progress_bar(),
                )
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise HubError(f"{problem}. {_why_not(repo, error)}") from error
    if any(_is_damaged(file) for file in damaged):
        raise HubError(
            f"{problem}, and a new download does not match the hub's checksum either. "
            "Check the connection, and any proxy or mirror, and try again."
        )


def _is_damaged(file: Path) -> bool:
    """Tell whether a file in the hub's cache fails to match its checksum.

    The file is a symlink to `blobs/<checksum>`: SHA-256 for a large file, and git's SHA-1 for a
    small one. The blob may itself link to a file named by a Xet hash, so only the first link is
    followed.
    """
    checksum = file.readlink().name if file.is_symlink() else ""
    if re.fullmatch("[0-9a-f]{64}", checksum):
        return remembered_sha256(file) != checksum
    if re.fullmatch("[0-9a-f]{40}", checksum):
        content = file.read_bytes()
        # Some mirrors of the hub give the SHA-1 of the content alone.
        candidates = (b"blob %d\0" % len(content) + content, content)
        return all(hashlib.sha1(data).hexdigest() != checksum for data in candidates)
    return False


def _progress_bar() -> Any:
    """Return a progress bar class that draws only on a terminal."""
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": None, "leave": False})

    return Bar


def _snapshot(
    repo: str, revision: str | None, patterns: list[str], *, local_files_only: bool = False
) -> Path:
    from huggingface_hub import snapshot_download

    with quiet_libraries():
        folder = snapshot_download(
            repo,
            revision=revision,
            cache_dir=hub_cache_dir(),
            allow_patterns=patterns,
            # In the hub's patterns, * also matches files in subfolders.
            ignore_patterns=None if any("/" in pattern for pattern in patterns) else "*/*",
            local_files_only=local_files_only,
            tqdm_class=_progress_bar(),
        )
    return Path(folder)


def _why_not(repo: str, error: BaseException) -> str:
    """Explain why a download failed, and what to do about it."""
    cause: BaseException | None = error
    while cause is not None:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                return f"The hub cannot serve {repo} now (HTTP {status}). Try again later."
            return (
                f"The hub refused {repo} (HTTP {status}), and no folder has that name. Check the "
                "name and model.revision; for a gated or private model, run `hf auth login`."
            )
        cause = cause.__cause__
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot store {repo} from the hub: {error.strerror}."
    return (
        f"The hub is offline or out of reach, and its cache has no whole copy of {repo} "
        f"({type(error).__name__}). Connect once, or give a folder as model.path."
    )
