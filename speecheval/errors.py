"""The errors that are shown to the user as one message, and helpers that word those messages."""

import difflib
import importlib
import json
import shlex
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlparse

from speecheval.masking import mask_message

INTERRUPTED = 128 + signal.SIGINT
_MAX_SUGGESTED = 3
_MAX_LISTED = 16
_MIN_SIMILARITY = 0.6
_WRONG_GROUP_FACTOR = 0.9


class SpeechevalError(Exception):
    """An error that stops a command and is shown as one message, with any secrets masked."""

    exit_status = 1

    def __init__(self, *args: object) -> None:
        super().__init__(*(mask_message(each) if isinstance(each, str) else each for each in args))


class RequestError(SpeechevalError):
    """An error in what the user asked for, such as a bad config key, value, file or model."""

    exit_status = 2


class UnsupportedError(RequestError):
    """The request is valid, but this machine or this runtime cannot run it."""


@contextmanager
def masking_errors() -> Iterator[None]:
    """Catch any exception whose traceback would show a secret, and raise a masked copy."""
    try:
        yield
    except Exception as error:
        messages = "\n".join(map(str, _chain(error)))
        if mask_message(messages) == messages:
            raise
        if isinstance(error, SpeechevalError):
            masked = error
        else:
            masked = SpeechevalError(f"{type(error).__name__}: {first_line(error)}")
        masked.add_note(mask_message("".join(traceback.format_exception(error))))
        raise masked from None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, followed by the exceptions that caused it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, with secrets masked."""
    lines = mask_message(str(error)).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests what the user may have meant by an unknown name."""
    similarity = {choice: _similarity(name, choice) for choice in sorted(choices)}
    nearest = sorted(similarity, key=lambda choice: -similarity[choice])[:_MAX_SUGGESTED]
    best = max(similarity.values(), default=0)
    if best >= _MIN_SIMILARITY:
        tied = [choice for choice in nearest if similarity[choice] == best]
        return f"Did you mean {' or '.join(tied)}?"
    if len(similarity) <= _MAX_LISTED:
        return f"Choose from: {', '.join(similarity)}."
    return f"The nearest of the {len(similarity)} choices are: {', '.join(nearest)}."


def _similarity(name: str, choice: str) -> float:
    """Rate from 0 to 1 how much two names, which may be dotted keys, resemble each other."""

    def ratio(first: str, second: str) -> float:
        return difflib.SequenceMatcher(None, first.lower(), second.lower()).ratio()

    group, _, key = name.rpartition(".")
    choice_group, _, choice_key = choice.rpartition(".")
    if group in (choice_group, choice):
        # A shared group would make any two keys look alike, such as padding.foo and padding.mode.
        return ratio(key, choice_key)
    # The key may be right and its group wrong or missing, as in max_seconds for data.max_seconds.
    return max(ratio(name, choice), _WRONG_GROUP_FACTOR * ratio(key, choice_key))


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency. If that fails, raise an error with the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs the '{extra}' extra ({first_line(error)}). "
            f"Run: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """Return the pip command that installs an extra from wherever speecheval was installed from."""
    from importlib import metadata

    pip = [sys.executable, "-m", "pip", "install"]
    try:
        origin = json.loads(
            metadata.distribution("speecheval").read_text("direct_url.json") or "{}"
        )
    except metadata.PackageNotFoundError:
        origin = {"url": Path(__file__).parents[1].as_uri(), "dir_info": {"editable": True}}
    wanted = f"speecheval[{extra}]"
    if vcs := origin.get("vcs_info"):
        wanted += f" @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    elif origin.get("dir_info", {}).get("editable"):
        pip, wanted = [*pip, "-e"], f"{unquote(urlparse(origin['url']).path)}[{extra}]"
    elif origin:
        wanted += f" @ {origin['url']}"
    return shlex.join([*pip, wanted])
