"""The host's work in a pass over a LibriSpeech split's lengths, beside that of release 0.1.

    python scripts/benchmarks/host.py --data path/to/LibriSpeech/test-clean --checkout OLD_CLONE

No GPU is needed. The front end, the network, the argmax and the copies are replaced by a queue
that only keeps time. What is left is the host's own work: filling the upload buffer, collapsing and
detokenizing, and the loop. The critical path is the thread that feeds the GPU.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import soundfile
import torch
from tabulate import tabulate

from speecheval.architectures.base import Card, Model
from speecheval.architectures.ctc.network import ctc_network
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.batching.padding import Padding
from speecheval.features.config import PRESETS
from speecheval.lengths import LengthRule
from speecheval.runtimes.base import RuntimeLabel, Target
from speecheval.runtimes.devices import Device

TOKENS, RATE, BATCH_SIZE = 1025, 16000, 32
# About as many of Parakeet's frames hold a token on test-clean.
TOKEN_SHARE = 0.38
CONTENDERS = ("release", "overlap=false", "overlap=true")


class Queue(Device):
    """A GPU on which a frame takes a set time, and nothing else takes any."""

    def __init__(self) -> None:
        super().__init__()
        self.busy_until = self.busy_s = 0.0
        self.is_gpu = True

    def enqueue(self, seconds: float) -> None:
        self.busy_until, self.busy_s = self.queued() + seconds, self.busy_s + seconds

    def queued(self) -> float:
        return max(time.perf_counter(), self.busy_until)

    def mark(self) -> float:
        return wait_until(self.queued())

    def queue_timer(self) -> Any:
        return SimpleNamespace(mark=self.queued, seconds_between=lambda a, b: wait_until(b) - a)

    def side_stream(self) -> Any:
        side = Device()
        side._host_buffers = self._host_buffers
        return nullcontext(side)

    def host_buffer(self, *arguments: Any) -> torch.Tensor:
        return Device.host_buffer(
            SimpleNamespace(is_gpu=False, _host_buffers=self._host_buffers), *arguments
        )


def wait_until(moment: float) -> float:
    if (left_s := moment - time.perf_counter()) > 0:
        time.sleep(left_s)
    return moment


class Network:
    label, profiles = RuntimeLabel("0", "fp32"), ()

    def __init__(self, like: Any, device: Queue, frame_s: float) -> None:
        self.inputs, self.outputs = like.inputs, like.outputs
        self._device, self._frame_s = device, frame_s

    def __call__(self, shape: tuple[int, int]) -> dict[str, torch.Tensor]:
        self._device.enqueue(shape[0] * shape[1] * self._frame_s)
        return {"logprobs": torch.zeros(()).expand(shape[0], (shape[1] + 7) // 8, TOKENS)}

    def close(self) -> None:
        pass


def open_pass(
    contender: str, lengths: dict[str, int], device: Queue, frame_s: float
) -> Callable[[], Any]:
    random = np.random.default_rng(0)
    tokens = tuple(f"{'▁' * (n % 2)}t{n}" for n in range(TOKENS))
    spec = Card(PRESETS["nemo"], Vocabulary(tokens, TOKENS - 1), LengthRule(1, 8), "features_first")
    like = ctc_network("", spec.front_end, TOKENS, torch.nn.Identity)
    network = Network(like, device, frame_s)
    best = random.integers(0, TOKENS - 1, (BATCH_SIZE, 600))
    best[random.random(best.shape) > TOKEN_SHARE] = TOKENS - 1
    audio = random.standard_normal(sum(lengths.values()), np.float32)
    waveforms = dict(zip(lengths, np.split(audio, np.cumsum([*lengths.values()])), strict=False))

    def load(chunk: Any) -> np.ndarray:
        return waveforms[chunk.id]

    if contender == "release":
        from speecheval.pipeline import run_pass
        from speecheval.recognition import ctc
        from speecheval.recognition.base import Setup

        path = torch.from_numpy(best).int()
        ctc.best_tokens = lambda logits: path[: len(logits), : logits.shape[1]]
        ctc.FrontEnd = lambda *_: lambda *audio: audio
        ctc.Feed.tensors = lambda self, features, lengths, *shape: shape
        recognizer = ctc.CtcRecognizer(Setup(spec, network, device))
        batches = recognizer.plan(lengths, Padding(), BATCH_SIZE).batches
        return lambda: run_pass(batches, load, recognizer)
    from speecheval.architectures import recognizer as base
    from speecheval.architectures.ctc import recognizer as ctc
    from speecheval.evaluation.evaluator import Evaluator
    from speecheval.evaluation.settings import Settings

    path = torch.from_numpy(np.stack([best, np.zeros(best.shape)])).float()
    ctc.best_path = lambda logits: path[:, : len(logits), : logits.shape[1]]
    base.FrontEnd = lambda *_: lambda *audio: audio
    base.InputLayout.tensors = lambda self, features, lengths, *shape: shape
    evaluator = Evaluator(
        Model("", "", spec, like, padding_exact=True), SimpleNamespace(open=lambda *_: network),
        Target(device), Padding(), Settings(BATCH_SIZE, overlap=contender == "overlap=true"),
    )  # fmt: skip
    planned = dict(enumerate(evaluator.plan(lengths).batches))
    return lambda: list(evaluator.transcribe(planned, load, ""))


def take_turn(contender: str, lengths: dict[str, int], rtfx: float) -> dict[str, float]:
    """Return the median of five warm passes, with an instant network and with one at `rtfx`."""
    found = {}
    for name, frame_s in (("instant", 0.0), ("busy", 0.01 / rtfx)):
        device, passes = Queue(), []
        one_pass = open_pass(contender, lengths, device, frame_s)
        for _ in range(6):
            device.busy_s, wall, cpu = 0.0, time.perf_counter(), time.thread_time()
            one_pass()
            passes.append((time.thread_time() - cpu, time.perf_counter() - wall - device.busy_s))
        found[f"{name} cpu"], found[f"{name} idle"] = np.median(passes[1:], 0).tolist()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("--data", "--checkout"):
        parser.add_argument(name, type=lambda text: Path(text).expanduser(), required=True)
    parser.add_argument(
        "--rtfx", type=float, default=20_000, help="of the network that is not instant"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turn", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.turn:
        lengths = {f.stem: soundfile.info(f).frames for f in sorted(options.data.rglob("*.flac"))}
        print(json.dumps(take_turn(options.turn, lengths, options.rtfx)))
        return
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in CONTENDERS}
    for _ in range(options.rounds):
        for name in CONTENDERS:
            checkout = options.checkout if name == "release" else Path(__file__).parents[2]
            command = [sys.executable, __file__, *sys.argv[1:], "--turn", name]
            env = os.environ | {"PYTHONPATH": str(checkout)}
            turns[name].append(json.loads(subprocess.check_output(command, env=env)))
    figures = {
        "instant cpu": "critical path, instant network",
        "instant idle": "wall, instant network",
        "busy idle": f"GPU idle, network at RTFx {options.rtfx:,.0f}",
    }

    def cell(name: str, key: str) -> str:
        ratios = [a[key] / b[key] for a, b in zip(turns[name], turns["release"], strict=True)]
        milliseconds = 1000 * statistics.median(turn[key] for turn in turns[name])
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        return f"{milliseconds:.0f} ms, {statistics.median(ratios):.2f} ({spread})"

    rows = [[name, *(cell(name, key) for key in figures)] for name in CONTENDERS]
    print(tabulate(rows, ["", *figures.values()], "github"))


if __name__ == "__main__":
    main()
