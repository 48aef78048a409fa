"""The loop: load, features, pad, runtime, decode, for every batch of a plan."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np

from speecheval.batching.plan import Batch, Chunk
from speecheval.batching.prefetch import prefetch
from speecheval.console import progress
from speecheval.evaluation.recognizers.base import Recognizer
from speecheval.measure.clock import StageClock
from speecheval.measure.timings import BatchTiming, Pass

Loader = Callable[[Chunk], np.ndarray]


def run_pass(
    batches: Sequence[Batch], load: Loader, recognizer: Recognizer, title: str = "Evaluating"
) -> Pass:
    """Transcribe and time every batch. An utterance is spelt once its last window is heard."""
    device = recognizer.setup.device
    clock = StageClock(device)
    waiting: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    transcripts, timings = {}, []
    total = sum(len(batch.chunks) for batch in batches)
    started = time.perf_counter()
    audio = prefetch(batches, load, workers=8 if device.is_gpu else 1)
    with closing(audio), progress(title, total=total, unit="utt") as bar:
        for batch in batches:
            with clock.stage("load"):
                waveforms = next(audio)
            hearing = recognizer.hear(batch, waveforms, clock)
            with clock.stage("decode"):
                for chunk, tokens in zip(batch.chunks, hearing.tokens, strict=True):
                    waiting[chunk.id][chunk.start] = tokens
                    if len(waiting[chunk.id]) == chunk.parts:
                        transcripts[chunk.id] = recognizer.text(waiting.pop(chunk.id))
            timings.append(
                BatchTiming(batch, hearing.frames_fed, hearing.frames_real, clock.take())
            )
            device.watch_memory()
            bar.update(len(batch.chunks))
    return Pass(transcripts, timings, time.perf_counter() - started)


def warm_up(batches: Sequence[Batch], count: int, load: Loader, recognizer: Recognizer) -> Pass:
    """Run the largest batch, the `count - 1` smallest, and one for every other profile or graph."""
    chosen = list(batches[:1]) if count else []
    chosen += sorted(batches[1:], key=lambda batch: batch.size * batch.frames)[: max(0, count - 1)]
    if count:
        kinds = {recognizer.warm_up_key(batch): batch for batch in [*batches, *chosen]}
        chosen += [batch for batch in kinds.values() if batch not in chosen]
    return run_pass(chosen, load, recognizer, "Warming up")
