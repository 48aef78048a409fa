"""Measure how far two sets of word timestamps differ."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from speecheval.console import log
from speecheval.io.nist import Word
from speecheval.scoring.alignment import align_words
from speecheval.scoring.normalizers import Normalizer

CLOSE_MS = 100
FARTHEST_S = 2  # Equal words that are further apart are taken as two separate occurrences.


@dataclass(frozen=True)
class TimingError:
    """How far word timestamps differ between two transcripts, over the words that both contain.

    The means and medians are of absolute differences. A bias is the signed mean, and is positive
    if the second transcript's times are later.
    """

    words: int
    start_mean_ms: float
    end_mean_ms: float
    start_median_ms: float
    end_median_ms: float
    start_bias_ms: float
    end_bias_ms: float
    close: float  # The share of words whose start and end are both within CLOSE_MS.
    moved: float  # The share of words whose start or end differs at all.
    distant: int  # How many words were left out for being over FARTHEST_S apart.

    def describe(self) -> str:
        text = (
            f"starts are {self.start_mean_ms:.0f} ms off on average and ends "
            f"{self.end_mean_ms:.0f} ms; {self.close:.1%} of {self.words:,} matching words are "
            f"within {CLOSE_MS} ms"
        )
        if self.distant:
            text += f", and {self.distant:,} more are over {FARTHEST_S} s away"
        return text


def timing_error(
    utterances: Iterable[tuple[Sequence[Word] | None, Sequence[Word] | None]],
    normalizer: Normalizer,
) -> TimingError | None:
    """Measure how far word timestamps differ, given two timed transcripts of each utterance.

    Only words that occur in both transcripts at similar times are compared. Return None if there
    are no such words.
    """
    timed = [(first, second or ()) for first, second in utterances if first]
    all_shifts_s = [
        shift for first, second in timed for shift in _shifts_s(first, second, normalizer)
    ]
    near_s = [shift for shift in all_shifts_s if min(map(abs, shift)) <= FARTHEST_S]
    if not near_s:
        if timed:
            log.info("There is no timing error, as no word has similar times on both sides.")
        return None
    shifts_ms = np.round(1000 * np.array(near_s), 3)  # [words, 2]: the start and the end.
    sizes_ms = np.abs(shifts_ms)
    means, medians, biases = sizes_ms.mean(0), np.median(sizes_ms, 0), shifts_ms.mean(0)
    return TimingError(
        words=len(near_s),
        start_mean_ms=float(means[0]),
        end_mean_ms=float(means[1]),
        start_median_ms=float(medians[0]),
        end_median_ms=float(medians[1]),
        start_bias_ms=float(biases[0]),
        end_bias_ms=float(biases[1]),
        close=float((sizes_ms.max(1) <= CLOSE_MS).mean()),
        moved=float(sizes_ms.any(1).mean()),
        distant=len(all_shifts_s) - len(near_s),
    )


def _shifts_s(
    first: Sequence[Word], second: Sequence[Word], normalizer: Normalizer
) -> Iterator[tuple[float, float]]:
    """Yield how much later each word starts and ends in `second` than in `first`, in seconds.

    The two transcripts are aligned, and words that do not match are skipped.
    """

    def text(word: Word) -> str:
        return "".join(normalizer.words(word.word))

    first, second = list(filter(text, first)), list(filter(text, second))
    old_words, new_words = iter(first), iter(second)
    for ref, hyp in align_words(list(map(text, first)), list(map(text, second))):
        old = next(old_words) if ref else None
        new = next(new_words) if hyp else None
        if old and new and ref == hyp:
            yield new.start - old.start, new.end - old.end
