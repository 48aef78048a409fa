"""Keep a job's secrets out of the pickle that a launcher writes to disk."""

import io
import json
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from speecheval.errors import RequestError
from speecheval.masking import holds_secret

T = TypeVar("T")

_VARIABLE = "SPEECHEVAL_SEALED_VALUES"


@contextmanager
def sealed(tasks: Sequence[Callable[[], T]]) -> Iterator[list[Callable[[], T]]]:
    """Yield the tasks in a form that pickles without their secrets.

    Within the block the secrets are in an environment variable, which a launcher's jobs inherit.
    """
    secrets: list[str | int] = []
    pickles = [_dump(task, secrets) for task in tasks]
    if not secrets:
        yield list(tasks)
        return
    os.environ[_VARIABLE] = json.dumps(secrets)
    try:
        yield [partial(_load_and_run, each) for each in pickles]
    finally:
        del os.environ[_VARIABLE]


def _dump(task: object, secrets: list[str | int]) -> bytes:
    """Pickle a task, writing each secret's index in the list `secrets` in place of its value.

    A secret that is not yet in the list is appended.
    """

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if type(value) not in (str, int) or not holds_secret(str(value)):
                return None
            if value not in secrets:
                secrets.append(value)
            return str(secrets.index(value))

    stream = io.BytesIO()
    Pickler(stream).dump(task)
    return stream.getvalue()


def _load_and_run(pickled: bytes) -> Any:
    if _VARIABLE not in os.environ:
        raise RequestError(
            "The job's secrets did not reach it. They are passed in environment variables, so the "
            "launcher must export the environment to its jobs, as sbatch does by default."
        )
    secrets = json.loads(os.environ[_VARIABLE])

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: str) -> Any:
            return secrets[int(index)]

    return Unpickler(io.BytesIO(pickled)).load()()
