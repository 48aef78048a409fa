"""Test and time the GPU paths, the most valuable first, until the time is up.

Each step runs in its own process and logs every result at once, so a crash or the time limit loses
only the result in progress. Other options go to scripts/benchmarks/gpu.py: see its --help.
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
    """Return the last event of each test, path and step. Each is first logged as not reached."""
    return list({(e["kind"], e["name"]): e for e in events if e["kind"] != "heading"}.values())


def verdict(found: Sequence[Event]) -> tuple[str, int]:
    outcomes = {each["outcome"] for each in found}
    if "failed" in outcomes:
        return "FAILED", 1
    return ("Passed", 0) if outcomes == {"passed"} else ("Incomplete", 3)


def render(events: Sequence[Event], only: str) -> str:
    """Return the report in Markdown: the counts, the table of paths, and what failed or skipped."""
    found = results(events)
    blocks = [
        summary_line(found, only),
        *dict.fromkeys(each["text"] for each in events if each["kind"] == "heading"),
        path_table([each for each in found if each["kind"] == "path"]),
        problem_list([each for each in found if each["kind"] != "path"]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def summary_line(found: Sequence[Event], only: str) -> str:
    sentences = [f"**{verdict(found)[0]}.**"]
    for kind in ("test", "path", "step"):
        counts = Counter(each["outcome"] for each in found if each["kind"] == kind)
        if tally := ", ".join(f"{counts[name]} {name}" for name in OUTCOMES if counts[name]):
            sentences.append(f"{kind.capitalize()}s: {tally}.")
    if only:
        sentences.append(f"Only those whose name contains `{only}`.")
    return " ".join(sentences)


def path_table(paths: Sequence[Event]) -> str:
    rows = [
        ["path", "result", *(title for title, _ in FIGURES.values())],
        ["---", "---", *("---:" for _ in FIGURES)],
    ]
    for path in paths:
        result = ": ".join(filter(None, [path["outcome"], path.get("note")])).replace("|", "\\|")
        figures = [
            "" if path.get(key) is None else format(path[key], spec)
            for key, (_, spec) in FIGURES.items()
        ]
        rows.append([f"`{path['name']}`", result, *figures])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def problem_list(found: Sequence[Event]) -> str:
    """List each failure, and each reason for a skip with its count."""
    notes: Counter[str] = Counter()
    for each in found:
        if each["outcome"] == "skipped":
            notes[f"skipped: {each.get('note')}"] += 1
        elif each["outcome"] == "failed":
            notes[f"failed: {each['name']}: {each.get('note')}"] += 1
    return "\n".join(f"- {count} {note}" for note, count in notes.items())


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
            child = subprocess.Popen(command, env=env, start_new_session=True)
            rendered_bytes = 0
            try:
                while child.poll() is None and time.monotonic() < deadline:
                    time.sleep(0.1)
                    if log.stat().st_size != rendered_bytes:
                        rendered_bytes = log.stat().st_size
                        write_atomically(options.out, render(read_log(log), options.only))
            finally:
                ran_out = child.poll() is None
                if ran_out:
                    os.killpg(child.pid, signal.SIGKILL)
            # pytest exits with 5 when the filter leaves it no test to run.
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


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser("scripts/gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", default="", help="run only tests and paths with this in the name")
    parser.add_argument("--minutes", type=float, default=8, help="the time limit (8)")
    parser.add_argument(
        "--out", type=lambda text: Path(text).expanduser(), default="outputs/gpu.md"
    )
    parser.add_argument("--model", help=f"time only this model; by default {', '.join(MODELS)}")
    parser.add_argument("--weights", help="a transformers folder of --model (by default parakeet)")
    options, others = parser.parse_known_args(arguments)
    benchmark, models = [*BENCHMARK, *others, f"--only={options.only}"], list(MODELS)
    if options.weights:
        benchmark.append(f"--weights={options.weights}")
    if options.model or options.weights:
        models = [options.model or MODELS[0]]
    # Stop here if there is no GPU, since every test would be skipped.
    if status := subprocess.run([*benchmark, "--model", models[0], "--check"]).returncode:
        return status
    # Keep a few seconds for stopping the last step and writing the table.
    return run_steps(plan_steps(benchmark, models), options, started + options.minutes * 60 - 5)


if __name__ == "__main__":
    sys.exit(main())
