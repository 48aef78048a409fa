"""Time every GPU path against the peer, a batched transformers loop in bf16, for `scripts/gpu`.

    PYTHONPATH=. python scripts/benchmarks/gpu.py --model whisper --only runtime=torch

It needs no network, Hydra or audio library. The audio is synthetic, with lengths like those of
LibriSpeech. The weights are random unless --weights names a folder. Both implementations are timed
by the wall clock, from waveforms in host memory to text, on batches of sorted utterances.

The first pass shows what a user gets: speecheval runs its usual warm-up before it, and the peer
runs none. The later, warm passes of the two are interleaved.
"""

import argparse
import logging
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scripts.benchmarks.gpu_peer import Corpus, Peer
from speecheval.compare.interleaving import Timing, is_quiet, time_round
from speecheval.errors import SpeechevalError, UnsupportedError, first_line
from speecheval.evaluation.journal import Journal
from speecheval.measure.timings import covered_s
from speecheval.runtimes.devices import Device, open_device
from tests.support import hardware
from tests.support.data import RATE, babble
from tests.support.gpu_log import log_event
from tests.support.hardware import Route
from tests.support.subjects import Subject, load_subject

# The groups of paths, with the quickest to set up first.
TIERS = ("torch", "engines", "rest")


def tier_of(route: Route) -> str:
    """Return `engines` for TensorRT in fp16, `torch` for uncompiled half precision, else `rest`."""
    if route.runtime == "trt" and route.precision == "fp16":
        return "engines"
    is_half = route.precision in ("fp16", "bf16")
    is_eager = route.runtime == "torch" and not route.settings.get("compile")
    return "torch" if is_half and is_eager else "rest"


def make_corpus(count: int, longest_s: float) -> Corpus:
    """Cut utterances from one recording. If `longest_s` is 35, their mean is about 7.5 s."""
    shares = np.random.default_rng(0).lognormal(np.log(0.17), 0.68, count).clip(0.04, 1)
    audio = babble(longest_s)
    return {f"u{n}": audio[: int(share * len(audio))] for n, share in enumerate(shares)}


def seconds(one_pass: Callable[[], object]) -> float:
    started = time.perf_counter()
    one_pass()
    return time.perf_counter() - started


def with_contention(time_pass: Callable[[], float], device: Device) -> Timing:
    meter = device.contention_meter(warn=False)
    elapsed_s = time_pass()
    meter.poll(last=True)
    return Timing(elapsed_s, meter.share or 0.0)


def measure(
    route: Route, *, subject: Subject, corpus: Corpus, peer: Peer, options: argparse.Namespace
) -> dict[str, Any]:
    backend, target = route.prepare(options.device)
    lengths = {name: len(audio) for name, audio in corpus.items()}
    audio_s = sum(lengths.values()) / RATE
    try:
        with subject.evaluator(backend, target) as evaluator:
            first = evaluator.measure(lengths, lambda chunk: corpus[chunk.id], Journal())
            batches = dict(enumerate(evaluator.plan(lengths).batches))

            def one_pass(overlap: bool) -> float:
                evaluator.settings = replace(evaluator.settings, overlap=overlap)
                records = evaluator.transcribe(batches, lambda chunk: corpus[chunk.id], str(route))
                return covered_s(record.span for record in records)

            one_pass(overlap=True)  # This pins the second stream's buffers.
            passes = [
                partial(seconds, peer.one_pass),
                partial(one_pass, overlap=False),
                partial(one_pass, overlap=True),
            ]
            candidates = [partial(with_contention, each) for each in passes]
            steps = time_round(candidates, repeat(target.device, options.repeats), attempts=1)
            error = subject.logit_error(evaluator)
    except Exception as failure:  # A broken path must not stop the other paths.
        traceback.print_exc()
        return {"outcome": "failed", "note": first_line(failure)[:300]}
    if not error <= hardware.TOLERANCES[route.precision]:
        return {"outcome": "failed", "note": "its logits are wrong", "error": error}
    first_s = covered_s(record.span for record in first.records)
    # Take medians here, since `speed_ratio` needs scipy, which a stock PyTorch image may lack.
    quiet = [step for step in steps if is_quiet(step)]
    peer_s, warm_s, overlap_s = np.median([[t.seconds for t in step] for step in quiet or steps], 0)
    version = first.conditions.runtime_version
    return {
        "outcome": "passed",
        "note": version if quiet else f"{version}, on a busy machine",
        "first_rtfx": audio_s / first_s,
        "warm_rtfx": audio_s / warm_s,
        "warm_ratio": peer_s / warm_s,
        "overlap_rtfx": audio_s / overlap_s,
        "error": error,
        "peak_mb": first.outcome.peak_gpu_mb,
    }


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--model", choices=hardware.ROUTES_BY_MODEL, default="parakeet")
    add("--weights", type=lambda text: Path(text).expanduser(), help="a transformers folder")
    add("--only", default="", help="time the paths whose name contains this text")
    add("--tier", choices=TIERS, help="time only this group of paths")
    add("--device", default="cuda")
    add("--batch-size", type=int)
    add("--utterances", type=int, default=1024)
    add("--repeats", type=int, default=3)
    add("--tiny", action="store_true", help="a toy model and short audio, to try this script")
    add("--check", action="store_true", help="only check these options, and that there is a GPU")
    options = parser.parse_args(arguments)
    if min(options.utterances, options.repeats, options.batch_size or 1) < 1:
        parser.error("--utterances, --repeats and --batch-size must be at least 1")
    if options.weights and not options.weights.is_dir():
        parser.error(f"--weights {options.weights} is not a folder")
    options.routes = [
        route
        for tier in ([options.tier] if options.tier else TIERS)
        for route in hardware.ROUTES_BY_MODEL[options.model]
        if tier_of(route) == tier and options.only in f"{options.model} {route}"
    ]
    return options


def report(name: str, **fields: Any) -> None:
    print(name, fields, file=sys.stderr)
    log_event("path", name=name, **fields)


def routes_that_can_run(options: argparse.Namespace) -> list[Route]:
    """Return the paths that can run here. Log the others as skipped, and these as not reached."""
    runnable = []
    for route in options.routes:
        name = f"{options.model} {route}"
        try:
            route.prepare(options.device)
        except UnsupportedError as error:
            report(name, outcome="skipped", note=str(error).split(". ")[0].rstrip("."))
        else:
            log_event("path", name=name, outcome="not reached")
            runnable.append(route)
    return runnable


def describe(
    subject: Subject, corpus: Corpus, device: Device, *, options: argparse.Namespace
) -> str:
    audio_s = sum(map(len, corpus.values())) / RATE
    size = " at a toy size" if options.tiny else ""
    weights = "given" if options.weights else "seeded"
    budget = f" and {subject.batch_seconds:g} s" if subject.batch_seconds else ""
    return (
        f"{device.name}, torch {torch.__version__}. {options.model}{size} with {weights} weights; "
        f"{len(corpus)} utterances ({audio_s:,.0f} s) in batches of up to "
        f"{subject.batch_size}{budget}. Warm is the median of {options.repeats} passes, "
        "without those that other work disturbed."
    )


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    device = open_device(options.device, gpu_needed_by="scripts/gpu" if options.check else None)
    routes = [] if options.check else routes_that_can_run(options)
    if not routes:
        return 0
    peer_name = f"{options.model} under the peer: transformers, bf16"
    log_event("path", name=peer_name, outcome="not reached")
    subject = load_subject(
        options.model, tiny=options.tiny, weights=options.weights, batch_size=options.batch_size
    )
    corpus = make_corpus(options.utterances, subject.longest_s)
    log_event("heading", text=describe(subject, corpus, device, options=options))
    peer, audio_s = Peer(subject, corpus, device), sum(map(len, corpus.values())) / RATE
    peer_first_rtfx, peer_warm_rtfx = (audio_s / seconds(peer.one_pass) for _ in range(2))
    speeds = {"first_rtfx": peer_first_rtfx, "warm_rtfx": peer_warm_rtfx}
    report(peer_name, outcome="passed", note=peer.note, **speeds)
    failed = False
    for route in routes:
        result = measure(route, subject=subject, corpus=corpus, peer=peer, options=options)
        if result["outcome"] == "passed":
            result["first_ratio"] = result["first_rtfx"] / peer_first_rtfx
        report(f"{options.model} {route}", **result)
        failed |= result["outcome"] == "failed"
    return int(failed)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("speecheval").setLevel(logging.INFO)
    try:
        sys.exit(main())
    except SpeechevalError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
