"""The entry point: takes off the command, and turns errors into one message and an exit status."""

import importlib
import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from speecheval.config.arguments import parse_arguments
from speecheval.console import show_notes
from speecheval.errors import INTERRUPTED, RequestError, SpeechevalError, masking_errors, suggestion

COMMANDS = (
    "evaluate",
    "compare",
    "tune",
    "report",
    "runs",
    "score",
    "export",
    "bench",
    "fetch",
    "doctor",
)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    show_notes()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Under another locale's encoding, a transcript could end a finished run in a traceback.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with masking_errors():
            return _dispatch(words)
    except SpeechevalError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print(
            "Interrupted. Earlier results are whole, and resume=true continues an evaluation.",
            file=sys.stderr,
        )
        return INTERRUPTED


def _dispatch(words: list[str]) -> int:
    command = "evaluate"
    if words and words[0][:1].isalpha() and "=" not in words[0]:
        command = words.pop(0)
        if command not in COMMANDS:
            raise RequestError(f"There is no command {command}. {suggestion(command, COMMANDS)}")
    if "--version" in words:
        from importlib.metadata import version

        print(f"speecheval {version('speecheval')}")
        return 0
    if "--help" in words or "-h" in words:
        print(read_help(command))
        return 0
    arguments = parse_arguments(words)
    from speecheval.config.compose import allow_imports_from
    from speecheval.config.grid import as_yaml

    if arguments.show_config:
        print(as_yaml(command, arguments), end="")
        return 0
    if arguments.multirun and command not in ("evaluate", "bench"):
        raise RequestError(f"{command} does not sweep. Leave out -m.")
    allow_imports_from(arguments.config_dirs)
    from speecheval.measure.spinning import short_spins

    # A sweep's jobs each decide for themselves.
    is_timed = command in ("evaluate", "bench") and not arguments.multirun
    with short_spins() if is_timed else nullcontext():
        return int(importlib.import_module(f"speecheval.cli.{command}").main(arguments))


def read_help(command: str) -> str:
    text = (Path(__file__).parent / "help" / f"{command}.txt").read_text(encoding="utf-8")
    if command == "evaluate":
        text += f"\nOther commands, each with its own --help:\n  {' '.join(COMMANDS[1:])}"
    return text.rstrip()
