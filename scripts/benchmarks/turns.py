"""Contenders, each in its own process, that take turns on the same audio.

A shared machine slows down in spells, so turns are short, and each counts its best round.
"""

import multiprocessing
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import soundfile

from speecheval.corpus.readers.librispeech import LibriSpeech
from speecheval.corpus.utterance import Utterance

# Gives the texts of some waveforms, and the seconds of any stages that it can tell apart.
Transcribe = Callable[[list[np.ndarray]], tuple[list[str], dict[str, float]]]
RATE, GROUP = 16000, 8
_loaded: list[Transcribe] = []


@dataclass(frozen=True)
class Standing:
    """`seconds` is `[rounds, groups]`."""

    seconds: np.ndarray
    texts: list[str]
    stages: dict[str, float]

    @property
    def best_s(self) -> float:
        return float(self.seconds.min(0).sum())


def _load(load: Callable[[], Transcribe], waveforms: list[np.ndarray]) -> None:
    _loaded.append(load())
    _loaded[0](waveforms)


def _turn(waveforms: list[np.ndarray]) -> tuple[float, list[str], dict[str, float]]:
    started = time.perf_counter()
    texts, stages = _loaded[0](waveforms)
    return time.perf_counter() - started, texts, stages


def race(
    contenders: Mapping[str, Callable[[], Transcribe]],
    groups: Sequence[list[np.ndarray]],
    rounds: int,
) -> dict[str, Standing]:
    """Time each group of waveforms, from memory to text, under every contender in turn."""
    seconds = {name: np.zeros((rounds, len(groups))) for name in contenders}
    texts: dict[str, list[str]] = {name: [] for name in contenders}
    stages: dict[str, dict[str, float]] = {name: {} for name in contenders}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in contenders}
        for each in [
            pools[name].submit(_load, load, groups[0][:2]) for name, load in contenders.items()
        ]:
            each.result()
        for number in range(rounds):
            for index, group in enumerate(groups):
                for name in list(pools)[:: -1 if (number + index) % 2 else 1]:
                    seconds[name][number, index], found, parts = (
                        pools[name].submit(_turn, group).result()
                    )
                    texts[name] += found * (number == 0)
                    for stage, elapsed_s in parts.items():
                        stages[name][stage] = stages[name].get(stage, 0) + elapsed_s
    return {name: Standing(seconds[name], texts[name], stages[name]) for name in contenders}


def race_one_at_a_time(
    contenders: Mapping[str, Callable[[], Transcribe]],
    groups: Sequence[list[np.ndarray]],
    rounds: int,
) -> dict[str, Standing]:
    """For large models: a turn is all the groups, by a contender that is loaded for it alone."""
    turns: dict[str, list[Standing]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            turns[name].append(race({name: contenders[name]}, groups, 1)[name])
    return {
        name: replace(own[-1], seconds=np.concatenate([each.seconds for each in own]))
        for name, own in turns.items()
    }


def speecheval_contender(words: Sequence[str]) -> Transcribe:
    from speecheval.config.arguments import parse_arguments
    from speecheval.config.job import build_job
    from speecheval.evaluation.session import Session

    evaluator = Session(build_job("evaluate", parse_arguments(list(words)))).evaluator

    def transcribe(waveforms: list[np.ndarray]) -> tuple[list[str], dict[str, float]]:
        plan = evaluator.plan({str(i): len(each) for i, each in enumerate(waveforms)})
        texts, stages = [""] * len(waveforms), dict[str, float]()
        batches = dict(enumerate(plan.batches))
        for record in evaluator.transcribe(batches, lambda chunk: waveforms[int(chunk.id)], ""):
            for chunk, text in zip(record.timing.batch.chunks, record.texts, strict=True):
                texts[int(chunk.id)] = text
            for stage, elapsed_s in record.timing.seconds.items():
                stages[stage] = stages.get(stage, 0) + elapsed_s
        return texts, stages

    return transcribe


def in_batches(recognize, size: int) -> Transcribe:
    return lambda waveforms: (
        [
            text
            for i in range(0, len(waveforms), size)
            for text in recognize(waveforms[i : i + size])
        ],
        {},
    )


def by_length(data: str | None) -> list[Utterance]:
    """Return a LibriSpeech split's utterances, the shortest first."""
    found = [each for each in LibriSpeech(data).read() if isinstance(each, Utterance)]
    return sorted(found, key=lambda each: soundfile.info(each.audio).frames)


def spread_groups(ordered: list[Utterance], count: int, size: int) -> list[list[Utterance]]:
    firsts = [(2 * n + 1) * (len(ordered) - size) // (2 * count) for n in range(count)]
    return [ordered[first : first + size] for first in firsts]


def read_groups(data: str | None, count: int) -> tuple[list[list[np.ndarray]], list[str]]:
    """Return groups of like length, spread over a LibriSpeech split, and all their references."""
    groups = spread_groups(by_length(data), count, GROUP)
    waveforms = [[soundfile.read(u.audio, dtype="float32")[0] for u in group] for group in groups]
    return waveforms, [each.text for group in groups for each in group]
