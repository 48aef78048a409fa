"""Turn an exception into an error message, and record it as a failed run."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from speecheval.errors import RequestError, SpeechevalError, first_line
from speecheval.masking import mask_message

_LONGEST_ERROR = 1000


def describe_error(error: BaseException) -> str:
    if isinstance(error, SpeechevalError):
        return str(error)
    if isinstance(error, SystemExit):
        return mask_message(f"The job called sys.exit({error.code!r}).")
    return f"{type(error).__name__}: {first_line(error)}"


def describe_failure(error: str, details: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return what to store for a failed run: `({"error": summary}, {"error.txt": text})`.

    The summary is `error`, shortened to fit a CSV cell. The text is all of `error` and `details`.
    """
    error, details = mask_message(error), mask_message(details)
    summary = " ".join(error.split())
    if len(summary) > _LONGEST_ERROR:
        summary = f"{summary[:_LONGEST_ERROR]}... (see error.txt)"
    return {"error": summary}, {"error.txt": f"{error}\n\n{details}".strip() + "\n"}


@contextmanager
def storing_failure(save: Callable[[str, str, str], Path | str | None]) -> Iterator[None]:
    """Record any exception in the `with` block by calling `save(status, message, traceback)`.

    `save` returns the folder that it wrote, if any. The exception is then raised again as a
    SpeechevalError. A RequestError is raised unchanged and is not recorded.
    """
    try:
        yield
    except RequestError:
        raise
    except (Exception, SystemExit) as error:
        message = describe_error(error)
        if folder := save("failed", message, traceback.format_exc()):
            message += f"\nThe traceback is in {Path(folder, 'error.txt')}"
        raise SpeechevalError(message) from error
