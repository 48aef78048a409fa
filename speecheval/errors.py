"""The errors that reach a user as one message, each with its exit status."""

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


class SpeechevalError(Exception):
    """A run could not be finished."""

    exit_status = 1

    def __init__(self, *args: object) -> None:
        super().__init__(*(mask_message(each) if isinstance(each, str) else each for each in args))


class RequestError(SpeechevalError):
    """The request is wrong: a bad key, value, file or model."""

    exit_status = 2


class UnsupportedError(RequestError):
    """The request is sound, but this machine or this runtime cannot run it."""


@contextmanager
def masking_errors() -> Iterator[None]:
    """Replace an exception whose traceback would show a secret with one that has it masked."""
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
    """Yield an exception, and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def first_line(error: BaseException) -> str:
    """Return what another library's exception says, without its pages of advice."""
    lines = mask_message(str(error)).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence naming the nearest choice, or all of them if none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs the '{extra}' extra ({first_line(error)}). "
            f"Run: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """Return the command that adds an extra to this environment, from where speecheval came."""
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
