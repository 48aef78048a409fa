"""The command line, in this process or in a new one."""

import csv
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    def refused(self, *words):
        """Assert the answer to a wrong request: status 2, no traceback, and these words."""
        assert self.status == 2, self.err
        assert "Traceback" not in self.err
        for word in words:
            assert str(word) in self.err, self.err


def spawn(*words, env=None, prelude=None, **options):
    """Run speecheval in a new process. `prelude` is Python code that runs there first."""
    start = ["-m", "speecheval"]
    if prelude:
        start = [
            "-c",
            f"{prelude}\nimport runpy; runpy.run_module('speecheval', run_name='__main__')",
        ]
    done = subprocess.run(
        [sys.executable, *start, *map(str, words)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def forbid(*modules):
    """Return a `prelude` for `spawn` under which these modules cannot be imported."""
    return f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"


def read_rows(path="outputs/results.csv"):
    with open(path, encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))
