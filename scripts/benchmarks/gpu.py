"""Every GPU path beside a batched transformers bf16 loop. `scripts/gpu` makes the table from it.

    PYTHONPATH=. python scripts/benchmarks/gpu.py --only runtime=torch

It needs no network, Hydra or audio library. The audio is seeded, and as long as LibriSpeech's;
the weights are seeded unless --weights names a folder. Each contender is timed by the wall clock,
from waveforms in host memory to text, on batches of sorted utterances under one budget.

The first pass is what a user gets: ours follows its warm-up, and the peer's has none. The warm
passes take turns with the peer's.
"""

import argparse
import logging
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeRules, build_plan
from speecheval.errors import SpeechevalError, UnsupportedError, first_line
from speecheval.evaluation.journal import Journal
from speecheval.features.front_end import FrontEnd, valid_frames
from speecheval.measure.timings import covered_s
from speecheval.runtimes.devices import Device, open_device
from tests.support import hardware
from tests.support.data import RATE, babble
from tests.support.gpu_log import log_event
from tests.support.hardware import Route, Subject

Corpus = Mapping[str, np.ndarray]
PEER = "the peer: transformers, bf16"
# Half precision, the quickest to set up first.
FIRST_TIER = [
    Route("torch", "bf16"),
    Route("torch", "bf16", {"cuda_graph": True}),
    Route("torch", "fp16"),
    Route("trt", "fp16", {"library": "tensorrt"}),
    Route("trt", "fp16", {"library": "tensorrt_rtx"}),
]
TIERS = {"first": FIRST_TIER, "rest": [each for each in hardware.ROUTES if each not in FIRST_TIER]}


def make_corpus(count: int, longest_s: float) -> Corpus:
    """Cut utterances from one recording. At a longest of 35 s, their mean is near 7.5 s."""
    shares = np.random.default_rng(0).lognormal(np.log(0.17), 0.68, count).clip(0.04, 1)
    audio = babble(longest_s)
    return {f"u{n}": audio[: int(share * len(audio))] for n, share in enumerate(shares)}


def seconds(one_pass: Callable[[], object]) -> float:
    started = time.perf_counter()
    one_pass()
    return time.perf_counter() - started


class Peer:
    def __init__(self, subject: Subject, corpus: Corpus, device: Device) -> None:
        self._subject, self._place = subject, device.place
        self._model = subject.upstream().to(device.place, torch.bfloat16)
        self._featurize, front_end = peer_front_end(subject, device)
        self.note = f"{transformers.__version__}, with {front_end}"
        spec, lengths = subject.model.spec, {name: len(audio) for name, audio in corpus.items()}
        padding = Padding(batch_seconds=subject.batch_seconds)
        rules = ShapeRules(RATE, spec.front_end.rule, spec.rule)
        plan = build_plan(lengths, padding, subject.batch_size, rules)
        self._batches = [[corpus[chunk.id] for chunk in batch.chunks] for batch in plan.batches]
        self.first_s = seconds(self.one_pass)

    @torch.inference_mode()
    def one_pass(self) -> list[str]:
        texts, vocabulary = [], self._subject.model.spec.vocabulary
        for batch in self._batches:
            signal, mask = self._featurize(batch)
            signal, mask = signal.to(self._place, torch.bfloat16), mask.to(self._place)
            # wav2vec2-base was trained with no mask, and its model card passes none.
            masked = {"attention_mask": mask} if self._subject.architecture == "parakeet" else {}
            for row in self._model(signal, **masked).logits.argmax(-1).tolist():
                tokens = (token for token, _ in groupby(row) if token != vocabulary.blank)
                texts.append(vocabulary.detokenize(tokens))
        return texts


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


def measure(
    subject: Subject, route: Route, corpus: Corpus, peer: Peer, options: argparse.Namespace
) -> dict[str, Any]:
    try:
        backend, target = route.prepare(options.device)
    except UnsupportedError as error:
        return {"outcome": "skipped", "note": str(error).split(". ")[0].rstrip(".")}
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
            rounds = [
                (one_pass(False), one_pass(True), seconds(peer.one_pass))
                for _ in range(options.repeats)
            ]
            error = subject.logit_error(evaluator)
    except Exception as failure:  # One broken path must not cost the others their turn.
        traceback.print_exc()
        return {"outcome": "failed", "note": first_line(failure)[:300]}
    if not error <= hardware.TOLERANCES[route.precision]:
        return {"outcome": "failed", "note": "its logits are wrong", "error": error}
    first_s = covered_s(record.span for record in first.records)
    warm_s, overlap_s, peer_s = map(statistics.median, zip(*rounds, strict=True))
    return {
        "outcome": "passed",
        "note": first.conditions.runtime_version,
        "first_rtfx": audio_s / first_s,
        "first_ratio": peer.first_s / first_s,
        "warm_rtfx": audio_s / warm_s,
        "warm_ratio": peer_s / warm_s,
        "overlap_rtfx": audio_s / overlap_s,
        "error": error,
        "peak_mb": first.outcome.peak_gpu_mb,
    }


def parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--model", choices=hardware.ARCHITECTURES, default="parakeet")
    add("--weights", type=lambda text: Path(text).expanduser(), help="a transformers folder")
    add("--only", default="", help="time the paths whose name holds this text")
    add("--tier", choices=TIERS, help="time half precision alone, or the rest")
    add("--device", default="cuda")
    add("--batch-size", type=int)
    add("--utterances", type=int, default=1024)
    add("--repeats", type=int, default=3)
    add("--tiny", action="store_true", help="a toy model and short audio, to try this script")
    add("--check", action="store_true", help="only check these options, and that there is a GPU")
    options = parser.parse_args(words)
    if min(options.utterances, options.repeats, options.batch_size or 1) < 1:
        parser.error("--utterances, --repeats and --batch-size must be at least 1")
    if options.weights and not options.weights.is_dir():
        parser.error(f"--weights {options.weights} is not a folder")
    routes = TIERS.get(options.tier) or [*TIERS["first"], *TIERS["rest"]]
    options.routes = [route for route in routes if options.only in str(route)]
    return options


def report(name: str, **fields: Any) -> None:
    print(name, fields, file=sys.stderr)
    log_event("path", name=name, **fields)


def main(words: list[str] | None = None) -> int:
    options = parse(words)
    device = open_device(options.device, gpu_needed_by="scripts/gpu" if options.check else None)
    if options.check or not options.routes:
        return 0
    for name in (PEER, *map(str, options.routes)):
        log_event("path", name=name, outcome="not reached")
    subject = Subject(
        options.model, tiny=options.tiny, weights=options.weights, batch_size=options.batch_size
    )
    corpus = make_corpus(options.utterances, subject.longest_s)
    audio_s = sum(map(len, corpus.values())) / RATE
    budget = f" and {subject.batch_seconds:g} s" if subject.batch_seconds else ""
    heading = (
        f"{device.name}, torch {torch.__version__}. {options.model}"
        f"{' at a toy size' if options.tiny else ''} with "
        f"{'given' if options.weights else 'seeded'} "
        f"weights; {len(corpus)} utterances ({audio_s:,.0f} s) in batches of up to "
        f"{subject.batch_size}{budget}. Warm is the median of {options.repeats} passes."
    )
    log_event("heading", text=heading)
    peer = Peer(subject, corpus, device)
    speeds = {"first_rtfx": audio_s / peer.first_s, "warm_rtfx": audio_s / seconds(peer.one_pass)}
    report(PEER, outcome="passed", note=peer.note, **speeds)
    failed = False
    for route in options.routes:
        report(str(route), **(result := measure(subject, route, corpus, peer, options)))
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
