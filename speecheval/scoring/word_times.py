"""How far two sets of word times lie apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from speecheval.console import log
from speecheval.io.nist import Word
from speecheval.scoring.alignment import align
from speecheval.scoring.normalizers import Normalizer

CLOSE_MS, FARTHEST_S = 100, 2


@dataclass(frozen=True)
class TimingError:
    """Over the `words` that both sides have alike. Means and medians are of absolute errors.

    A bias is positive where the second side is later. `close` is the share whose start and end are
    both within CLOSE_MS, and `moved` the share with any change. `distant` pairs lie over
    FARTHEST_S apart, and are left out as two occurrences of a word.
    """

    words: int
    start_mean_ms: float
    end_mean_ms: float
    start_median_ms: float
    end_median_ms: float
    start_bias_ms: float
    end_bias_ms: float
    close: float
    moved: float
    distant: int


def timing_error(
    utterances: Iterable[tuple[Sequence[Word] | None, Sequence[Word] | None]],
    normalizer: Normalizer,
) -> TimingError | None:
    """Pair words by aligning their normalised texts. Return None if none is paired."""
    shifts_s, distant, has_times = [], 0, False
    for sides in utterances:
        has_times |= bool(sides[0])
        first, second = (
            [(text, w) for w in side or () if (text := "".join(normalizer.words(w.word)))]
            for side in sides
        )
        if not (first and second):
            continue
        ours, theirs = (iter(word for _, word in side) for side in (first, second))
        for ref, hyp in align([[text for text, _ in first]], [[text for text, _ in second]])[0]:
            old, new = next(ours) if ref else None, next(theirs) if hyp else None
            if old and new and ref == hyp:
                shift_s = new.start - old.start, new.end - old.end
                distant += (is_distant := min(map(abs, shift_s)) > FARTHEST_S)
                shifts_s += [shift_s] * (not is_distant)
    if not shifts_s:
        if has_times:
            log.info("There is no timing error, as no word has like times on both sides.")
        return None
    sizes = np.abs(shifts := np.round(1000 * np.array(shifts_s), 3))
    means, medians, biases = (
        m.tolist() for m in (sizes.mean(0), np.median(sizes, 0), shifts.mean(0))
    )
    close, moved = float((sizes.max(1) <= CLOSE_MS).mean()), float(sizes.any(1).mean())
    return TimingError(
        len(shifts), means[0], means[1], medians[0], medians[1], biases[0], biases[1], close, moved,
        distant,
    )  # fmt: skip
