"""Downloads from the hub, and whether a copy in its cache is whole."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from speecheval.console import log, quiet_libraries
from speecheval.errors import RequestError
from speecheval.io.cache import hub_cache_dir, remembered_sha256

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())


def download(
    repo: str,
    revision: str | None,
    settings: list[str],
    weights: Sequence[list[str]],
    advice: str = "",
    *,
    lacking: Callable[[Path], list[str]] = lambda folder: [],
) -> Path:
    """Fetch the settings and the first kind of weights that the repository has.

    A cached copy is taken without asking the hub if the hub's cached listing shows it whole or,
    with no listing, if `lacking` names no file. So a sweep stays on one commit, and a machine with
    no network does not wait. Any other copy is completed, at its own commit.
    """
    from huggingface_hub.errors import IncompleteSnapshotError

    if not _HUB_ID.fullmatch(repo):
        raise RequestError(f"model.path={repo} does not exist, and is no hub id such as org/name.")
    missing = ""
    for choice in weights:
        with suppress(OSError, ValueError):
            try:
                folder = _snapshot(repo, revision, settings + choice, local=True)
            except IncompleteSnapshotError as error:
                revision, missing = Path(error.snapshot_path).name, "Its cached copy lacks files. "
                continue
            if files := matching(folder, choice):
                is_listed = (folder.parents[1] / "trees" / f"{folder.name}.json").is_file()
                names = _remove_damaged(files) or ([] if is_listed else lacking(folder))
                if not names:
                    return folder
                revision, missing = folder.name, f"Its cached copy lacks {', '.join(names)}. "
                break
    log.info("Fetching %s from the hub", repo)
    for choice in weights:
        try:
            folder = _snapshot(repo, revision, settings + choice, local=False)
        except Exception as error:  # The hub's client raises its HTTP library's errors too.
            raise HubError(f"{_why_not(repo, error)} {missing}{advice}".strip()) from error
        if files := matching(folder, choice):
            # With no network, the hub's client gives back the copy that it has.
            is_listed = (folder.parents[1] / "trees" / f"{folder.name}.json").is_file()
            if not is_listed and (names := lacking(folder)):
                raise HubError(
                    f"The hub is out of reach, and the copy of {repo} lacks {', '.join(names)}."
                )
            if names := _remove_damaged(files):
                raise HubError(f"The hub's {names[0]} for {repo} does not match its own digest.")
            return folder
    wanted = " or ".join(choice[0] for choice in weights)
    raise HubError(f"The hub gave no {wanted} for {repo}. {missing}{advice}".strip())


def _remove_damaged(files: Sequence[Path]) -> list[str]:
    """The hub's cache names each large file by its SHA-256."""
    damaged = [
        file
        for file in files
        if re.fullmatch("[0-9a-f]{64}", name := file.resolve().name)
        and remembered_sha256(file) != name
    ]
    for file in damaged:
        log.warning("%s is damaged, and is removed from the hub's cache.", file)
        file.resolve().unlink()
        file.unlink()
    return [file.name for file in damaged]


def _snapshot(repo: str, revision: str | None, patterns: list[str], *, local: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """Draws on a terminal, and stays out of logs and pipes."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": None, "leave": False})

    with quiet_libraries():
        folder = snapshot_download(
            repo,
            revision=revision,
            cache_dir=hub_cache_dir(),
            allow_patterns=patterns,
            # The hub's * crosses folders.
            ignore_patterns=None if any("/" in pattern for pattern in patterns) else "*/*",
            local_files_only=local,
            tqdm_class=Bar,
        )
    return Path(folder)


class HubError(RequestError):
    """The hub refused a model, or could not be reached."""


def _why_not(repo: str, error: BaseException) -> str:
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
        f"The hub is offline or out of reach, and {repo} is not in its cache "
        f"({type(error).__name__}). Connect once, or give a folder as model.path."
    )
