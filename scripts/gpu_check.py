"""Test and time the GPU paths, the most valuable first, until the time is up.

Each step is a process of its own, and logs each result as it gets it, so a crash or the deadline
loses only what was under way. Other options go to scripts/benchmarks/gpu.py: see its --help.
The exit status is 0 if everything ran and passed, 1 if anything failed, and 3 if nothing failed
but something was skipped or not reached.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speecheval.io.files import write_atomically

ROOT = Path(__file__).parents[1]
BENCHMARK = [sys.executable, str(ROOT / "scripts/benchmarks/gpu.py")]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu"]
MODELS = ("parakeet", "parakeet_tdt", "whisper")
OUTCOMES = ("passed", "failed", "skipped", "not reached")
FIGURES = {
    "first_rtfx": ("first pass, RTFx", ",.0f"),
    "first_ratio": ("to the peer", ".2f"),
    "warm_rtfx": ("warm, RTFx", ",.0f"),
    "warm_ratio": ("to the peer", ".2f"),
    "overlap_rtfx": ("with `overlap`", ",.0f"),
    "error": ("logit error", ".1e"),
    "peak_mb": ("peak GPU MB", ",.0f"),
}
Event = dict[str, Any]


def plan_steps(benchmark: list[str], models: Sequence[str] = MODELS) -> dict[str, list[str]]:
    """Return each step's command. Every model runs under PyTorch before any engine is built."""

    def tests(*names: str, matching: str = "") -> list[str]:
        return [*PYTEST, "-k", matching, *(str(ROOT / "tests/gpu" / name) for name in names)]

    def timings(tier: str, title: str) -> dict[str, list[str]]:
        return {
            f"{model} {title}": [*benchmark, "--model", model, "--tier", tier] for model in models
        }

    # The decoders' tests under PyTorch come first, as their models are tiny and need no export.
    quick = "test_device or (test_a_decoder and not onnx and not trt)"
    return {
        "the device layer and the decoders": tests(
            "test_device.py", "test_paths.py", matching=quick
        ),
        **timings("torch", "under PyTorch in half precision"),
        **timings("engines", "under TensorRT in fp16"),
        "engines and every path": tests(
            "test_engines.py", "test_paths.py", matching=f"not ({quick})"
        ),
        **timings("rest", "on the other paths"),
    }


def read_log(log: Path) -> list[Event]:
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]]


def results(events: Sequence[Event]) -> list[Event]:
    """Return each test's and path's last event. One that was only announced was not reached."""
    return list({(e["kind"], e["name"]): e for e in events if e["kind"] != "heading"}.values())


def verdict(found: Sequence[Event]) -> tuple[str, int]:
    outcomes = {each["outcome"] for each in found}
    if "failed" in outcomes:
        return "FAILED", 1
    return ("Passed", 0) if outcomes == {"passed"} else ("Incomplete", 3)


def render(events: Sequence[Event], only: str) -> str:
    found, lines = results(events), []
    for kind in ("test", "path", "step"):
        counts = Counter(each["outcome"] for each in found if each["kind"] == kind)
        tally = ", ".join(f"{counts[name]} {name}" for name in OUTCOMES if counts[name])
        lines += [f"{kind.capitalize()}s: {tally}."] if tally else []
    lines += [f"Only those whose name holds `{only}`."] if only else []
    headings = dict.fromkeys(each["text"] for each in events if each["kind"] == "heading")
    rows = [["path", "result", *(title for title, _ in FIGURES.values())]]
    rows += [["---", "---", *["---:"] * len(FIGURES)]]
    for each in (each for each in found if each["kind"] == "path"):
        result = ": ".join(filter(None, [each["outcome"], each.get("note")])).replace("|", "\\|")
        figures = [
            "" if each.get(k) is None else format(each[k], f) for k, (_, f) in FIGURES.items()
        ]
        rows += [[f"`{each['name']}`", result, *figures]]
    notes = Counter(
        f"{each['outcome']}: {each.get('note')}" if each["outcome"] == "skipped"
        else f"failed: {each['name']}: {each.get('note')}"
        for each in found
        if each["kind"] != "path" and each["outcome"] in ("skipped", "failed")
    )  # fmt: skip
    blocks = [
        f"**{verdict(found)[0]}.** {' '.join(lines)}",
        *headings,
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        "\n".join(f"- {count} {note}" for note, count in notes.items()),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def run_steps(steps: dict[str, list[str]], options: argparse.Namespace, deadline: float) -> int:
    with tempfile.NamedTemporaryFile("a", buffering=1) as stream:
        log = Path(stream.name)
        env = os.environ | {"SPEECHEVAL_GPU_LOG": str(log), "SPEECHEVAL_GPU_ONLY": options.only}

        def note(name: str, outcome: str, cause: str = "") -> None:
            stream.seek(0, os.SEEK_END)
            event = {"kind": "step", "name": name, "outcome": outcome, "note": cause}
            stream.write(json.dumps(event) + "\n")
            write_atomically(options.out, render(read_log(log), options.only))

        for name in steps:
            note(name, "not reached")
        for name, command in steps.items():
            if time.monotonic() >= deadline:
                break
            print(f"== {name}", file=sys.stderr)
            child, size = subprocess.Popen(command, env=env, start_new_session=True), 0
            try:
                while child.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.1)
                    if size != (size := log.stat().st_size):
                        write_atomically(options.out, render(read_log(log), options.only))
            finally:
                if ran_out := child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
            # pytest gives 5 when the filter has left it no test.
            if child.wait() in (0, 5):
                note(name, "passed")
            else:
                note(
                    name, "not reached" if ran_out else "failed", f"exit status {child.returncode}"
                )
        events = read_log(log)
    print(f"{render(events, options.only)}\nWritten to {options.out}")
    found = results(events)
    if verdict(found)[1] == 0 and all(each["kind"] == "step" for each in found):
        print(f"error: no test or path has {options.only!r} in its name.", file=sys.stderr)
        options.out.unlink()
        return 2
    return verdict(found)[1]


def main(words: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser("scripts/gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", default="", help="run the tests and paths whose name holds this")
    parser.add_argument("--minutes", type=float, default=8, help="the time limit (8)")
    parser.add_argument(
        "--out", type=lambda text: Path(text).expanduser(), default="outputs/gpu.md"
    )
    parser.add_argument("--model", help=f"time this model alone, and not {', '.join(MODELS)}")
    parser.add_argument("--weights", help="a transformers folder of --model, or else of parakeet")
    options, others = parser.parse_known_args(words)
    benchmark, models = [*BENCHMARK, *others, f"--only={options.only}"], list(MODELS)
    if options.weights:
        benchmark.append(f"--weights={options.weights}")
    if options.model or options.weights:
        models = [options.model or MODELS[0]]
    # With no GPU, every test would only be skipped.
    if status := subprocess.run([*benchmark, "--model", models[0], "--check"]).returncode:
        return status
    # A few seconds are kept for the last step to die, and for the table.
    return run_steps(plan_steps(benchmark, models), options, started + options.minutes * 60 - 5)


if __name__ == "__main__":
    sys.exit(main())
