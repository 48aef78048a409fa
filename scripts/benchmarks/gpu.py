"""Every GPU path beside a batched transformers bf16 loop, as a table for docs/gpu.md.

    scripts/gpu [these options]      the gpu suite, and then this
    PYTHONPATH=. python scripts/benchmarks/gpu.py --only runtime=torch

It needs no network, Hydra or audio library. The audio is seeded, and as long as LibriSpeech's;
the weights are seeded unless --weights names a folder. Each contender is timed by the wall
clock, from waveforms in host memory to text, on the same batches of sorted utterances.
"""

import argparse
import logging
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
import transformers
from speecheval.evaluation.pipeline import run_pass

from speecheval.errors import SpeechevalError, UnsupportedError, first_line
from speecheval.features.front_end import FrontEnd, valid_frames
from speecheval.io.files import write_atomically
from speecheval.runtimes.devices import Device, open_device
from tests.support import hardware
from tests.support.data import RATE, babble
from tests.support.hardware import Route, Subject

Corpus = Mapping[str, np.ndarray]
COLUMNS = ("path", "result", "RTFx", "to the peer", "logit error", "peak GPU MB")


@dataclass(frozen=True)
class Line:
    path: str
    result: str
    wall_s: float | None = None
    error: float | None = None
    peak_mb: float | None = None


def make_corpus(count: int, longest_s: float) -> Corpus:
    """Cut utterances from one recording. At a longest of 35 s, their mean is near 7.5 s."""
    shares = np.random.default_rng(0).lognormal(np.log(0.17), 0.68, count).clip(0.04, 1)
    audio = babble(longest_s)
    return {f"u{n}": audio[: int(share * len(audio))] for n, share in enumerate(shares)}


def median_seconds(one_pass: Callable[[], object], repeats: int) -> float:
    """Time whole passes, after one that meets every shape for the first time."""
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        one_pass()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])


def measure(subject: Subject, route: Route, corpus: Corpus, options: argparse.Namespace) -> Line:
    try:
        backend, target = route.prepare(options.device)
    except UnsupportedError as error:
        return Line(f"`{route}`", f"not run: {str(error).split('. ')[0].rstrip('.')}")
    lengths = {name: len(audio) for name, audio in corpus.items()}
    try:
        with subject.recognizer(route, backend, target) as recognizer:
            plan = recognizer.plan(lengths, subject.padding(route), subject.batch_size)
            one_pass = partial(run_pass, plan.batches, lambda chunk: corpus[chunk.id], recognizer)
            wall_s = median_seconds(one_pass, options.repeats)
            peak_mb = target.device.watch_memory()
            error = subject.logit_error(recognizer, route)
            version = recognizer.setup.runtime.label.runtime_version
    except Exception as failure:  # One broken path must not cost the others their turn.
        traceback.print_exc()
        return Line(f"`{route}`", f"FAILED: {first_line(failure)[:200]}")
    if not error <= hardware.TOLERANCES[route.precision]:
        return Line(f"`{route}`", "FAILED: its logits are wrong", None, error)
    return Line(f"`{route}`", f"ran, {version}", wall_s, error, peak_mb)


def measure_peer(subject: Subject, corpus: Corpus, device: Device, repeats: int) -> Line:
    model = subject.upstream().to(device.place, torch.bfloat16)
    featurize, front_end = peer_front_end(subject, device)
    ordered = sorted(corpus.values(), key=len, reverse=True)
    vocabulary = subject.model.spec.vocabulary

    @torch.inference_mode()
    def one_pass() -> list[str]:
        texts = []
        for first in range(0, len(ordered), subject.batch_size):
            signal, mask = featurize(ordered[first : first + subject.batch_size])
            signal, mask = signal.to(device.place, torch.bfloat16), mask.to(device.place)
            # wav2vec2-base was trained with no mask, and its model card passes none.
            masked = {"attention_mask": mask} if subject.architecture == "parakeet" else {}
            for row in model(signal, **masked).logits.argmax(-1).tolist():
                texts.append(
                    vocabulary.detokenize(t for t, _ in groupby(row) if t != vocabulary.blank)
                )
        return texts

    result = f"ran, {transformers.__version__}, with {front_end}"
    return Line("the peer: transformers, bf16", result, median_seconds(one_pass, repeats))


def peer_front_end(subject: Subject, device: Device) -> tuple[Callable, str]:
    """Parakeet's own extractor needs librosa. Without that the peer gets ours, on the device."""
    is_parakeet = subject.architecture == "parakeet"
    if not is_parakeet or transformers.utils.is_librosa_available():
        name = "Parakeet" if is_parakeet else "Wav2Vec2"
        extractor = getattr(transformers, f"{name}FeatureExtractor")()

        def theirs(audio: list[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
            inputs = extractor(
                audio, sampling_rate=RATE, padding="longest", return_attention_mask=True,
                return_tensors="pt",
            )  # fmt: skip
            return inputs[extractor.model_input_names[0]], inputs["attention_mask"]

        return theirs, "its own front end"
    with hardware.mel_filters_of_transformers():
        front_end = FrontEnd(subject.model.spec.front_end, device.place)

    def ours(audio: list[np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
        padded = torch.nn.utils.rnn.pad_sequence([*map(torch.from_numpy, audio)], batch_first=True)
        lengths = torch.tensor([len(each) for each in audio], device=device.place)
        features, frames = front_end(padded.to(device.place), lengths)
        return features.transpose(1, 2), valid_frames(frames, features.shape[2])

    return ours, "speecheval's front end"


def table(lines: list[Line], audio_s: float) -> str:
    def cell(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    peer_s = lines[0].wall_s
    rows = [COLUMNS, ("---", "---", *["---:"] * 4)]
    rows += [
        (
            line.path,
            line.result.replace("|", "\\|"),
            cell(line.wall_s and audio_s / line.wall_s, ",.0f"),
            cell(line.wall_s and peer_s and peer_s / line.wall_s, ".2f"),
            cell(line.error, ".1e"),
            cell(line.peak_mb, ",.0f"),
        )
        for line in lines
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--model", choices=hardware.ARCHITECTURES, default="parakeet")
    add("--weights", type=Path, help="a transformers folder of that model; by default, seeded")
    add("--only", default="", help="time the paths whose name holds this text")
    add("--device", default="cuda")
    add("--batch-size", type=int)
    add("--utterances", type=int, default=1024)
    add("--repeats", type=int, default=3)
    add("--tiny", action="store_true", help="a toy model and short audio, to try this script")
    add("--out", type=Path, default=Path("outputs/gpu.md"))
    add("--suite", default="not run", help=argparse.SUPPRESS)
    add("--check", action="store_true", help="only check these options, and that there is a GPU")
    options = parser.parse_args(words)
    if min(options.utterances, options.repeats, options.batch_size or 1) < 1:
        parser.error("--utterances, --repeats and --batch-size must be at least 1")
    if options.weights and not options.weights.is_dir():
        parser.error(f"--weights {options.weights} is not a folder")
    options.routes = [route for route in hardware.ROUTES if options.only in str(route)]
    if not options.routes:
        parser.error(f"no path's name holds {options.only!r}")
    return options


def main(words: list[str] | None = None) -> int:
    options = parse(words)
    device = open_device(options.device, gpu_needed_by="scripts/gpu" if options.check else None)
    if options.check:
        return 0
    subject = Subject(
        options.model, tiny=options.tiny, weights=options.weights, batch_size=options.batch_size
    )
    corpus = make_corpus(options.utterances, subject.longest_s)
    audio_s = sum(map(len, corpus.values())) / RATE
    weights = "given weights" if options.weights else "seeded weights"
    heading = (
        f"{device.name}, torch {torch.__version__}. {options.model}"
        f"{' at a toy size' if options.tiny else ''} with {weights}; {len(corpus)} utterances "
        f"({audio_s:,.0f} s) in batches of {subject.batch_size}; the median of {options.repeats} "
        f"passes. The gpu suite: {options.suite}.\n\n"
    )
    lines = [measure_peer(subject, corpus, device, options.repeats)]
    for route in options.routes:
        print(route, file=sys.stderr)
        lines.append(measure(subject, route, corpus, options))
        # A driver can end the process, and what has been measured should survive that.
        write_atomically(options.out, heading + table(lines, audio_s))
    print(heading + table(lines, audio_s) + f"\nWritten to {options.out}")
    return int(any(line.result.startswith("FAILED") for line in lines))


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("speecheval").setLevel(logging.INFO)
    try:
        sys.exit(main())
    except SpeechevalError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
