"""Simulate how often `compare` wrongly passes a candidate that is just worse than the margin.

python scripts/benchmarks/verdicts.py [--trials 2000]
"""

import argparse
from collections.abc import Callable

import numpy as np
from tabulate import tabulate

from speecheval.scoring.intervals.difference import difference_interval
from speecheval.scoring.metrics import UNSEEN_ERRORS

SIZES = (50, 200, 2_000, 10_000, 20_000, 50_000)
WORDS_PER_UTTERANCE = 20
# Given each utterance's word count and speaker, and the true rise in WER, draws its added errors.
Draw = Callable[[np.random.Generator, np.ndarray, np.ndarray, float], np.ndarray]


def bursts(size: int, fixed: float = 0.0) -> Draw:
    """Add errors in bursts of `size`. For each net new error, `fixed` other errors disappear."""

    def draw(
        random: np.random.Generator, words: np.ndarray, _: np.ndarray, rise: float
    ) -> np.ndarray:
        events = words * rise / size
        return size * (random.poisson(events * (1 + fixed)) - random.poisson(events * fixed))

    return draw


def by_speaker(size: int, harm: Callable[[np.random.Generator, int], np.ndarray]) -> Draw:
    """Add errors at each speaker's own rate. `harm` draws the rates' factors, whose mean is 1."""

    def draw(
        random: np.random.Generator, words: np.ndarray, speakers: np.ndarray, rise: float
    ) -> np.ndarray:
        return size * random.poisson(
            words * rise / size * harm(random, speakers.max() + 1)[speakers]
        )

    return draw


INDEPENDENT = {
    "single words": bursts(1),
    "five words at a time": bursts(5),
    "five at a time, both ways": bursts(5, fixed=2),
}
CLUSTERED = {
    "speakers differ": by_speaker(1, lambda random, count: random.exponential(1, count)),
    "one speaker in five, in fives": by_speaker(
        5, lambda random, count: 5.0 * (random.random(count) < 0.2)
    ),
}
SCENARIOS = INDEPENDENT | CLUSTERED


def passing_share(draw: Draw, size: int, margin: float, trials: int) -> float:
    """Return the share of trials that pass.

    Independent errors are scored without speakers, since that gives the narrower interval.
    """
    random, passed = np.random.default_rng(size), 0
    count = max(5, size // WORDS_PER_UTTERANCE)
    words, speakers = np.full(count, size // count), np.arange(count) % 40
    known = speakers.tolist() if draw in CLUSTERED.values() else [None] * count
    for _ in range(trials):
        added = draw(random, words, speakers, margin * 1.0001)
        interval = difference_interval(added, words, known, UNSEEN_ERRORS["wer"])
        passed += interval is not None and interval.high <= margin
    return passed / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--margins", type=float, nargs="+", default=[0.002])
    options = parser.parse_args()
    for margin in options.margins:
        rows = [
            [name, *(f"{passing_share(draw, size, margin, options.trials):.1%}" for size in SIZES)]
            for name, draw in SCENARIOS.items()
        ]
        print(
            tabulate(
                rows, [f"margin {margin:g}", *(f"{size:,} words" for size in SIZES)], "github"
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
